"""The child process that runs a workspace's DVC pipeline, in the workspace's root directory.

DVC depends on the working directory, PATH, standard output and the SIGINT handler of its process. The
argument is the file descriptor of a socket, to which the worker writes its exception if it fails.
"""

import os
import pickle
import signal
import socket
import sys
import sysconfig
import threading
from pathlib import Path
from typing import Any

from flawgate.errors import FlawgateError, StageFailedError, WorkspaceError
from flawgate.process import configure_process
from flawgate.workspace.layout import WorkspaceLayout
from flawgate.workspace.listings import has_dataset
from flawgate.workspace.stage_guard import DATA_SYNCHRONIZED_VARIABLE


def main() -> None:
    parent = socket.socket(fileno=int(sys.argv[1]))
    threading.Thread(target=_exit_with_parent, args=(parent,), daemon=True).start()
    configure_process()
    # The stages must call this installation, whether or not its environment is activated.
    os.environ["PATH"] = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")])
    os.environ[DATA_SYNCHRONIZED_VARIABLE] = "1"
    try:
        _reproduce_stages(WorkspaceLayout(Path.cwd()))
    except (FlawgateError, OSError, KeyboardInterrupt) as error:
        parent.sendall(pickle.dumps(error))


def _exit_with_parent(parent: socket.socket) -> None:
    """The parent holds the workspace lock, so no further stage may start after it is killed."""
    parent.recv(1)
    os._exit(1)


def _reproduce_stages(workspace: WorkspaceLayout) -> None:
    from dvc.exceptions import ReproductionError
    from dvc.repo.reproduce import _reproduce_stage
    from dvc.stage.exceptions import StageCmdFailedError

    from flawgate.workspace.data_sync import open_recovered_repository, synchronize_data
    from flawgate.workspace.dvc_repository import stage_in_git

    def reproduce_unless_pointer(stage: Any, **options: Any) -> Any:
        return None if Path(stage.path) == workspace.data_pointer else _reproduce_stage(stage, **options)

    with open_recovered_repository(workspace) as repo:
        synchronize_data(repo, workspace)
        if not has_dataset(workspace.data):
            raise WorkspaceError("There is no data yet. Add some with `flawgate import`.")
        try:
            repo.reproduce(repro_fn=reproduce_unless_pointer)
        except ReproductionError as error:
            if not isinstance(cause := error.__cause__, StageCmdFailedError):
                raise
            if str(cause).endswith("exited with 1"):
                raise StageFailedError(str(cause)) from error
            if str(cause).endswith(f"exited with -{signal.SIGINT:d}"):
                raise KeyboardInterrupt from error
            raise FlawgateError(
                f"A stage was terminated ({cause}). If the system ran out of memory, "
                "lower the candidate's batch_size or image_size. Otherwise run again."
            ) from error
        stage_in_git(workspace.root, "data.dvc", "dvc.lock")


if __name__ == "__main__":
    main()
