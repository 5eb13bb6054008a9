"""The operations that hold the workspace lock: changing the dataset, and running the pipeline."""

import pickle
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from filelock import FileLock, Timeout

from flawgate.errors import FlawgateError, WorkspaceError
from flawgate.workspace.layout import WorkspaceLayout
from flawgate.workspace.listings import GENERATED_DATA_HASH, has_dataset, read_tracked_data_hash

if TYPE_CHECKING:
    from dvc.repo import Repo

_STDERR_DESCRIPTOR = 2


@contextmanager
def lock_workspace(workspace: WorkspaceLayout) -> Iterator[None]:
    """Raises WorkspaceError if another command holds the lock."""
    workspace.state_directory.mkdir(exist_ok=True)
    lock = FileLock(workspace.state_directory / "lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise WorkspaceError(
            f"Another flawgate command is running in {workspace.root}. Wait for it to finish."
        ) from None
    try:
        workspace.protect_storage()
        if any(workspace.state_directory.glob("incoming-*")):  # Avoids a slow import in the usual case.
            from flawgate.dataset.changes import discard_unfinished

            discard_unfinished(workspace.data)
        yield
    finally:
        lock.release()


@contextmanager
def lock_repository(workspace: WorkspaceLayout) -> Iterator["Repo"]:
    from flawgate.workspace.data_sync import open_recovered_repository

    with lock_workspace(workspace), open_recovered_repository(workspace) as repo:
        yield repo


@contextmanager
def track_data_change(workspace: WorkspaceLayout) -> Iterator[None]:
    """Check out the dataset that data.dvc names, let the body change it, and record the result."""
    from flawgate.dataset.versions import newest_version
    from flawgate.workspace.data_sync import get_change_marker, record_data, synchronize_data

    with lock_repository(workspace) as repo:
        tracked_hash = read_tracked_data_hash(workspace)
        if has_dataset(workspace.data) or tracked_hash != GENERATED_DATA_HASH:
            synchronize_data(repo, workspace)
        recorded_version = newest_version(workspace.data) if tracked_hash else 0
        get_change_marker(workspace).touch()
        try:
            yield
        finally:
            if newest_version(workspace.data) == recorded_version:
                get_change_marker(workspace).unlink()
            elif not record_data(repo, workspace):
                raise WorkspaceError(
                    "data.dvc changed while this command ran, so its new dataset version was not recorded. "
                    "Run `flawgate run`, which prints how to resolve the conflict."
                )


def reproduce_pipeline(workspace: WorkspaceLayout, *, stdout_to_stderr: bool = False) -> None:
    """Check out the dataset that data.dvc names, and run `dvc repro` without DVC's own output.

    The stages inherit this process's file descriptors. With `stdout_to_stderr`, they write only to the
    standard error. Raises StageFailedError if a stage fails, and WorkspaceError if the run cannot start.
    """
    workspace.settings  # noqa: B018  (DVC's errors for an invalid params.yaml are less specific.)
    parent_socket, worker_socket = socket.socketpair()
    # When parent_socket closes, for any reason, the worker exits.
    with lock_workspace(workspace), parent_socket:
        with worker_socket:
            worker = subprocess.Popen(
                [sys.executable, "-Pm", "flawgate.workspace.pipeline_worker", str(worker_socket.fileno())],
                cwd=workspace.root,
                stdout=_STDERR_DESCRIPTOR if stdout_to_stderr else None,
                pass_fds=[worker_socket.fileno()],
            )
        try:
            pickled_error = b"".join(iter(lambda: parent_socket.recv(2**16), b""))
        except KeyboardInterrupt:
            worker.wait()  # Ctrl-C reaches the whole process group. Hold the lock until the stage stops.
            raise
        worker.wait()
    if pickled_error:
        raise pickle.loads(pickled_error)
    if worker.returncode:
        raise FlawgateError(f"The DVC process ended with exit status {worker.returncode}. Run again.")
