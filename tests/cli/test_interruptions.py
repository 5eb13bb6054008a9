"""Interrupts commands, and checks that the next command recovers."""

import os
import signal
import subprocess

import psutil
import pytest

from flawgate.dataset.versions import open_dataset
from flawgate.demo.pipes import write_pipe_images
from flawgate.workspace.initialization import init_workspace
from flawgate.workspace.listings import read_tracked_data_hash
from flawgate.workspace.tracking import lock_repository, lock_workspace, track_data_change
from tests.pipeline.test_reruns import edit_settings, run_and_list_steps
from tests.serving.servers import wait_until
from tests.support import SCRIPTS, run

pytestmark = pytest.mark.end_to_end


@pytest.fixture
def imported(tmp_path):
    workspace = init_workspace(tmp_path / "plant")
    write_pipe_images(tmp_path / "source", count=3, seed=1)
    run("flawgate", "import", tmp_path / "source", cwd=workspace.root)
    return workspace


@pytest.mark.parametrize("blocks", [0, 2])
def test_an_init_that_could_not_write_is_completed_by_the_next(tmp_path, blocks):
    run("sh", "-c", f"ulimit -f {blocks}; flawgate init", cwd=tmp_path, status=1)
    run("flawgate", "init", cwd=tmp_path)
    assert run("git", "status", "--short", cwd=tmp_path).stdout == ""
    assert "analytics = False" in run("git", "show", "HEAD:.dvc/config", cwd=tmp_path).stdout


@pytest.mark.parametrize("kept_bytes", [0, 3])
def test_a_data_pointer_that_was_truncated_is_rewritten(imported, kept_bytes):
    expected_hash = read_tracked_data_hash(imported)
    (imported.state_directory / "unrecorded-data-change").touch()
    os.truncate(imported.root / "data.dvc", kept_bytes)
    with track_data_change(imported):
        assert read_tracked_data_hash(imported) == expected_hash


def test_a_data_pointer_in_a_merge_conflict_is_not_modified(imported):
    (imported.root / "data.dvc").write_text("<<<<<<< HEAD\nouts:\n=======\n")
    with lock_repository(imported):
        assert (imported.root / "data.dvc").read_text().startswith("<<<")


def test_a_stale_git_index_lock_does_not_stop_a_change(imported):
    def is_staged():
        return run("git", "status", "--short", "data.dvc", cwd=imported.root).stdout.startswith("A ")

    assert is_staged()
    first, second, _ = open_dataset(imported.data).samples
    lock = imported.root / ".git/index.lock"
    lock.touch()
    run("flawgate", "data", "remove", first.id, cwd=imported.root)
    lock.unlink()
    run("flawgate", "data", "remove", second.id, cwd=imported.root)
    assert is_staged()


def test_nothing_is_staged_if_dvc_autostage_is_off(imported):
    run("dvc", "config", "core.autostage", "false", cwd=imported.root)
    run("git", "reset", cwd=imported.root)
    run("flawgate", "data", "remove", open_dataset(imported.data).samples[0].id, cwd=imported.root)
    assert run("git", "diff", "--cached", "--name-only", cwd=imported.root).stdout == ""


def test_a_killed_dump_does_not_block_the_next(imported, tmp_path):
    (tmp_path / "out/.flawgate-x1.partial/dump").mkdir(parents=True)
    run("flawgate", "data", "dump", tmp_path / "out", cwd=imported.root)
    assert len(list((tmp_path / "out").rglob("*.bmp"))) == 3
    assert not list((tmp_path / "out").glob(".*"))


def test_a_run_completes_after_a_kill_that_truncated_dvc_files(workspace):
    edit_settings(workspace, validation={"stop": {"min_train_boxes_per_class": 2}})
    command = [SCRIPTS / "flawgate", "run"]
    with subprocess.Popen(command, cwd=workspace.root, start_new_session=True) as first:
        wait_until(lambda: not (workspace.build / "validation.json").exists())
        os.killpg(first.pid, signal.SIGKILL)
    os.truncate(workspace.root / ".dvc/tmp/rwlock", 0)
    os.truncate(workspace.root / "dvc.lock", 30)
    second, steps = run_and_list_steps(workspace)
    assert "Nothing new to publish" in second.stdout
    assert steps == ["settings", "validate", "gate", "publish"]


@pytest.fixture
def blocked_run(imported):
    """A `flawgate run` whose first stage waits for the file `continue`, and whose second creates `second`."""
    (imported.root / "dvc.yaml").write_text(
        "stages:\n"
        "  first:\n"
        "    cmd: touch started; until [ -e continue ]; do sleep 0.05; done; touch first\n"
        "    outs: [first]\n"
        "  second: {cmd: touch second, deps: [first]}\n"
    )
    # A test run that was started in the background ignores SIGINT, and its children would inherit that.
    command = ["env", "--default-signal=INT", SCRIPTS / "flawgate", "run"]
    with subprocess.Popen(
        command, cwd=imported.root, start_new_session=True, stderr=subprocess.PIPE, text=True
    ) as process:
        wait_until((imported.root / "started").exists)
        yield process
        (imported.root / "continue").touch()


def test_ctrl_c_stops_the_run_and_releases_the_lock(imported, blocked_run):
    os.killpg(blocked_run.pid, signal.SIGINT)
    assert blocked_run.communicate(timeout=60)[1].strip() == "Aborted!"
    assert blocked_run.returncode == 1
    with lock_workspace(imported):
        assert not (imported.root / "first").exists()


def test_no_stage_starts_after_only_the_main_process_is_killed(imported, blocked_run):
    [worker] = psutil.Process(blocked_run.pid).children()
    blocked_run.kill()
    wait_until(lambda: not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE)
    (imported.root / "continue").touch()
    blocked_run.communicate(timeout=60)  # Returns when every process has closed its standard error.
    assert (imported.root / "first").exists()
    assert not (imported.root / "second").exists()
