"""The retrain pipeline with MinIO, a git server, a webhook and the service.

The fixtures are consecutive runs on one workspace: first in sandboxed pods, then on kfp's local runner.
"""

import json
import subprocess
import time
from typing import NamedTuple

import numpy as np
import pytest
import urllib3
from pydantic_core import to_jsonable_python
from safetensors.numpy import save_file

from flawgate.artifacts.decision import Publication
from flawgate.artifacts.model_card import WEIGHTS_FILE
from flawgate.pipelines.catalogue import compile_pipeline
from flawgate.report.webhook import WEBHOOK_URL_VARIABLE
from flawgate.settings.cluster import ClusterSettings
from flawgate.sharing.pushing import push_data
from flawgate.workspace.git import commit_paths
from tests.cluster.pod_runner import PodRun, PodRunner
from tests.cluster.services import GIT_CREDENTIALS, GitHandler, WebhookHandler, serve_http
from tests.minio_server import MinioServer
from tests.sharing.shared import (
    add_images,
    change_settings,
    clone_workspace,
    create_connected_workspace,
    get_remote_commit,
)
from tests.support import SCRIPTS, command_environment, free_port, run, wait_until_ready

pytestmark = pytest.mark.end_to_end

DIVERGING = "  diverging: {architecture: yolov8n, start_from: nan.safetensors, image_size: 64, epochs: 1}\n"
PARAMS = f"""\
candidates:
{DIVERGING}\
  small: {{architecture: yolov8n, start_from: null, image_size: 96, batch_size: 8, epochs: 10}}
gate:
  resamples: 200
  first_min_map50: 0.0
  first_min_f1: 0.0
  first_max_escape_rate: 1.0
  first_max_false_reject_rate: 1.0
  first_max_review_rate: 1.0
  first_max_refusal_rate: 1.0
  class_margin: 1.0
  escape_margin: 1.0
  false_reject_margin: 1.0
"""
CANDIDATE_STEPS = ["train", "export", "evaluate"]


class PodResult(NamedTuple):
    run: PodRun
    events: list[dict]
    commit: str


class LocalResult(NamedTuple):
    output: dict | None
    events: list[dict]
    log: str

    def get_cached_steps(self):
        return [line.removesuffix(": cached") for line in self.log.splitlines() if line.endswith(": cached")]


class Plant:
    """A shared workspace and the services that its runs use."""

    def __init__(self, directory, minio, webhook, git_url, secret):
        self.minio, self._webhook, self._git_url = minio, webhook, git_url
        self.workspace = create_connected_workspace(directory, "plant", f"http://{minio.address}", PARAMS)
        pipeline_file = compile_pipeline("retrain", ClusterSettings(cpus=1), directory)
        self._runner = PodRunner(pipeline_file, directory, secret)

    def run_in_pods(self, **arguments):
        self._webhook.events = []
        pod_run = self._runner.run_pipeline(git_url=self._git_url, **arguments)
        assert pod_run.get_steps("failed") == [], pod_run.log
        return PodResult(pod_run, self._webhook.events, get_remote_commit(self.workspace))

    def read_artifact(self, result, step, name):
        (artifact,) = result.run.outputs[step][name]
        return self._runner.get_artifact_path(artifact).read_bytes()

    def read_publication(self, result):
        publication = Publication.parse(self.read_artifact(result, "publish", "publication"), "publish")
        return to_jsonable_python(publication.to_summary())

    def run_locally(self, expected_status=0, stop_minio_at=None, **environment):
        self._webhook.events, log = [], ""
        with subprocess.Popen(
            [SCRIPTS / "flawgate", "cluster", "submit", "--local", "--json"],
            cwd=self.workspace.root,
            env=command_environment(**environment),
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        ) as process:
            for line in process.stderr:
                log += line
                if line == f"{stop_minio_at}:\n":
                    self.minio.stop()
            output = process.stdout.read()
        assert process.returncode == expected_status, log
        assert "Traceback" not in log, log
        return LocalResult(json.loads(output or "null"), self._webhook.events, log)


def select_fields(records, *keys):
    return [tuple(record.get(key) for key in keys) for record in records]


