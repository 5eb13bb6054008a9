"""Pulls completed annotations into a shared workspace, for a caller that has no clone of it."""

import logging
import shutil
from pathlib import Path

from flawgate.errors import WorkspaceError
from flawgate.labelling.results import PullResult
from flawgate.sharing.checkout import check_out_workspace
from flawgate.sharing.extending import fetch_labels, push_additions
from flawgate.sharing.pushing import BranchMovedError, push_pointer
from flawgate.steps.relabel import pull_labels
from flawgate.workspace.git import run_git

logger = logging.getLogger(__name__)

_MAX_ATTEMPTS = 5


def share_labels(
    git_url: str, branch: str, endpoint: str, temporary_directory: Path
) -> tuple[PullResult, str]:
    """Pull the labels into `branch`, and return the result and the commit that contains them.

    Dataset versions cannot be merged, so after a concurrent push the operation restarts from the new head.
    """
    directory = temporary_directory / "attempt"
    for _ in range(_MAX_ATTEMPTS):
        # The full ref name rejects a tag, which the push would turn into a branch.
        workspace, commit, data = check_out_workspace(git_url, f"refs/heads/{branch}", endpoint, directory)
        run_git(workspace.root, "switch", "--quiet", f"--create={branch}")
        shared_data, settings = data.open_directory(), workspace.settings
        fetch_labels(shared_data, workspace)
        result = pull_labels(workspace.data, settings.relabel, settings.data, workspace.registry)
        if not result.changed:
            return result, commit
        push_additions(shared_data, workspace)
        try:
            return result, push_pointer(workspace.root, result.version, "origin", branch)
        except BranchMovedError:
            logger.info("Branch %s received a concurrent push. Retrying from its new head.", branch)
            shutil.rmtree(directory)
    raise WorkspaceError(
        f"Branch {branch} received a concurrent push in each of {_MAX_ATTEMPTS} attempts. "
        "The labels remain in Label Studio: run the pipeline again."
    )
