"""The location of a workspace's inspection log."""

from contextlib import suppress
from pathlib import Path

from flawgate.errors import WorkspaceError
from flawgate.settings.inspection_log import InspectionLogSettings
from flawgate.workspace.git import append_missing_lines, exclude_from_git, protect_from_git_clean
from flawgate.workspace.layout import LOG_DIRECTORY, WorkspaceLayout


def prepare_default_log(workspace: WorkspaceLayout) -> Path:
    """Create the directory of the workspace's SQLite file, and return the file's path."""
    directory = workspace.home / LOG_DIRECTORY
    # A full disk must not stop the service, and the database reports its own errors.
    with suppress(OSError):
        directory.mkdir(exist_ok=True)
        # An older workspace does not ignore it yet. A tracked file that changed here would block `git pull`.
        append_missing_lines(directory / ".dvcignore", ("*",))
        with suppress(WorkspaceError):  # A line's machine may have no git.
            exclude_from_git(workspace.home, LOG_DIRECTORY)
    protect_from_git_clean(workspace.home, directory)
    return directory / "inspections.sqlite"


def apply_default_log(workspace: WorkspaceLayout, settings: InspectionLogSettings) -> InspectionLogSettings:
    """Return `settings` with the workspace's SQLite file as the default `url`."""
    if settings.url or not settings.enabled:
        return settings
    url = str(prepare_default_log(workspace))
    return InspectionLogSettings.model_validate({**dict(settings), "url": url})
