"""The settings that only a cluster applies, read from the compiled pipelines."""

import re
from importlib.metadata import version

import pytest
import yaml
from pydantic import ValidationError

from flawgate.pipelines.catalogue import PIPELINES, compile_pipeline
from flawgate.settings.cluster import ClusterSettings
from tests.cluster.pod_runner import DOCKERFILE, REPOSITORY

pytestmark = pytest.mark.end_to_end

SETTINGS = ClusterSettings(image="plant/pipeline:7", gpu=True, memory="24Gi", retries=3, secret="line-1")
HOUR_SECONDS = 3600


@pytest.fixture(scope="module")
def documents(tmp_path_factory):
    """Each pipeline's specification and Kubernetes platform specification, by name."""
    directory, documents = tmp_path_factory.mktemp("compiled"), {}
    for name in PIPELINES:
        spec, platform = yaml.safe_load_all(compile_pipeline(name, SETTINGS, directory).read_text())
        documents[name] = spec, platform["platforms"]["kubernetes"]
    return documents


@pytest.fixture(scope="module")
def steps(documents):
    """Each step's task, container and Kubernetes settings, by `pipeline/step`."""
    steps = {}
    for name, (spec, kubernetes) in documents.items():
        pods = kubernetes["deploymentSpec"]["executors"]
        for component in (spec["root"], *spec["components"].values()):
            for step, task in component.get("dag", {}).get("tasks", {}).items():
                if executor := spec["deploymentSpec"]["executors"].get(f"exec-{step}"):
                    steps[f"{name}/{step}"] = task | executor["container"] | pods[f"exec-{step}"]
    assert len(steps) == 13
    return steps


def test_only_steps_that_are_functions_of_their_inputs_are_cached(steps):
    cached = {name for name, step in steps.items() if step["cachingOptions"].get("enableCache")}
    assert cached == {f"retrain/{name}" for name in ("validate", "split", "train", "export", "evaluate")}


def test_every_step_runs_in_the_image_as_its_user_and_installs_nothing(steps):
    (user_id,) = re.findall(r"^USER (\d+)", DOCKERFILE, re.M)
    for step in steps.values():
        assert step["image"] == "plant/pipeline:7"
        assert "pip install" not in " ".join(step["command"])
        assert step["securityContext"] == {"runAsNonRoot": True, "runAsUser": user_id}


def test_the_image_has_the_python_version_of_the_project():
    expected = (REPOSITORY / ".python-version").read_text().strip()
    assert re.findall(r"^ARG BASE=python:([\d.]+)", DOCKERFILE, re.M) == [expected]


def test_every_step_is_retried_after_any_failure(steps):
    policies = [step["retryPolicy"] for step in steps.values()]
    assert {(each.get("policy"), each["maxRetryCount"]) for each in policies} == {("POLICY_ALWAYS", 3)}


def test_retries_continue_until_the_deadline_of_the_run(steps):
    assert {step["retryPolicy"]["backoffMaxDuration"] for step in steps.values()} == {f"{72 * HOUR_SECONDS}s"}


def test_every_attempt_has_a_timeout(steps):
    hours = {name: int(step.get("activeDeadlineSeconds", 0)) / HOUR_SECONDS for name, step in steps.items()}
    exceptions = {"retrain/train": 24, "retrain/stop-early": 1, "retrain/notify": 1, "relabel/notify": 1}
    assert hours == dict.fromkeys(steps, 4) | exceptions


@pytest.mark.parametrize("pipeline", PIPELINES)
def test_a_run_has_a_deadline_that_also_ends_an_unschedulable_pod(documents, pipeline):
    _, kubernetes = documents[pipeline]
    assert kubernetes.get("pipelineConfig") == {"activeDeadlineSeconds": 72 * HOUR_SECONDS}


@pytest.mark.parametrize("key", ["step_timeout_hours", "train_timeout_hours"])
def test_a_timeout_beyond_the_deadline_of_the_run_is_rejected(key):
    with pytest.raises(ValidationError, match="run_timeout_hours must be at least 100, the longest"):
        ClusterSettings(**{key: 100})


def test_only_training_gets_the_gpu_and_shared_memory(steps):
    assert [name for name, step in steps.items() if "accelerator" in step["resources"]] == ["retrain/train"]
    train = steps["retrain/train"]
    assert train["resources"]["accelerator"]["resourceType"] == "nvidia.com/gpu"
    assert train["resources"]["resourceMemoryLimit"] == "24Gi"
    assert [(mount["mountPath"], mount["medium"]) for mount in train["emptyDirMounts"]] == [
        ("/dev/shm", "Memory")
    ]


def test_a_step_gets_only_the_secrets_that_it_uses(steps):
    secrets = {name: step["secretAsEnv"][0] for name, step in steps.items()}
    assert {secret["secretName"] for secret in secrets.values()} == {"line-1"}

    def find_steps(key):
        return {name for name in steps if key in [each["secretKey"] for each in secrets[name]["keyToEnv"]]}

    relabel_steps = {"relabel/pull-labels", "relabel/push-batch"}
    assert find_steps("GIT_PASSWORD") == {"retrain/pull", "retrain/notify", "relabel/notify", *relabel_steps}
    assert find_steps("LABEL_STUDIO_API_KEY") == relabel_steps
    assert find_steps("HF_TOKEN") == {"retrain/train"}
    assert find_steps("AWS_SECRET_ACCESS_KEY") == set(steps) - {"retrain/export"}
    assert find_steps("FLAWGATE_WEBHOOK_URL") == set(steps)


def test_no_pod_sets_a_variable_that_the_launcher_reads(steps):
    variables = {each["envVar"] for step in steps.values() for each in step["secretAsEnv"][0]["keyToEnv"]}
    assert {name for name in variables if name.startswith("AWS_")} == set()


def test_the_documented_back_end_is_the_first_release_of_the_sdk_series():
    """A patch release of the SDK often has no tag in the back end's repository."""
    major, minor, _ = version("kfp").split(".")
    tags = re.findall(r"\?ref=([\d.]+)", (REPOSITORY / "docs/kubeflow.md").read_text())
    assert set(tags) == {f"{major}.{minor}.0"}
