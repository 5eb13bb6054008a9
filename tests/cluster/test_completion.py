import socket

import pytest

from flawgate.components import completion
from flawgate.components.completion import Completion, record_completion, send_ending
from flawgate.sharing.pushing import push_data
from tests.sharing.shared import add_images, create_connected_workspace

PARAMS = "candidates:\n  a: {architecture: yolov8n, start_from: null}\n"


@pytest.mark.end_to_end
def test_the_completion_record_takes_precedence_over_the_state_from_kubeflow(bucket, webhook, tmp_path):
    workspace = create_connected_workspace(tmp_path, bucket.name, bucket.endpoint, PARAMS)
    add_images(workspace, count=3, seed=1)
    push_data(workspace)
    cases = [
        # The states that the last step's attempts recorded, Kubeflow's state, and the expected endings.
        (["verdict"], "RUNNING", []),
        (["verdict", "unchanged"], "FAILED", []),
        (["unchanged"], "RUNNING", ["unchanged"]),
        (["finished"], "COMPLETE", ["finished"]),
        ([], "RUNNING", ["failed"]),
        ([], "FAILED", ["failed"]),
        ([], "CANCELLED", ["cancelled"]),
    ]
    for index, (recorded_states, kubeflow_state, expected) in enumerate(cases):
        run_id, webhook.events = f"run-{index}", []
        for state in recorded_states:
            record_completion(workspace.registry.store, run_id, Completion(state=state))
        git_url = str(tmp_path / "origin.git")
        send_ending("retrain", run_id, kubeflow_state, git_url, "main", "", tmp_path / run_id)
        assert [event["state"] for event in webhook.events] == expected, cases[index]


def test_an_unresponsive_git_server_does_not_suppress_the_ending(webhook, tmp_path, monkeypatch):
    monkeypatch.setattr(completion, "READ_TIMEOUT_SECONDS", 1)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        git_url = f"http://127.0.0.1:{listener.getsockname()[1]}/origin.git"
        send_ending("retrain", "run-1", "RUNNING", git_url, "main", "", tmp_path)
    (event,) = webhook.events
    assert event["state"] == "failed"
    assert "did not respond within 1 s" in event["text"]
