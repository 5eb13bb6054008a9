"""Decides the `ending` event of a run.

Kubeflow gives the exit handler the state RUNNING both after a killed pod and after a successful run with a
cached step. The last step therefore stores a completion record, and a run without one has failed.
"""

import signal
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NoReturn, Self

from flawgate.records import Document
from flawgate.report.webhook import notify_run_end
from flawgate.storage.store import Store

if TYPE_CHECKING:
    from flawgate.artifacts.decision import Publication

READ_TIMEOUT_SECONDS = 120


class Completion(Document):
    state: Literal["verdict", "unchanged", "finished"]
    """`verdict` means that the run has sent that event, which replaces the `ending`."""
    message: str = ""

    @classmethod
    def from_publication(cls, publication: Publication) -> Self:
        if version := publication.decision.serving_as:
            return cls(state="unchanged", message=f"The winner is version {version}, the current champion.")
        return cls(state="verdict")


def record_completion(store: Store, run_id: str, completion: Completion) -> None:
    """Store `completion`, unless an earlier attempt of the step has stored one."""
    store.create(_build_key(run_id), completion.to_bytes())


def read_completion(
    run_id: str, git_url: str, revision: str, endpoint: str, temporary_directory: Path
) -> Completion | None:
    """Read the run's record from the workspace's store. An exit handler cannot receive a step's outputs."""
    from flawgate.sharing.checkout import check_out_workspace

    # git has no timeout, and an unresponsive server may be the reason why the run failed.
    previous_handler = signal.signal(signal.SIGALRM, _raise_timeout)
    signal.alarm(READ_TIMEOUT_SECONDS)
    try:
        store = check_out_workspace(git_url, revision, endpoint, temporary_directory).workspace.registry.store
        content = store.read(key := _build_key(run_id))
    finally:
        signal.alarm(0)
        signal.signal(signal.SIGALRM, previous_handler)
    return None if content is None else Completion.parse(content, f"{store.url}/{key}")


def send_ending(
    pipeline: str,
    run_id: str,
    kubeflow_state: str,
    git_url: str,
    revision: str,
    endpoint: str,
    temporary_directory: Path,
) -> None:
    """Send the run's `ending` event, unless the run has sent a verdict."""
    try:
        completion = read_completion(run_id, git_url, revision, endpoint, temporary_directory)
        message = f"The {pipeline} run {run_id} did not finish. Its logs are in Kubeflow."
    except Exception as error:  # no error may suppress the event
        completion = None
        message = f"The {pipeline} run {run_id} is not known to have finished.\n{error}"
    if completion is None:
        state = kubeflow_state.lower()
        notify_run_end(pipeline, "failed" if state == "running" else state, message)
    elif completion.state != "verdict":
        notify_run_end(pipeline, completion.state, completion.message)


def _raise_timeout(*_: object) -> NoReturn:
    raise TimeoutError(f"The git server or the store did not respond within {READ_TIMEOUT_SECONDS} s.")


def _build_key(run_id: str) -> str:
    return f"cluster/runs/{run_id}.json"
