"""`submit` and `schedule`, through kfp's real client."""

import copy
import json

import kfp_server_api as api
import pytest
from click.testing import CliRunner

from flawgate.cli.main import flawgate
from flawgate.cluster.kubeflow import TOKEN_VARIABLE
from flawgate.errors import FlawgateError
from flawgate.workspace.git import run_git
from tests.cluster.kubeflow_server import run_kubeflow_server
from tests.support import free_port

pytestmark = pytest.mark.end_to_end

# No test fetches from it: the server only stores a run's parameters.
GIT_URL = "https://git.example/plant/line-1.git"


@pytest.fixture
def kubeflow():
    with run_kubeflow_server() as server:
        yield server


@pytest.fixture(autouse=True)
def write_settings(kubeflow, tmp_path, monkeypatch):
    def write_settings(store="s3://plant/line-1/registry", **cluster):
        params = {
            "candidates": {"a": {}},
            "store": {"url": store},
            "cluster": {"host": kubeflow.url, **cluster},
        }
        (tmp_path / "params.yaml").write_text(json.dumps(params))

    write_settings()
    (tmp_path / "dvc.yaml").touch()
    run_git(tmp_path, "init", "--quiet", "--initial-branch=line")
    run_git(tmp_path, "remote", "add", "origin", GIT_URL)
    monkeypatch.chdir(tmp_path)
    return write_settings


def run_cluster_command(*arguments):
    result = CliRunner().invoke(flawgate, ["cluster", *arguments, "--json"], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def test_submit_starts_a_run_of_the_current_branch(kubeflow, write_settings):
    write_settings(store_endpoint="http://minio.plant:9000", service_account="runner")
    started = run_cluster_command("submit")
    (run,) = kubeflow.stored["runs"]
    assert started == {"run_id": run.run_id, "url": f"{kubeflow.url}/#/runs/details/{run.run_id}"}
    assert run.pipeline_spec["pipeline_spec"]["pipelineInfo"]["name"] == "flawgate-retrain"
    assert run.service_account == "runner"
    assert run.runtime_config.parameters == {
        "git_url": GIT_URL,
        "revision": "line",
        "store_endpoint": "http://minio.plant:9000",
    }


def test_runs_share_one_experiment(kubeflow):
    run_cluster_command("submit")
    run_cluster_command("submit", "--revision", "v1", "--force")
    (experiment,) = kubeflow.stored["experiments"]
    assert [run.experiment_id for run in kubeflow.stored["runs"]] == [experiment.experiment_id] * 2
    assert kubeflow.stored["runs"][1].runtime_config.parameters.items() >= {
        ("revision", "v1"),
        ("force", True),
    }


def test_no_secret_goes_into_a_run(kubeflow, tmp_path, monkeypatch):
    run_git(tmp_path, "remote", "set-url", "origin", GIT_URL.replace("//", "//me:s3cret@"))
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "s3cret")
    run_cluster_command("submit")
    assert kubeflow.stored["runs"][0].runtime_config.parameters["git_url"] == GIT_URL
    assert "s3cret" not in str(kubeflow.stored["runs"])


def test_a_schedule_follows_the_branch_and_neither_overlaps_nor_backfills(kubeflow):
    assert run_cluster_command("schedule", "30 2 * * 7")["change"] == "made"
    (run,) = kubeflow.stored["recurringruns"]
    assert run.trigger.cron_schedule.cron == "0 30 2 * * 0"
    assert (run.status, int(run.max_concurrency), run.no_catchup) == ("ENABLED", 1, True)
    assert run.runtime_config.parameters["revision"] == "line"


def test_scheduling_again_never_adds_a_duplicate(kubeflow, write_settings):
    first = run_cluster_command("schedule", "0 2 * * 1")
    assert run_cluster_command("schedule", "0 2 * * 1") == first | {"change": "unchanged"}
    assert run_cluster_command("schedule", "0 3 * * 1")["change"] == "updated"
    write_settings(image="plant/pipeline:2")
    assert run_cluster_command("schedule", "0 3 * * 1")["change"] == "updated"
    (run,) = kubeflow.stored["recurringruns"]
    assert (run.status, run.trigger.cron_schedule.cron, kubeflow.max_enabled_count) == (
        "ENABLED",
        "0 0 3 * * 1",
        1,
    )
    assert "plant/pipeline:2" in str(run.pipeline_spec)


def test_the_relabel_pipeline_has_a_schedule_of_its_own(kubeflow):
    run_cluster_command("schedule", "0 2 * * 1")
    run_cluster_command("schedule", "@daily", "--pipeline", "relabel")
    run_cluster_command("submit", "--pipeline", "relabel")
    jobs = kubeflow.stored["recurringruns"] + kubeflow.stored["runs"]
    names = [job.pipeline_spec["pipeline_spec"]["pipelineInfo"]["name"] for job in jobs]
    assert names == ["flawgate-retrain", "flawgate-relabel", "flawgate-relabel"]


