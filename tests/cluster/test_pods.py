"""The compiled pipelines in sandboxed pods, in runs that end before training. test_retrain.py trains."""

import json
import os

import pytest

from flawgate.pipelines.catalogue import compile_pipeline
from flawgate.report.webhook import WEBHOOK_URL_VARIABLE
from flawgate.settings.cluster import ClusterSettings
from flawgate.sharing.pushing import push_data
from tests.cluster.pod_runner import REPOSITORY, PodRunner, start_sandbox
from tests.cluster.services import GIT_CREDENTIALS
from tests.sharing.shared import add_images, create_connected_workspace

pytestmark = pytest.mark.end_to_end

PARAMS = "candidates:\n  a: {architecture: yolov8n, start_from: null}\n"
LAUNCHER_ENVIRONMENT = {
    "AWS_ACCESS_KEY_ID": "launcher",
    "AWS_SECRET_ACCESS_KEY": "launcher-secret",
    "AWS_SESSION_TOKEN": "launcher-token",
}
ISOLATION_PROBE = """
import json, os, re, sys
print(json.dumps({
    "user_id": os.getuid(),
    "capabilities": int(re.search(r"CapEff:\\s(\\w+)", open("/proc/self/status").read())[1], 16),
    "writable": [path for path in sys.argv[1:] if os.access(path, os.W_OK)],
    "missing": [path for path in sys.argv[1:] if not os.path.exists(path)],
    "variables": [name for name in os.environ if name.startswith("AWS_")],
}))
"""


@pytest.fixture
def create_runner(bucket, webhook, tmp_path):
    workspace = create_connected_workspace(tmp_path, bucket.name, bucket.endpoint, PARAMS)
    add_images(workspace, count=3, seed=1)
    push_data(workspace)
    names = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", WEBHOOK_URL_VARIABLE)
    secret = GIT_CREDENTIALS | {name: os.environ[name] for name in names}

    def create_runner(pipeline, launcher_environment=(), **settings):
        file = compile_pipeline(pipeline, ClusterSettings(**settings), tmp_path)
        return PodRunner(file, tmp_path, secret, launcher_environment)

    return create_runner


def test_the_sandbox_is_unprivileged_read_only_and_isolated(create_runner, tmp_path):
    host_path = str(tmp_path / "origin.git")
    paths = ["/", "/etc", "/home/flawgate", str(REPOSITORY), "/tmp", "/minio", host_path]
    with start_sandbox(["python3", "-c", ISOLATION_PROBE, *paths], tmp_path, "10001", {}) as process:
        output = process.stdout.read()
    assert process.returncode == 0, output
    assert json.loads(output) == {
        "user_id": 10001,
        "capabilities": 0,
        "writable": ["/tmp", "/minio"],
        "missing": [host_path],
        "variables": [],
    }


@pytest.mark.parametrize(("pipeline", "step"), [("retrain", "validate"), ("relabel", "pull-labels")])
def test_a_killed_step_is_retried_and_then_reported(create_runner, git_url, webhook, pipeline, step):
    run = create_runner(pipeline).run_pipeline(kills={step: 3}, git_url=git_url)
    assert run.get_final_state() == "RUNNING", run.log
    assert [(each["event"], each["pipeline"], each["state"]) for each in webhook.events] == [
        ("ending", pipeline, "failed")
    ]
    assert run.id in webhook.events[0]["text"]
    assert run.get_steps("killed") == [step] * 3


def test_the_launcher_and_the_step_each_keep_their_own_credentials(create_runner, git_url):
    runner = create_runner("retrain", LAUNCHER_ENVIRONMENT, retries=0)
    run = runner.run_pipeline(kills={"validate": 1}, git_url=git_url)
    for attempt in run.attempts:
        launcher_view = {
            name: value for name, value in attempt.environment.items() if name.startswith("AWS_")
        }
        assert launcher_view == LAUNCHER_ENVIRONMENT
    assert run.get_steps("succeeded") == ["pull", "notify"], run.log
