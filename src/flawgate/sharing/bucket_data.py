"""Reads a pushed dataset from DVC's remote file by file, so that a pod transfers only what it uses."""

import threading
from collections.abc import Iterator
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import Self

from flawgate.errors import StorageError
from flawgate.records import Record
from flawgate.storage.s3_store import S3Store
from flawgate.workspace.listings import Listing, compute_md5, get_object_key, parse_listing


@dataclass(frozen=True)
class BucketPath:
    """A `ReadablePath` in a pushed dataset."""

    remote: S3Store
    data_hash: str
    listing: Listing
    path: PurePosixPath
    cache_directory: Path | None

    def __truediv__(self, name: str) -> Self:
        return replace(self, path=self.path / name)

    def __str__(self) -> str:
        return f"{'data' / self.path} in {self.remote.url}"

    @property
    def stem(self) -> str:
        return self.path.stem

    def is_file(self) -> bool:
        return str(self.path) in self.listing

    def glob(self, pattern: str) -> Iterator[Self]:
        pattern = str(self.path / pattern)
        return (
            replace(self, path=PurePosixPath(name)) for name in self.listing if fnmatchcase(name, pattern)
        )

    def read_bytes(self) -> bytes:
        if not self.is_file():
            raise FileNotFoundError(f"{self} does not exist.")
        object_hash, cache = self.listing[str(self.path)], self.cache_directory
        if cache and (cache / object_hash).exists():
            return (cache / object_hash).read_bytes()
        content = _read_object(self.remote, object_hash, self.data_hash)
        if cache:
            partial = cache / f"{threading.get_ident()}.partial"
            partial.write_bytes(content)
            partial.replace(cache / object_hash)
        return content


class DataReference(Record):
    """Identifies a dataset by its content, so that it can represent the data in a cache key."""

    listing: str
    """The hash in data.dvc."""
    url: str
    endpoint: str | None

    def open_directory(self, cache_directory: Path | None = None) -> BucketPath:
        """Return the dataset's root. Give `cache_directory` for a step that reads files more than once."""
        remote = S3Store(self.url, self.endpoint)
        listing = parse_listing(_read_object(remote, self.listing, self.listing))
        return BucketPath(remote, self.listing, listing, PurePosixPath(), cache_directory)


def _read_object(remote: S3Store, object_hash: str, data_hash: str) -> bytes:
    content = remote.read(get_object_key(object_hash))
    if content is None or compute_md5(content) != object_hash.removesuffix(".dir"):
        # DVC uploads none of the files of a listing that the bucket already has.
        urls = (f"{remote.url}/{get_object_key(value)}" for value in dict.fromkeys((object_hash, data_hash)))
        raise StorageError(
            f"A file of the dataset is missing or damaged. Delete {' and '.join(urls)}, if present. "
            "Then share the dataset with `flawgate data push`."
        )
    return content


def write_object(remote: S3Store, content: bytes, suffix: str = "") -> str:
    """Upload `content`, and return its object hash."""
    object_hash = compute_md5(content) + suffix
    remote.write(get_object_key(object_hash), content)
    return object_hash
