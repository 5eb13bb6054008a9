"""Reads data.dvc and the file listings that it names, without importing DVC.

Dataset versions are append-only, so a listing identifies the whole history of a dataset.
"""

import hashlib
import json
import re
from collections.abc import Mapping
from pathlib import Path

from flawgate.errors import WorkspaceError
from flawgate.workspace.layout import WorkspaceLayout

type Listing = Mapping[str, str]
"""The MD5 of each file, by its path in the dataset directory."""

GENERATED_DATA_HASH = "26f598977b129bdbbb36dca616f81ac2.dir"
"""The hash of the demo's dataset. It can be generated again, so any dataset may replace it."""


def parse_data_hash(pointer_text: str) -> str:
    hashes = re.findall(r"\bmd5: ([0-9a-f]{32}\.dir)", pointer_text)
    if len(hashes) != 1:
        raise WorkspaceError(
            f"data.dvc must name 1 dataset, but names {len(hashes)}. "
            "Resolve its merge conflict, or restore it with `git checkout HEAD -- data.dvc`."
        )
    return hashes[0]


def read_tracked_data_hash(workspace: WorkspaceLayout) -> str | None:
    return parse_data_hash(workspace.data_pointer.read_text()) if workspace.data_pointer.exists() else None


def compute_md5(content: bytes) -> str:
    return hashlib.md5(content, usedforsecurity=False).hexdigest()


def get_object_key(object_hash: str) -> str:
    """Return an object's path in DVC's cache or remote."""
    return f"files/md5/{object_hash[:2]}/{object_hash[2:]}"


def parse_listing(content: bytes) -> Listing:
    return {entry["relpath"]: entry["md5"] for entry in json.loads(content)}


def serialize_listing(listing: Listing) -> bytes:
    return json.dumps([{"md5": listing[name], "relpath": name} for name in sorted(listing)]).encode()


def read_cached_listing(cache_directory: Path, data_hash: str) -> Listing | None:
    """Return None if the listing is missing or corrupt."""
    path = cache_directory / get_object_key(data_hash)
    content = path.read_bytes() if path.exists() else b""
    return parse_listing(content) if f"{compute_md5(content)}.dir" == data_hash else None


def scan_dataset(directory: Path) -> Listing:
    """Return a listing for `is_descendant`. Images are named by their content, so they are not hashed."""
    images = {f"images/{path.parent.name}/{path.name}": "" for path in directory.glob("images/*/*")}
    versions = directory.glob("versions/*.json")
    return images | {f"versions/{path.name}": compute_md5(path.read_bytes()) for path in versions}


def is_descendant(listing: Listing, ancestor: Listing) -> bool:
    """Return whether `listing` has every version and every image of `ancestor`."""
    return all(name in listing for name in ancestor if name.startswith("images/")) and all(
        listing.get(name) == ancestor[name] for name in _list_versions(ancestor)
    )


def count_versions(listing: Listing) -> int:
    return len(_list_versions(listing))


def has_dataset(directory: Path) -> bool:
    return any(directory.glob("versions/*.json"))


def _list_versions(listing: Listing) -> list[str]:
    return [name for name in listing if name.startswith("versions/") and name.endswith(".json")]
