"""Points a workspace's DVC remote and registry at a bucket."""

import re
from io import StringIO
from pathlib import Path
from urllib.parse import urlsplit

from pydantic import ValidationError
from ruamel.yaml import YAML

from flawgate.errors import SettingsError, WorkspaceError
from flawgate.progress import track
from flawgate.records import Record, write_atomically
from flawgate.settings.store import StoreSettings
from flawgate.storage import s3
from flawgate.storage.store import Store, open_store
from flawgate.wording import count
from flawgate.workspace.layout import WorkspaceLayout
from flawgate.workspace.remote import Remote
from flawgate.workspace.tracking import lock_repository

# Copied last and in this order, so that an interrupted copy references no missing file.
_JOURNALS = ("versions", "pointer")


class ConnectResult(Record):
    data: str
    registry: str
    made_bucket: bool
    files_copied: int

    def format_summary(self) -> str:
        lines = [f"Created the bucket {urlsplit(self.data).netloc}."] if self.made_bucket else []
        lines.append(f"The DVC remote is {self.data}, and the registry is {self.registry}.")
        if self.files_copied:
            lines.append(
                f"Copied {count(self.files_copied, 'file')} from the old registry, which is no longer read. "
                "Restart any service that uses it."
            )
        lines.append("Next:\n  git commit -m 'Use the bucket' params.yaml .dvc/config\n  flawgate data push")
        return "\n".join(lines)


def connect_bucket(workspace: WorkspaceLayout, url: str, endpoint: str | None) -> ConnectResult:
    """Set the DVC remote and the registry to prefixes under `url`, and copy a local registry there."""
    url = url.rstrip("/")
    settings = _build_store_settings(url, endpoint)
    with lock_repository(workspace):
        made_bucket = _ensure_bucket(url, endpoint)
        files_copied = _copy_registry(workspace, open_store(settings, workspace.home))
        # DVC keeps a given host in every region, where AWS requires the bucket's regional host.
        client = s3.S3Client(endpoint)
        dvc_endpoint = endpoint and client.get_endpoint(client.find_bucket_region(urlsplit(url).netloc))
        Remote(url=f"{url}/dvc", endpoint=dvc_endpoint).save_as_default(workspace.root)
        write_store_settings(workspace, settings)
        WorkspaceLayout(workspace.root).registry.record_champion()
    return ConnectResult(
        data=f"{url}/dvc", registry=settings.url, made_bucket=made_bucket, files_copied=files_copied
    )


def write_store_settings(workspace: WorkspaceLayout, store: StoreSettings) -> None:
    """Replace the `store` section of params.yaml, preserving the file's formatting and comments."""
    path, yaml, text = workspace.root / "params.yaml", YAML(), StringIO()
    yaml.preserve_quotes, yaml.width = True, 2**16
    document = yaml.load(path.read_text(encoding="utf-8-sig"))
    section = document["store"] = document.get("store") or {}
    section.update(store.model_dump())
    if store.endpoint is None:
        del section["endpoint"]
    yaml.dump(document, text)
    write_atomically(path, text.getvalue().encode())


def _build_store_settings(url: str, endpoint: str | None) -> StoreSettings:
    if not url.startswith("s3://"):
        raise SettingsError(
            f"The URL must be s3://BUCKET or s3://BUCKET/PREFIX, got {url!r}. Give the server as --endpoint."
        )
    try:
        return StoreSettings(url=f"{url}/registry", endpoint=endpoint)
    except ValidationError as error:
        problem = error.errors()[0]
        advice = re.sub(r"^Value error, |a directory, or ", "", problem["msg"])
        raise SettingsError(f"The {problem['loc'][0]} is not valid: {advice}.") from None


def _ensure_bucket(url: str, endpoint: str | None) -> bool:
    """Create the bucket if it is missing, and return whether it was."""
    client, bucket = s3.S3Client(endpoint), urlsplit(url).netloc
    with s3.translate_s3_errors(url):
        if is_missing := not client.bucket_exists(bucket_name=bucket):
            client.make_bucket(bucket_name=bucket)
    return is_missing


def _copy_registry(workspace: WorkspaceLayout, target: Store) -> int:
    """Copy the workspace's models, so that its champion stays the champion. Return the file count."""
    source = workspace.registry.store
    if source.url == target.url:
        return 0
    workspace.registry.verify_identity()
    journal_keys = [f"{prefix}/{name}" for prefix in _JOURNALS for name in sorted(source.list_names(prefix))]
    existing = {key: content for key in journal_keys if (content := target.read(key)) is not None}
    if any(source.read(key) != content for key, content in existing.items()):
        raise WorkspaceError(
            f"{target.url} holds other models than {source.url}, and two registries cannot be merged. "
            "Choose another prefix, or to discard this workspace's models, edit store.url in params.yaml."
        )
    if source.url.startswith("s3://"):
        if len(existing) < len(journal_keys):
            raise WorkspaceError(f"{source.url} holds models. Copy its files to {target.url} first.")
        return 0

    directory = Path(source.url)
    stored_keys = (path.relative_to(directory).as_posix() for path in directory.rglob("*") if path.is_file())
    visible_keys = {key for key in stored_keys if "/." not in f"/{key}"}
    keys = [*sorted(visible_keys - set(journal_keys)), *journal_keys]
    for key in track(keys, "Copying the registry", len(keys)):
        target.create(key, (directory / key).read_bytes())
    return len(keys)
