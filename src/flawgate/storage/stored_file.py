"""One entry of a store's listing."""

from typing import NamedTuple


class StoredFile(NamedTuple):
    name: str
    size: int
    modified_at: float
    """A Unix timestamp."""
