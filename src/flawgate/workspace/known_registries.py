"""The record of the registries that a workspace has used, which detects one that was emptied or replaced."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Self

import yaml

from flawgate.records import Document, Record
from flawgate.settings.store import StoreSettings
from flawgate.workspace.git import get_git_directory
from flawgate.workspace.layout import WorkspaceLayout


class KnownModel(Record):
    version: str
    digest: str


class KnownRegistries(Document):
    """Stored in the git directory, which `git clean` does not change and `git clone` does not copy."""

    models: dict[str, KnownModel]
    """For each normalized `store.url` that had a champion, a version that identifies the registry."""
    reset_count: int = 0
    """The number of times that a different registry was accepted. It invalidates the pinned baseline."""

    @classmethod
    def load_or_create(cls, workspace: WorkspaceLayout) -> Self:
        """The record must be created before a run rewrites dvc.lock, so the first stage calls this."""
        path = _get_record_path(workspace)
        if not path.exists():
            cls(models=_infer_from_last_run(workspace)).save(path)
        return cls.load(path)

    def get_model(self, workspace: WorkspaceLayout) -> KnownModel | None:
        return self.models.get(_normalize_url(workspace.settings.store.url, workspace.home))

    def save_model(self, workspace: WorkspaceLayout, model: KnownModel | None) -> None:
        """Replace or remove the entry for the workspace's current `store.url`."""
        models = self.models | {_normalize_url(workspace.settings.store.url, workspace.home): model}
        updated = self.model_copy(update={"models": {url: model for url, model in models.items() if model}})
        updated.save(_get_record_path(workspace))


def _get_record_path(workspace: WorkspaceLayout) -> Path:
    return get_git_directory(workspace.home) / "flawgate-registries.json"


def _infer_from_last_run(workspace: WorkspaceLayout) -> dict[str, KnownModel]:
    """Release 0.1.0 kept no record. Its last publication names a version, and dvc.lock names the registry."""
    try:
        publication = json.loads(workspace.publication_path.read_bytes())
    except (FileNotFoundError, ValueError):
        return {}
    if not publication["champion"]:
        return {}
    store_url = workspace.settings.store.url
    with suppress(FileNotFoundError, yaml.YAMLError, KeyError, TypeError):
        stages = yaml.safe_load((workspace.home / "dvc.lock").read_bytes())["stages"]
        store = stages["settings"]["params"]["params.yaml"].get("store") or {}
        store_url = store.get("url", StoreSettings().url)
    model = KnownModel(version=publication["version"], digest=publication["decision"]["model_digest"])
    return {_normalize_url(store_url, workspace.home): model}


def _normalize_url(store_url: str, home: Path) -> str:
    """A directory inside `home` becomes a relative path, so that the record survives a move of `home`."""
    if store_url.startswith("s3://"):
        return store_url.rstrip("/")
    path = Path(os.path.normpath(home / Path(store_url).expanduser()))
    return str(path.relative_to(home) if path.is_relative_to(home) else path)