@pytest.fixture(scope="module")
def plant(tmp_path_factory):
    directory = tmp_path_factory.mktemp("plant")
    with (
        MinioServer(tmp_path_factory.mktemp("minio")).run_server() as minio,
        serve_http(WebhookHandler) as webhook,
        serve_http(GitHandler, directory=directory) as git_server,
        pytest.MonkeyPatch.context() as patch,
    ):
        variables = {
            WEBHOOK_URL_VARIABLE: webhook.url,
            "AWS_ACCESS_KEY_ID": minio.user,
            "AWS_SECRET_ACCESS_KEY": minio.password,
        }
        for name, value in variables.items():
            patch.setenv(name, value)
        plant = Plant(directory, minio, webhook, f"{git_server.url}/origin.git", variables | GIT_CREDENTIALS)
        root = plant.workspace.root
        save_file({"model.0.bn.weight": np.full(16, np.nan, np.float32)}, root / "nan.safetensors")
        commit_paths(root, "Add weights that diverge", "nan.safetensors")
        add_images(plant.workspace, count=150, seed=1)
        push_data(plant.workspace)
        yield plant


@pytest.fixture(scope="module")
def dvc_workspace(plant):
    """The first commit after `dvc repro`, with its own registry and without the diverging candidate."""
    clone = clone_workspace(plant.workspace, "dvc")
    (clone.root / "params.yaml").write_text(PARAMS.replace(DIVERGING, ""))
    run("dvc", "repro", cwd=clone.root, OMP_NUM_THREADS="1", **{WEBHOOK_URL_VARIABLE: ""})
    return clone


@pytest.fixture(scope="module")
def first_run(plant, dvc_workspace):
    """This follows `dvc repro`, which caches the bytecode that a read-only pod would compile each time."""
    return plant.run_in_pods(kills={"split": 1})


@pytest.fixture(scope="module")
def get_served_version(plant, first_run):
    """Start the service on the first champion. The returned function requests a prediction."""
    port, image = free_port(), min(plant.workspace.data.glob("images/*/*")).read_bytes()

    def get_served_version():
        response = urllib3.request("POST", f"http://127.0.0.1:{port}/predict", body=image, retries=False)
        return response.json()["model"]

    with subprocess.Popen(
        [SCRIPTS / "flawgate", "serve", "--port", str(port)], cwd=plant.workspace.root
    ) as server:
        try:
            wait_until_ready(f"http://127.0.0.1:{port}/readyz", server)
            yield get_served_version
        finally:
            server.terminate()


def test_pods_promote_the_first_model_although_a_candidate_diverged(plant, first_run, get_served_version):
    summary = plant.read_publication(first_run)
    assert select_fields([summary], "verdict", "winner", "champion") == [("promote", "small", "1")]
    assert "diverged" in summary["candidates"]["diverging"]["failure"]
    assert plant.workspace.registry.get_version("1").lineage.git_commit == first_run.commit
    assert get_served_version() == "1"


def test_a_run_recovers_from_a_killed_attempt_and_sends_only_its_verdict(first_run):
    assert first_run.run.get_steps("killed") == ["split"]
    expected_steps = ["pull", "validate", "split", *CANDIDATE_STEPS * 2, "gate", "publish", "notify"]
    assert first_run.run.get_steps("succeeded") == expected_steps
    assert select_fields(first_run.events, "event", "champion") == [("verdict", "1")]


def test_the_gate_outputs_its_report_and_metrics(plant, first_run):
    assert b"<html" in plant.read_artifact(first_run, "gate", "report")
    (metrics,) = first_run.run.outputs["gate"]["metrics"]
    expected = plant.read_publication(first_run)["test"]["map50"]
    assert metrics["metadata"]["map50"] == pytest.approx(expected, abs=1e-4)


def test_dvc_repro_gives_the_same_split_weights_and_verdict(plant, first_run, dvc_workspace):
    assert (
        plant.read_artifact(first_run, "split", "splits") == (dvc_workspace.build / "split.json").read_bytes()
    )
    summary, judgement = plant.read_publication(first_run), dvc_workspace.registry.list_judgements("1")[0]
    assert judgement.comparison.verdict == summary["verdict"]
    assert list(judgement.comparison.reasons) == summary["reasons"]
    assert judgement.test.map50 == summary["test"]["map50"]
    checksums = {
        each.registry.get_version("1").files[WEIGHTS_FILE] for each in (plant.workspace, dvc_workspace)
    }
    assert len(checksums) == 1


