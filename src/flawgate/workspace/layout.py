"""The paths, settings and registry of a workspace."""

import os
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from flawgate.errors import WorkspaceError
from flawgate.workspace.git import protect_from_git_clean

if TYPE_CHECKING:
    from flawgate.settings.schema import Settings
    from flawgate.workspace.registry import WorkspaceRegistry

LOG_DIRECTORY = "inspection-log"


@dataclass(frozen=True)
class WorkspaceLayout:
    root: Path

    @classmethod
    def find(cls) -> "WorkspaceLayout | None":
        """Return the workspace that contains the working directory."""
        directory = Path.cwd()
        if workspace := next(filter(cls.exists, map(cls, (directory, *directory.parents))), None):
            workspace.protect_storage()
        return workspace

    @classmethod
    def find_required(cls) -> "WorkspaceLayout":
        if workspace := cls.find():
            return workspace
        raise WorkspaceError(
            f"{Path.cwd()} is not a workspace. Change to one, or create one with `flawgate init DIR`."
        )

    def exists(self) -> bool:
        return (self.root / "params.yaml").is_file() and (self.root / "dvc.yaml").is_file()

    def protect_storage(self) -> None:
        """Exempt DVC's cache, the default registry and the inspection log from `git clean -xdf`."""
        with suppress(OSError):
            (self.home / ".dvc/cache").mkdir(exist_ok=True)
        for name in (".dvc/cache", "registry", LOG_DIRECTORY):
            protect_from_git_clean(self.home, self.home / name)

    @cached_property
    def settings(self) -> "Settings":
        from flawgate.settings.load import load_settings

        return load_settings(self.root / "params.yaml")

    @cached_property
    def registry(self) -> "WorkspaceRegistry":
        from flawgate.workspace.registry import WorkspaceRegistry

        return WorkspaceRegistry(self)

    def fetch_model(self, version: str) -> Path:
        """Return a local directory with the files of model `version`."""
        return self.registry.fetch_model(version, self.state_directory / "models")

    @property
    def is_experiment(self) -> bool:
        return "DVC_EXP_BASELINE_REV" in os.environ

    @property
    def home(self) -> Path:
        """The original workspace. In a queued experiment, `root` is a temporary copy of it."""
        return Path(os.environ.get("DVC_ROOT", self.root)) if self.is_experiment else self.root

    @property
    def data(self) -> Path:
        return self.root / "data"

    @property
    def data_pointer(self) -> Path:
        return self.root / "data.dvc"

    @property
    def build(self) -> Path:
        """The stages' outputs."""
        return self.root / "build"

    @property
    def state_directory(self) -> Path:
        """Locks, logs and caches: ignored by git and DVC, and safe to delete between commands."""
        return self.home / ".flawgate"

    @property
    def publication_path(self) -> Path:
        return self.state_directory / "publication.json"
