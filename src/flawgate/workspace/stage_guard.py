"""Stops a plain `dvc repro` from recording an outdated data/ in data.dvc."""

import os

from flawgate.errors import WorkspaceError
from flawgate.workspace.git import query_git, run_git
from flawgate.workspace.layout import WorkspaceLayout
from flawgate.workspace.listings import (
    GENERATED_DATA_HASH,
    Listing,
    is_descendant,
    parse_data_hash,
    read_cached_listing,
    read_tracked_data_hash,
    scan_dataset,
)

DATA_SYNCHRONIZED_VARIABLE = "FLAWGATE_DATA_SYNCHRONIZED"
"""Set by `flawgate run`, which has checked out the dataset and does not let DVC rewrite data.dvc."""


def guard_data_pointer(workspace: WorkspaceLayout) -> None:
    """Raise WorkspaceError if data/ does not descend from the dataset that data.dvc named before this run.

    DVC rewrites data.dvc either before or after the first stage, depending on directory order, but stages it
    only when the whole run succeeds. So git's index still has the original, from which data.dvc is restored.
    """
    if "DVC_STAGE" not in os.environ or DATA_SYNCHRONIZED_VARIABLE in os.environ or workspace.is_experiment:
        return
    if not (tracked_hash := read_tracked_data_hash(workspace)):
        return
    indexed_pointer = query_git(workspace.root, "show", ":./data.dvc")
    indexed_hash = parse_data_hash(indexed_pointer) if indexed_pointer else tracked_hash
    local = scan_dataset(workspace.data)
    if _contains_dataset(workspace, local, tracked_hash):
        if indexed_hash == tracked_hash or _contains_dataset(workspace, local, indexed_hash):
            return
        run_git(workspace.root, "checkout-index", "--force", "--", "data.dvc")
    raise WorkspaceError(
        f"{workspace.data} lacks versions or images of the dataset that data.dvc names. "
        "Use `flawgate run`, which fetches them first."
    )


def _contains_dataset(workspace: WorkspaceLayout, local: Listing, data_hash: str) -> bool:
    if data_hash == GENERATED_DATA_HASH:
        return True
    if listing := read_cached_listing(workspace.root / ".dvc/cache", data_hash):
        return is_descendant(local, listing)

    from flawgate.workspace.data_sync import hash_data, load_listing
    from flawgate.workspace.dvc_repository import open_repository

    if listing := load_listing(workspace.root, data_hash):
        return is_descendant(local, listing)
    with open_repository(workspace.root) as repo:
        return hash_data(repo, workspace)[0] == data_hash
