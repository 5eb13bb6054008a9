"""Runs git commands."""

import os
import re
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

from flawgate.errors import WorkspaceError

# git reads both variables from its environment, so their values are in no command line and no file.
_CREDENTIAL_HELPER = r"""!f() { printf 'username=%s\npassword=%s\n' "$GIT_USERNAME" "$GIT_PASSWORD"; }; f"""
DEFAULT_IDENTITY = ("-c", "user.name=flawgate", "-c", "user.email=flawgate@localhost")
_URL_CREDENTIALS = re.compile(r"(?<=https://)[^/\s]+@|(?<=http://)[^/\s]+@")


def require_git() -> None:
    if not shutil.which("git"):
        raise WorkspaceError("git is not installed, and DVC requires it. Install git.")


def run_git(root: Path, *arguments: str) -> str:
    """Return git's standard output. Raises WorkspaceError if its exit status is not 0."""
    result = try_git(root, *arguments)
    if result.returncode:
        raise WorkspaceError(f"git failed in {root}: {get_git_error(result)}")
    return result.stdout.strip()


def query_git(root: Path, *arguments: str) -> str | None:
    """Return git's standard output, or None if its exit status is not 0."""
    result = try_git(root, *arguments)
    return None if result.returncode else result.stdout.strip()


def try_git(root: Path, *arguments: str) -> subprocess.CompletedProcess[str]:
    require_git()
    helper_options = ["-c", "credential.helper=", "-c", f"credential.helper={_CREDENTIAL_HELPER}"]
    return subprocess.run(
        ["git", *(helper_options if os.environ.get("GIT_PASSWORD") else ()), *arguments],
        cwd=root,
        capture_output=True,
        text=True,
        errors="replace",
    )


def get_git_error(result: subprocess.CompletedProcess[str]) -> str:
    return redact_credentials(result.stderr.strip() or result.stdout.strip())


def redact_credentials(text: str) -> str:
    return _URL_CREDENTIALS.sub("", text)


def commit_paths(root: Path, message: str, *paths: str) -> None:
    """Commit only `paths`, with DEFAULT_IDENTITY as the author if user.email is not configured."""
    identity = () if query_git(root, "config", "user.email") else DEFAULT_IDENTITY
    run_git(root, "add", "--", *paths)
    run_git(root, *identity, "commit", "--quiet", f"--message={message}", "--", *paths)


def get_current_branch(root: Path) -> str:
    if branch := query_git(root, "symbolic-ref", "--quiet", "--short", "HEAD"):
        return branch
    raise WorkspaceError(f"{root} has a detached HEAD. Check out a branch with `git switch`.")


def get_upstream(root: Path) -> tuple[str, str]:
    """Return the remote and the remote branch that the current branch tracks."""
    branch = get_current_branch(root)
    remote = query_git(root, "config", f"branch.{branch}.remote") or "origin"
    if not query_git(root, "remote", "get-url", "--", remote):
        raise WorkspaceError(f"{root} has no git remote. Add one with `git remote add origin URL`.")
    return remote, (query_git(root, "config", f"branch.{branch}.merge") or branch).removeprefix("refs/heads/")


def get_git_directory(root: Path) -> Path:
    """Return the directory of this working tree's metadata. In a linked worktree, .git is a file."""
    if (root / ".git").is_dir():
        return root / ".git"
    return Path(run_git(root, "rev-parse", "--absolute-git-dir"))


def append_missing_lines(ignore_file: Path, lines: tuple[str, ...]) -> None:
    from flawgate.records import write_atomically

    existing = ignore_file.read_bytes().splitlines() if ignore_file.exists() else []
    if missing := [line.encode() for line in lines if line.encode() not in existing]:
        write_atomically(ignore_file, b"\n".join([*existing, *missing, b""]))


def exclude_from_git(root: Path, name: str) -> None:
    """Make git ignore `root / name` in this clone only, unless it already does."""
    if not query_git(root, "check-ignore", "--", name):
        exclude_file = root / run_git(root, "rev-parse", "--git-path", "info/exclude")
        append_missing_lines(exclude_file, (f"/{run_git(root, 'rev-parse', '--show-prefix')}{name}",))


def protect_from_git_clean(root: Path, directory: Path) -> None:
    """Make the ignored `directory` a nested repository, which `git clean -xdf` skips.

    The repository is empty and bare, so git commands inside `directory` have no working tree to change.
    Does nothing if `directory` is missing, read-only, outside `root` or not ignored.
    """
    nested = directory / ".git"
    with suppress(OSError, WorkspaceError):
        if (
            directory.is_dir()
            # An archive may omit the two empty directories.
            and not all((nested / name).exists() for name in ("HEAD", "objects", "refs"))
            and query_git(root, "check-ignore", "--", str(directory.resolve()))
        ):
            run_git(root, "init", "--quiet", "--bare", "--template=", str(nested))


def check_out_revision(url: str, revision: str, output_directory: Path) -> str:
    """Fetch a branch, tag or full commit id into a new repository, and return the commit id."""
    output_directory.mkdir(parents=True)
    run_git(output_directory, "init", "--quiet")
    run_git(output_directory, "remote", "add", "--", "origin", url)
    result = try_git(output_directory, "fetch", "--quiet", "--depth=1", "--", "origin", revision)
    if result.returncode:
        raise WorkspaceError(
            f"Cannot fetch {revision} from {redact_credentials(url)}: {get_git_error(result)}\n"
            "Check the URL and the revision, and for a private repository GIT_USERNAME and GIT_PASSWORD."
        )
    run_git(output_directory, "checkout", "--quiet", "--detach", "FETCH_HEAD")
    return run_git(output_directory, "rev-parse", "HEAD")
