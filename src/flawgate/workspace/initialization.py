"""Creates a workspace. After an interruption at any point, a second call completes it."""

import tempfile
from importlib.resources import files
from pathlib import Path

from flawgate.errors import WorkspaceError
from flawgate.records import write_atomically
from flawgate.workspace.dvc_repository import create_repository
from flawgate.workspace.git import DEFAULT_IDENTITY, append_missing_lines, query_git, require_git, run_git
from flawgate.workspace.layout import LOG_DIRECTORY, WorkspaceLayout

_GIT_IGNORED = ("/build", "/data", "/registry", f"/{LOG_DIRECTORY}", "/.flawgate")
_DVC_IGNORED = ("/registry", f"/{LOG_DIRECTORY}", "/.flawgate", "/.venv", "*.partial")
_INITIAL_COMMIT_PATHS = (".dvc", ".dvcignore", ".gitignore", "dvc.yaml", "params.yaml")


def init_workspace(directory: Path, params_template: str = "params.yaml") -> WorkspaceLayout:
    """Create the workspace files that `directory` lacks. No existing file is replaced."""
    require_git()
    workspace = WorkspaceLayout(directory.resolve())
    root = workspace.root
    if not workspace.exists():
        _check_reserved_paths(workspace)
    if missing := [name for name in (".git", ".dvc") if not (root / name).exists()]:
        _create_repositories(workspace, missing)
    append_missing_lines(root / ".gitignore", _GIT_IGNORED)
    append_missing_lines(root / ".dvcignore", _DVC_IGNORED)
    for name, template in (("params.yaml", params_template), ("dvc.yaml", "stages.yaml")):
        if not (root / name).exists():
            write_atomically(root / name, (files("flawgate") / "templates" / template).read_bytes())
    if not query_git(root, "rev-parse", "--verify", "HEAD"):
        # Experiments and `dvc metrics diff` require a commit.
        run_git(root, "add", *_INITIAL_COMMIT_PATHS)
        options = ("--quiet", "--no-gpg-sign", "--message=Start a flawgate workspace")
        run_git(root, *DEFAULT_IDENTITY, "commit", *options, "--", *_INITIAL_COMMIT_PATHS)
    workspace.protect_storage()
    return workspace


def _create_repositories(workspace: WorkspaceLayout, names: list[str]) -> None:
    """Create them atomically, because neither git nor DVC can resume a partial initialization."""
    workspace.state_directory.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=workspace.state_directory) as temporary_directory:
        run_git(Path(temporary_directory), "init", "--quiet", "--initial-branch=main")
        create_repository(Path(temporary_directory))
        for name in names:
            Path(temporary_directory, name).rename(workspace.root / name)


def _check_reserved_paths(workspace: WorkspaceLayout) -> None:
    """DVC deletes files in the directories that it manages, so they must not contain the user's files."""
    for path in (workspace.data, workspace.build, workspace.root / "dvc.yaml"):
        if path.exists():
            raise WorkspaceError(
                f"{path} already exists, and a workspace reserves that path. Choose another directory."
            )