def test_duplicates_on_later_pages_are_removed_and_other_schedules_are_not(kubeflow, write_settings):
    run_cluster_command("schedule", "0 2 * * 1")
    stored = kubeflow.stored["recurringruns"]
    for number, name in enumerate(["unrelated", "retrain", "retrain"]):
        stored.append(copy.copy(stored[0]))
        stored[-1].recurring_run_id, stored[-1].display_name = str(number), name
    write_settings(store="s3://plant/line-2/registry")
    run_cluster_command("schedule", "0 4 * * 1")
    write_settings()
    run_cluster_command("schedule", "0 3 * * 1")
    assert [(run.display_name, run.trigger.cron_schedule.cron) for run in stored] == [
        ("unrelated", "0 0 2 * * 1"),
        ("retrain", "0 0 4 * * 1"),
        ("retrain", "0 0 3 * * 1"),
    ]


@pytest.mark.parametrize("method", ["POST", "DELETE"])
def test_an_update_that_fails_leaves_the_old_schedule_and_can_be_repeated(kubeflow, method):
    def get_statuses():
        return {run.trigger.cron_schedule.cron: run.status for run in kubeflow.stored["recurringruns"]}

    run_cluster_command("schedule", "0 2 * * 1")
    kubeflow.failing_request = (method, "recurringruns")
    with pytest.raises(FlawgateError, match="returned 500: The database is down"):
        run_cluster_command("schedule", "0 3 * * 1")
    assert get_statuses()["0 0 2 * * 1"] == "ENABLED"
    kubeflow.failing_request = None
    run_cluster_command("schedule", "0 3 * * 1")
    assert (get_statuses(), kubeflow.max_enabled_count) == ({"0 0 3 * * 1": "ENABLED"}, 1)


def test_a_schedule_is_unchanged_while_its_run_is_active(kubeflow):
    recurring_run_id = run_cluster_command("schedule", "0 2 * * 1")["recurring_run_id"]
    experiment = kubeflow.stored["experiments"][0].experiment_id
    run = api.V2beta1Run(
        display_name="r", experiment_id=experiment, recurring_run_id=recurring_run_id, state="RUNNING"
    )
    kubeflow.stored["runs"].append(run)
    for command in (["schedule", "0 3 * * 1"], ["unschedule"]):
        with pytest.raises(FlawgateError, match="is still active"):
            run_cluster_command(*command)
    run.state = "SUCCEEDED"
    assert run_cluster_command("unschedule") == {"deleted": 1}
    assert kubeflow.stored["recurringruns"] == []


def test_a_multi_user_kubeflow_needs_a_token_and_a_namespace(kubeflow, write_settings, monkeypatch):
    kubeflow.token, kubeflow.multi_user = "t0ken", True
    with pytest.raises(FlawgateError, match=f"401.*Check {TOKEN_VARIABLE}"):
        run_cluster_command("submit")
    monkeypatch.setenv(TOKEN_VARIABLE, "t0ken")
    with pytest.raises(FlawgateError, match=r"Set cluster\.namespace"):
        run_cluster_command("submit")
    write_settings(namespace="quality")
    run_cluster_command("submit")
    assert kubeflow.stored["experiments"][0].namespace == "quality"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        pytest.param({"host": None}, "as cluster.host or with --host", id="no host"),
        pytest.param({"store": "registry"}, "flawgate connect", id="local registry"),
        pytest.param({"git_url": "git@git.example:line-1.git"}, "HTTPS URL", id="ssh"),
        pytest.param({"memory": "8 GB"}, "cluster.memory", id="not a quantity"),
    ],
)
def test_settings_that_cannot_work_on_a_cluster_are_rejected_before_submission(
    kubeflow, write_settings, settings, message
):
    write_settings(**settings)
    with pytest.raises(FlawgateError, match=message):
        run_cluster_command("submit")
    assert kubeflow.stored["runs"] == []


def test_a_wrong_host_url_is_diagnosed(kubeflow):
    with pytest.raises(FlawgateError, match="is unreachable"):
        run_cluster_command("submit", "--host", f"http://127.0.0.1:{free_port()}")
    with pytest.raises(FlawgateError, match=r"404.*ends in /pipeline"):
        run_cluster_command("submit", "--host", f"{kubeflow.url}/elsewhere")
    with pytest.raises(FlawgateError, match="is not the Kubeflow Pipelines API"):
        run_cluster_command("submit", "--host", f"{kubeflow.url}/sign-in")


def test_an_older_back_end_is_diagnosed(kubeflow):
    kubeflow.unknown_field = "policy"
    with pytest.raises(FlawgateError, match=r"require Kubeflow Pipelines 2\.18 or later"):
        run_cluster_command("schedule", "@weekly")


def test_compile_needs_no_workspace(tmp_path):
    (tmp_path / "dvc.yaml").unlink()
    assert run_cluster_command("compile", "out") == {
        "retrain": "out/retrain.yaml",
        "relabel": "out/relabel.yaml",
    }
    assert "name: flawgate-retrain" in (tmp_path / "out/retrain.yaml").read_text()
