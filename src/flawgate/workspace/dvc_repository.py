"""Opens a workspace's DVC repository in this process. Import this module before any of DVC's."""

import logging
import sqlite3
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any

from flawgate.errors import WorkspaceError
from flawgate.workspace.git import try_git

_DVC_LOGGERS = ("dvc", "dvc_data", "dvc_objects")


@contextmanager
def _silence_loggers(*names: str) -> Iterator[None]:
    levels = {logger: logger.level for logger in map(logging.getLogger, names)}
    try:
        for logger in levels:
            logger.setLevel(logging.CRITICAL)
        yield
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)


# Importing DVC replaces the standard streams and sets the levels of these loggers. Both are restored.
with redirect_stdout(sys.stdout), redirect_stderr(sys.stderr), _silence_loggers("asyncio", "aiohttp"):
    from dvc.config import Config
    from dvc.dvcfile import Lockfile, SingleStageFile
    from dvc.exceptions import DvcException
    from dvc.repo import Repo
    from dvc.rwlock import RWLOCK_FILE
    from dvc.utils.strictyaml import YAMLSyntaxError, YAMLValidationError


@contextmanager
def translate_dvc_errors() -> Iterator[None]:
    """Raise DVC's errors as WorkspaceError, and suppress the log that it writes to the standard streams."""
    try:
        with _silence_loggers(*_DVC_LOGGERS):
            yield
    except DvcException as error:
        raise WorkspaceError(f"DVC: {error}" + (f": {error.__cause__}" if error.__cause__ else "")) from error
    except sqlite3.OperationalError as error:
        raise WorkspaceError(
            f"DVC cannot use its index ({error}). Check for a full disk at its site cache, "
            "whose directory `dvc doctor` prints."
        ) from error


@contextmanager
def open_repository(root: Path) -> Iterator[Repo]:
    # If the disk fills during DVC's own staging, a stale lock in .git blocks it permanently.
    with translate_dvc_errors(), Repo(str(root), config={"core": {"autostage": False}}) as repo:
        yield repo


def create_repository(root: Path) -> None:
    with translate_dvc_errors(), Repo.init(str(root)) as repo, repo.config.edit() as config:
        config["core"].update(analytics=False, check_update=False, autostage=True)


def load_config(dvc_directory: Path) -> Any:
    with translate_dvc_errors():
        return Config(str(dvc_directory))


def stage_in_git(root: Path, *names: str) -> None:
    """Apply `core.autostage`, ignoring a failure. Queued experiments and `git clean` keep staged files."""
    if load_config(root / ".dvc")["core"].get("autostage"):
        try_git(root, "add", "--", *names)


def remove_truncated_files(repo: Repo, *, include_pointer: bool) -> None:
    """DVC rewrites its files in place, so a kill or a full disk can leave one that it cannot parse."""
    rwlock_path = Path(repo.tmp_dir, RWLOCK_FILE)
    if rwlock_path.exists() and not rwlock_path.read_bytes().endswith(b"}}"):
        rwlock_path.unlink()
    _remove_if_invalid(Lockfile(repo, str(Path(repo.root_dir, "dvc.lock"))))
    if include_pointer:
        _remove_if_invalid(load_pointer_file(repo))


def load_pointer_file(repo: Repo) -> SingleStageFile:
    """DVC's target syntax cannot name the file by an absolute path that contains "@" or ":"."""
    return SingleStageFile(repo, str(Path(repo.root_dir, "data.dvc")))


def _remove_if_invalid(file: Lockfile | SingleStageFile) -> None:
    try:
        if not file.exists() or file.load():
            return
    except (YAMLSyntaxError, YAMLValidationError):
        pass
    Path(file.path).unlink()
