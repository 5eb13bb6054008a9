"""The registry's record of a model."""

from datetime import datetime
from typing import Annotated, Self

from pydantic import Field, JsonValue, model_validator

from flawgate.artifacts.digests import is_portable_path
from flawgate.records import Document, Record, compute_digest

VERSION_NAME = r"^[1-9][0-9]{0,8}$"
VersionName = Annotated[str, Field(pattern=VERSION_NAME)]
Sha256 = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]


class Lineage(Record):
    candidate: str
    architecture: str
    data_version: int
    data_digest: str
    recipe: str
    """A digest of the data and settings, equal for all models that were trained from them."""
    settings: dict[str, JsonValue]
    code_version: str
    git_commit: str | None = None
    parent: str | None = None
    """The version whose weights initialised training."""


class ModelVersion(Document):
    version: VersionName
    registered_at: datetime
    digest: Sha256
    files: dict[str, Sha256]
    """The checksum of each file, by its path inside the model directory."""
    bento: Sha256
    lineage: Lineage

    @model_validator(mode="after")
    def _validate_files(self) -> Self:
        if unsafe := [name for name in self.files if not is_portable_path(name)]:
            raise ValueError(f"{unsafe[0]!r} is not a path inside the model directory")
        if compute_digest(self.files) != self.digest:
            raise ValueError("the list of files does not match the model's digest")
        return self
