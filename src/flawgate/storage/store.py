"""The common interface of a local directory and an S3 bucket."""

from pathlib import Path
from typing import Protocol

from flawgate.settings.store import StoreSettings
from flawgate.storage.local_store import LocalStore
from flawgate.storage.stored_file import StoredFile


class Store(Protocol):
    """Bytes by key, where a key is a relative path. Writes are atomic."""

    url: str

    def read(self, key: str) -> bytes | None:
        """Return the content of `key`, or None if it does not exist."""

    def write(self, key: str, content: bytes) -> None: ...

    def create(self, key: str, content: bytes) -> bytes:
        """Atomically write `content` unless `key` exists, and return the content that is then stored."""

    def list_names(self, prefix: str) -> list[str]:
        """Return the last path component of each key directly under `prefix`."""

    def list_files(self, prefix: str) -> list[StoredFile]:
        """Return the name, size and modification time of each key directly under `prefix`."""

    def delete(self, key: str) -> None:
        """Delete `key` if it exists."""


def open_store(settings: StoreSettings, base_directory: Path) -> Store:
    """Return the store without accessing it. A relative path is resolved against `base_directory`."""
    if settings.url.startswith("s3://"):
        from flawgate.storage.s3_store import S3Store

        return S3Store(settings.url, settings.endpoint)
    return LocalStore(base_directory / Path(settings.url).expanduser())
