"""A store in a local directory."""

import os
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from flawgate.records import write_atomically
from flawgate.storage.stored_file import StoredFile


class LocalStore:
    def __init__(self, root: Path) -> None:
        self._root = root
        self.url = str(root)

    def read(self, key: str) -> bytes | None:
        try:
            return (self._root / key).read_bytes()
        except FileNotFoundError:
            return None

    def write(self, key: str, content: bytes) -> None:
        write_atomically(self._root / key, content)

    def create(self, key: str, content: bytes) -> bytes:
        self._root.mkdir(parents=True, exist_ok=True)
        # The kernel releases the lock when its process exits, so a killed writer cannot block others.
        with FileLock(self._root / ".lock"):
            if (existing := self.read(key)) is not None:
                return existing
            self.write(key, content)
            return content

    def list_names(self, prefix: str) -> list[str]:
        return [entry.name for entry in self._scan_directory(prefix)]

    def list_files(self, prefix: str) -> list[StoredFile]:
        files = []
        for entry in self._scan_directory(prefix):
            with suppress(FileNotFoundError):  # Deleted since it was listed.
                status = entry.stat()
                files.append(StoredFile(entry.name, status.st_size, status.st_mtime))
        return files

    def delete(self, key: str) -> None:
        (self._root / key).unlink(missing_ok=True)

    def _scan_directory(self, prefix: str) -> list[os.DirEntry[str]]:
        # Not glob, which would report an unreadable directory as empty.
        try:
            return [entry for entry in os.scandir(self._root / prefix) if entry.is_file()]
        except FileNotFoundError:
            return []
