"""Base classes of the JSON documents that flawgate stores or passes between steps."""

import hashlib
import json
import os
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar, Protocol, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from flawgate.errors import StorageError, UnsupportedFormatError


class ReadablePath(Protocol):
    """The read-only subset of `Path` that a location in a bucket also implements."""

    @property
    def stem(self) -> str: ...
    def __truediv__(self, name: str, /) -> Self: ...
    def is_file(self) -> bool: ...
    def glob(self, pattern: str) -> Iterator[Self]: ...
    def read_bytes(self) -> bytes: ...


class Record(BaseModel):
    """An immutable value that serializes to JSON."""

    model_config = ConfigDict(frozen=True, extra="forbid")


class Document(Record):
    """A record that is a file of its own, with a format number. A file with new keys has a new number."""

    NEWEST_FORMAT: ClassVar[int] = 1

    format: int = 1

    @classmethod
    def parse(cls, content: bytes, location: object) -> Self:
        """Parse `content`. `location` names the file in errors."""
        try:
            format_number = _Header.model_validate_json(content).format
            if format_number > cls.NEWEST_FORMAT:
                raise UnsupportedFormatError(
                    f"{location} has format {format_number}, and this release reads up to "
                    f"{cls.NEWEST_FORMAT}. Upgrade flawgate."
                )
            return cls.model_validate_json(content)
        except ValidationError as error:
            problems = error.errors()
            key = ".".join(map(str, problems[0]["loc"]))
            if all(problem["type"] == "extra_forbidden" for problem in problems):
                raise UnsupportedFormatError(
                    f"{location} has the key {key!r}, which this release does not know. Upgrade flawgate."
                ) from error
            raise StorageError(f"{location} is corrupt: {key} {problems[0]['msg']}") from error

    @classmethod
    def load(cls, path: ReadablePath) -> Self:
        return cls.parse(path.read_bytes(), path)

    def to_bytes(self) -> bytes:
        return self.model_dump_json().encode() + b"\n"

    def save(self, path: Path) -> None:
        write_atomically(path, self.to_bytes())


class _Header(BaseModel):
    format: int


def write_atomically(path: Path, content: bytes) -> None:
    """Write `content` so that a concurrent reader, or a power failure, never finds a partial file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def compute_digest(*values: object) -> str:
    """Return the SHA-256 of plain JSON values.

    Records are rejected, because a new field would change the digest. Pass the fields explicitly.
    """
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()
