"""Extends a pushed dataset, on a machine that has none of its images."""

import io

from ruamel.yaml import YAML

from flawgate.records import write_atomically
from flawgate.sharing.bucket_data import BucketPath, write_object
from flawgate.workspace.layout import WorkspaceLayout
from flawgate.workspace.listings import compute_md5, get_object_key, serialize_listing


def fetch_labels(pushed: BucketPath, workspace: WorkspaceLayout) -> None:
    for file in pushed.glob("versions/*"):
        write_atomically(workspace.data / file.path, file.read_bytes())


def push_additions(pushed: BucketPath, workspace: WorkspaceLayout) -> None:
    """Update the bucket and data.dvc as `dvc add` and `dvc push` would. Those require every file locally."""
    listing, yaml = dict(pushed.listing), YAML()
    pointer = yaml.load(workspace.data_pointer)
    [output] = pointer["outs"]
    for file in workspace.data.rglob("*"):
        if file.is_file() and (name := file.relative_to(workspace.data).as_posix()) not in listing:
            listing[name] = write_object(pushed.remote, file.read_bytes())
            output["size"] = output.get("size", 0) + file.stat().st_size
    # `push_pointer` reads both listings from the cache, to verify that the new one descends from the old.
    for content in map(serialize_listing, (pushed.listing, listing)):
        cache_key = get_object_key(f"{compute_md5(content)}.dir")
        write_atomically(workspace.root / ".dvc/cache" / cache_key, content)
    # The listing is uploaded last, because DVC assumes that a bucket with a listing has its files.
    output.update(md5=write_object(pushed.remote, serialize_listing(listing), ".dir"), nfiles=len(listing))
    yaml.dump(pointer, text := io.BytesIO())
    write_atomically(workspace.data_pointer, text.getvalue())
