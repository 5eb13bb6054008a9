"""Pushes the dataset: its files through DVC, and then data.dvc through git."""

from pathlib import Path

from flawgate.dataset.versions import newest_version
from flawgate.errors import WorkspaceError
from flawgate.records import Record
from flawgate.wording import count
from flawgate.workspace.data_sync import check_transfer, fetch_listing, load_listing, synchronize_data
from flawgate.workspace.dvc_repository import load_pointer_file
from flawgate.workspace.git import commit_paths, get_git_error, get_upstream, query_git, run_git, try_git
from flawgate.workspace.layout import WorkspaceLayout
from flawgate.workspace.listings import GENERATED_DATA_HASH, is_descendant, parse_data_hash
from flawgate.workspace.remote import translate_transfer_errors
from flawgate.workspace.tracking import lock_repository

_DUMP_ADVICE = "If you no longer have the files that you imported, save them first with `flawgate data dump`."


class BranchMovedError(WorkspaceError):
    """The remote branch has commits that this workspace lacks."""


class PushResult(Record):
    version: int
    files_sent: int
    remote: str
    branch: str
    commit: str
    is_new: bool
    """Whether the remote branch moved."""

    def format_summary(self) -> str:
        location = f"{self.remote}/{self.branch} at {self.commit[:8]}"
        state = "is now shared" if self.is_new else "was shared already"
        return f"Dataset version {self.version} {state}: {location}. Sent {count(self.files_sent, 'file')}."


def push_data(workspace: WorkspaceLayout) -> PushResult:
    """Upload the files before committing data.dvc, so that no commit names data that the bucket lacks.

    Raises WorkspaceError unless the dataset descends from the one that the remote branch names.
    """
    root = workspace.root
    with lock_repository(workspace) as repo:
        if not workspace.data_pointer.exists():
            raise WorkspaceError("There is no data to share. Add some with `flawgate import`.")
        synchronize_data(repo, workspace)
        version = newest_version(workspace.data)
        remote, branch = get_upstream(root)
        remote_commit = _require_up_to_date(root, remote, branch)
        if remote_hash := _read_committed_hash(root, remote_commit):
            fetch_listing(repo, remote_hash)
        _require_descendant(root, f"{remote}/{branch}", remote_commit)
        with translate_transfer_errors(root):
            # `repo.push` caches its file list between runs, and would reuse an incomplete one.
            objects = load_pointer_file(repo).stage.get_used_objs()[None]
            files_sent = check_transfer(repo.cloud.push(objects))
        commit = _commit_and_push(root, version, remote, branch)
    return PushResult(
        version=version,
        files_sent=files_sent,
        remote=remote,
        branch=branch,
        commit=commit,
        is_new=commit != remote_commit,
    )


def push_pointer(root: Path, version: int, remote: str, branch: str) -> str:
    """Commit and push a data.dvc whose files are in the bucket already, and return the commit id."""
    _require_descendant(root, f"{remote}/{branch}", _require_up_to_date(root, remote, branch))
    return _commit_and_push(root, version, remote, branch)


def _commit_and_push(root: Path, version: int, remote: str, branch: str) -> str:
    if run_git(root, "status", "--porcelain", "--", "data.dvc"):
        run_git(root, "add", "--", "data.dvc")
        if run_git(root, "diff", "--cached", "--name-only", "--", "data.dvc"):
            commit_paths(root, f"Share dataset version {version}", "data.dvc")
    result = try_git(root, "push", "--quiet", "--set-upstream", "--", remote, f"HEAD:refs/heads/{branch}")
    if result.returncode:
        _require_up_to_date(root, remote, branch)
        raise WorkspaceError(f"git could not push to {remote}: {get_git_error(result)}")
    return run_git(root, "rev-parse", "HEAD")


def _read_committed_hash(root: Path, commit: str | None) -> str | None:
    pointer_text = commit and query_git(root, "show", f"{commit}:./data.dvc")
    return parse_data_hash(pointer_text) if pointer_text else None


def _require_descendant(root: Path, upstream: str, remote_commit: str | None) -> None:
    local_hash = parse_data_hash((root / "data.dvc").read_text())
    remote_hash = _read_committed_hash(root, remote_commit)
    if not (remote_commit and remote_hash) or remote_hash in (local_hash, GENERATED_DATA_HASH):
        return
    local, ancestor = load_listing(root, local_hash), load_listing(root, remote_hash)
    if not (local and ancestor):
        raise WorkspaceError(
            f"Cannot verify that this dataset descends from the one on {upstream} ({remote_hash}), whose "
            "listing is not in DVC's remote. Run `flawgate data push` in the workspace that has it."
        )
    if not is_descendant(local, ancestor):
        raise WorkspaceError(
            f"This dataset does not descend from the one on {upstream}, so a push would discard versions or "
            "images. Nothing was shared. This command replaces your dataset with the shared one:\n"
            f"  git checkout {remote_commit[:12]} -- data.dvc && dvc pull --force data.dvc\n{_DUMP_ADVICE}"
        )


def _require_up_to_date(root: Path, remote: str, branch: str) -> str | None:
    """Return the remote branch's commit id, or None if the branch does not exist yet."""
    result = try_git(root, "ls-remote", "--", remote, f"refs/heads/{branch}")
    if result.returncode:
        raise WorkspaceError(f"Cannot reach the git remote {remote}: {get_git_error(result)}")
    if not result.stdout:
        return None
    run_git(root, "fetch", "--quiet", "--", remote, f"refs/heads/{branch}")
    remote_commit = run_git(root, "rev-parse", "FETCH_HEAD")
    merge_base = query_git(root, "merge-base", "HEAD", remote_commit)
    if merge_base == remote_commit:
        return remote_commit

    local_hash = parse_data_hash((root / "data.dvc").read_text())
    if _read_committed_hash(root, remote_commit) in (
        None,
        _read_committed_hash(root, merge_base),
        local_hash,
    ):
        raise BranchMovedError(
            f"{remote}/{branch} has newer commits. "
            f"Get them with `git pull --rebase --autostash {remote} {branch}`, then push again."
        )
    short_id = remote_commit[:12]
    raise BranchMovedError(
        f"{remote}/{branch} has a newer dataset, and two datasets cannot be merged. Nothing was shared. "
        "These commands replace your dataset with the shared one. Then repeat your changes, and push again:\n"
        f"  git checkout {short_id} -- data.dvc && git commit -m 'Take the shared dataset' data.dvc\n"
        f"  git merge --autostash --no-edit {short_id} && dvc pull --force data.dvc\n{_DUMP_ADVICE}"
    )
