"""A temporary checkout of a shared workspace, for a pod."""

from pathlib import Path
from typing import NamedTuple

from flawgate.errors import WorkspaceError
from flawgate.sharing.bucket_data import DataReference
from flawgate.sharing.connecting import write_store_settings
from flawgate.workspace.git import check_out_revision, redact_credentials
from flawgate.workspace.layout import WorkspaceLayout
from flawgate.workspace.listings import read_tracked_data_hash
from flawgate.workspace.remote import Remote


class Checkout(NamedTuple):
    workspace: WorkspaceLayout
    commit: str
    data: DataReference


def check_out_workspace(git_url: str, revision: str, endpoint: str, temporary_directory: Path) -> Checkout:
    """Check out `revision` without its dataset. A non-empty `endpoint` overrides the workspace's."""
    root = temporary_directory / "workspace"
    commit = check_out_revision(git_url, revision, root)
    source = f"{revision} of {redact_credentials(git_url)}"
    if not WorkspaceLayout(root).exists():
        raise WorkspaceError(f"{source} is not a workspace: its root lacks params.yaml or dvc.yaml.")
    store = WorkspaceLayout(root).settings.store
    if not (store.url.startswith("s3://") and (remote := Remote.load_default(root)).url.startswith("s3://")):
        raise WorkspaceError(
            f"{source} keeps its registry or its data outside a bucket, where a pod cannot access it. "
            "Run `flawgate connect s3://BUCKET/PREFIX`, then commit and push params.yaml and .dvc/config."
        )
    if not (data_hash := read_tracked_data_hash(WorkspaceLayout(root))):
        raise WorkspaceError(f"{source} has no dataset. Push one with `flawgate data push`.")
    if endpoint:
        write_store_settings(WorkspaceLayout(root), store.model_copy(update={"endpoint": endpoint}))
    data = DataReference(listing=data_hash, url=remote.url, endpoint=endpoint or remote.endpoint)
    return Checkout(WorkspaceLayout(root), commit, data)