@pytest.fixture(scope="module")
def unchanged_runs(plant, first_run):
    add_images(plant.workspace, count=2, seed=9, labelled=False)
    return plant.run_in_pods(), plant.run_locally(), plant.run_in_pods(force=True)


def test_a_run_stops_early_when_nothing_has_changed(unchanged_runs):
    in_pods, local, _ = unchanged_runs
    assert in_pods.run.get_steps("succeeded") == ["pull", "stop-early", "notify"]
    assert select_fields(in_pods.events, "event", "state") == [("ending", "unchanged")]
    assert (local.output["state"], local.events) == ("unchanged", in_pods.events)
    assert "runs ignore the unpushed changes to data.dvc" in local.log


def test_a_forced_run_whose_winner_is_the_champion_ends_as_unchanged(unchanged_runs):
    *_, forced = unchanged_runs
    assert forced.run.get_steps("succeeded")[-3:] == ["gate", "publish", "notify"]
    assert select_fields(forced.events, "event", "state") == [("ending", "unchanged")]
    assert "version 1" in forced.events[0]["text"]


def test_wrong_keys_fail_the_first_step_with_the_cause(plant, first_run):
    result = plant.run_locally(expected_status=1, AWS_SECRET_ACCESS_KEY="not-the-key")
    assert select_fields(result.events, "event", "step", "state") == [
        ("failure", "pull", None),
        ("ending", None, "failed"),
    ]
    assert "SignatureDoesNotMatch" in result.log
    assert "SignatureDoesNotMatch" in result.events[0]["message"]


@pytest.fixture(scope="module")
def improved_run(plant, get_served_version, unchanged_runs):
    change_settings(plant.workspace, "epochs: 10", "epochs: 22")
    return plant.run_in_pods()


def test_only_steps_whose_inputs_changed_run_again(improved_run):
    assert improved_run.run.get_steps("cached") == ["validate", "split", *CANDIDATE_STEPS]


def test_a_better_model_is_promoted_and_served(improved_run, get_served_version):
    assert select_fields(improved_run.events, "event", "verdict", "champion") == [("verdict", "promote", "2")]
    deadline = time.monotonic() + 60
    while get_served_version() != "2" and time.monotonic() < deadline:
        time.sleep(0.2)
    assert get_served_version() == "2"


@pytest.fixture(scope="module")
def interrupted_run(plant, improved_run, get_served_version):
    """New data and a worse candidate. MinIO stops as `publish` begins."""
    add_images(plant.workspace, count=20, seed=2)
    push_data(plant.workspace)
    change_settings(plant.workspace, "epochs: 22", "epochs: 1")
    change_settings(plant.workspace, "start_from: null", "start_from: champion")
    change_settings(plant.workspace, DIVERGING, "")
    result = plant.run_locally(expected_status=1, stop_minio_at="publish")
    served_version = get_served_version()
    plant.minio.start()
    return result, served_version


def test_a_stopped_minio_is_reported_and_the_champion_stays_in_service(plant, interrupted_run):
    result, served_version = interrupted_run
    assert select_fields(result.events, "event", "step", "state") == [
        ("failure", "publish", None),
        ("ending", None, "failed"),
    ]
    assert f"the S3 server at {plant.minio.address}" in result.events[0]["message"]
    assert (served_version, plant.workspace.registry.get_champion()) == ("2", "2")
    assert result.get_cached_steps() == []
    assert "from scratch: the champion was trained with other settings" in result.log


def test_the_next_run_resumes_from_the_cache_and_rejects_the_worse_model(
    plant, interrupted_run, get_served_version
):
    result = plant.run_locally()
    assert result.get_cached_steps() == ["validate", "split", *CANDIDATE_STEPS]
    assert select_fields([result.output], "verdict", "version", "champion") == [("reject", "3", "2")]
    assert select_fields(result.events, "event", "verdict") == [("verdict", "reject")]
    assert get_served_version() == "2"
