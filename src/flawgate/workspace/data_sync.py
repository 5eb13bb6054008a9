"""Keeps data/ and data.dvc consistent. A dataset is only ever replaced by one that descends from it."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from flawgate.errors import WorkspaceError
from flawgate.workspace.dvc_repository import (
    load_config,
    load_pointer_file,
    open_repository,
    remove_truncated_files,
    stage_in_git,
)
from flawgate.workspace.layout import WorkspaceLayout
from flawgate.workspace.listings import (
    GENERATED_DATA_HASH,
    Listing,
    count_versions,
    has_dataset,
    is_descendant,
    read_cached_listing,
    read_tracked_data_hash,
    scan_dataset,
)

if TYPE_CHECKING:
    from dvc.repo import Repo

logger = logging.getLogger(__name__)


@contextmanager
def open_recovered_repository(workspace: WorkspaceLayout) -> Iterator["Repo"]:
    """Open the repository, and complete an interrupted command's work. The caller holds the lock."""
    with open_repository(workspace.root) as repo:
        is_interrupted = get_change_marker(workspace).exists()
        remove_truncated_files(repo, include_pointer=is_interrupted)
        if is_interrupted:
            record_data(repo, workspace)
        yield repo


def get_change_marker(workspace: WorkspaceLayout) -> Path:
    """Return the file that exists while data/ may contain a version that data.dvc does not record yet."""
    return workspace.state_directory / "unrecorded-data-change"


def record_data(repo: "Repo", workspace: WorkspaceLayout) -> bool:
    """Record data/ in data.dvc. Return False instead if git has since changed data.dvc to a non-ancestor."""
    tracked_hash, can_record = read_tracked_data_hash(workspace), has_dataset(workspace.data)
    if can_record and tracked_hash and tracked_hash != GENERATED_DATA_HASH:
        tracked = load_listing(workspace.root, tracked_hash)
        can_record = tracked is not None and is_descendant(scan_dataset(workspace.data), tracked)
    if can_record:
        _add_data(repo, workspace)
    get_change_marker(workspace).unlink(missing_ok=True)
    return can_record


def synchronize_data(repo: "Repo", workspace: WorkspaceLayout) -> None:
    """Make data/ the dataset that data.dvc names, from DVC's cache or remote.

    Raises WorkspaceError if that would delete or overwrite a file, or if the dataset cannot be fetched.
    """
    if not (tracked_hash := read_tracked_data_hash(workspace)):
        return
    [output] = load_pointer_file(repo).stage.outs
    if not output.status():
        return
    local_hash, local = hash_data(repo, workspace)
    if local_hash == tracked_hash:  # Only the cache is incomplete.
        _add_data(repo, workspace)
        return
    tracked = _fetch_dataset(repo, tracked_hash)
    if local.items() <= tracked.items():
        with repo.lock:
            output.checkout(force=True)
        logger.info("Checked out dataset version %d, which data.dvc names.", count_versions(tracked))
    elif tracked.items() <= local.items() and count_versions(local) == count_versions(tracked):
        _add_data(repo, workspace)  # The additional files are not flawgate's, such as .DS_Store.
    else:
        raise WorkspaceError(_describe_conflict(workspace, local, tracked))


def hash_data(repo: "Repo", workspace: WorkspaceLayout) -> tuple[str | None, Listing]:
    """Return the hash and the listing that `dvc add data` would record."""
    from dvc_data.hashfile.build import build

    if not workspace.data.exists():
        return None, {}
    tree: Any = build(repo.cache.local, str(workspace.data), repo.fs, "md5", ignore=repo.dvcignore)[-1]
    return tree.hash_info.value, {"/".join(key): hash_info.value for key, _, hash_info in tree}


def load_listing(root: Path, data_hash: str) -> Listing | None:
    """Read a listing from DVC's default cache directory, or else from the configured one."""
    directories = (root / ".dvc/cache", load_config(root / ".dvc")["cache"].get("dir"))
    listings = (read_cached_listing(Path(directory), data_hash) for directory in directories if directory)
    return next(filter(None, listings), None)


def fetch_listing(repo: "Repo", data_hash: str) -> Listing | None:
    """Return None if neither the cache nor the remote has the listing."""
    root = Path(repo.root_dir)
    if not load_listing(root, data_hash):
        _pull_objects(repo, [data_hash])
    return load_listing(root, data_hash)


def _fetch_dataset(repo: "Repo", data_hash: str) -> Listing:
    def is_cached() -> bool:
        return not load_pointer_file(repo).stage.outs[0].changed_cache()

    if (listing := fetch_listing(repo, data_hash)) and not is_cached():
        _pull_objects(repo, [data_hash, *listing.values()])
    if listing and is_cached():
        return listing
    if data_hash == GENERATED_DATA_HASH:
        raise WorkspaceError("There is no data yet. Generate it with `flawgate demo`.")
    raise WorkspaceError(
        f"The dataset that data.dvc names ({data_hash}) is not complete in DVC's cache or remote. "
        "In the workspace that has it, run `flawgate data push`, after `flawgate connect` if necessary."
    )


def _pull_objects(repo: "Repo", object_hashes: Iterable[str]) -> None:
    from dvc_data.hashfile.hash_info import HashInfo

    from flawgate.workspace.remote import translate_transfer_errors

    if repo.config["core"].get("remote"):
        with translate_transfer_errors(Path(repo.root_dir)), repo.lock:
            check_transfer(repo.cloud.pull([HashInfo("md5", value) for value in object_hashes]))


def check_transfer(result: Any) -> int:
    """Return the number of objects that DVC transferred, or raise WorkspaceError if any failed."""
    if result.failed:
        raise WorkspaceError(f"Objects that could not be transferred: {len(result.failed):,}.")
    return len(result.transferred)


def _add_data(repo: "Repo", workspace: WorkspaceLayout) -> None:
    repo.add(str(workspace.data))
    stage_in_git(workspace.root, "data.dvc")


def _describe_conflict(workspace: WorkspaceLayout, local: Listing, tracked: Listing) -> str:
    differing = min(name for name in local if local[name] != tracked.get(name))
    is_newer = is_descendant(local, tracked) and count_versions(local) > count_versions(tracked)
    return (
        f"{workspace.data} (version {count_versions(local)}) is not the dataset that data.dvc names "
        f"(version {count_versions(tracked)}), and checking that one out would lose files such as "
        f"{differing}. Nothing was changed.\n"
        f"To keep them: `{'dvc add data' if is_newer else 'flawgate data dump DIRECTORY'}`\n"
        "To discard them: `dvc checkout --force data.dvc`"
    )
