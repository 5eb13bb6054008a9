"""A clone whose data/ is older than the data.dvc that `git pull` has brought."""

import re

import pytest

from flawgate.dataset.versions import newest_version, open_dataset
from flawgate.errors import FlawgateError
from flawgate.sharing.pushing import push_data
from flawgate.workspace.git import commit_paths, run_git
from flawgate.workspace.tracking import track_data_change
from tests.sharing.shared import add_images, clone_workspace, get_remote_commit
from tests.support import free_port, run

pytestmark = pytest.mark.end_to_end


@pytest.fixture
def stale(unpushed):
    """A clone with version 1 in data/ and version 2 in data.dvc. Its pipeline stops at validation."""
    push_data(unpushed)
    clone = clone_workspace(unpushed, "stale")
    add_images(unpushed, count=2, seed=2)
    push_data(unpushed)
    run_git(clone.root, "pull", "--quiet")
    return clone


def get_pointer_status(workspace):
    return run_git(workspace.root, "status", "--porcelain", "data.dvc")


def test_run_fetches_the_newer_dataset_and_push_changes_nothing(unpushed, stale):
    commit = get_remote_commit(unpushed)
    assert "Checked out dataset version 2" in run("flawgate", "run", cwd=stale.root, status=1).stderr
    assert (newest_version(stale.data), get_pointer_status(stale)) == (2, "")
    assert len(list(stale.data.glob("images/*/*"))) == 5
    assert push_data(stale).commit == commit


def test_run_changes_nothing_if_the_remote_is_unreachable(stale):
    endpoint = f"http://127.0.0.1:{free_port()}"
    run("dvc", "remote", "modify", "--local", "store", "endpointurl", endpoint, cwd=stale.root)
    assert endpoint.removeprefix("http://") in run("flawgate", "run", cwd=stale.root, status=1).stderr
    assert (newest_version(stale.data), get_pointer_status(stale)) == (1, "")


@pytest.mark.parametrize("pointer_stage_runs_first", [False, True])
def test_dvc_repro_stops_and_keeps_the_pointer(stale, pointer_stage_runs_first):
    if pointer_stage_runs_first:  # DVC's order depends on the file system, so this produces its effect.
        run("dvc", "config", "--local", "core.autostage", "false", cwd=stale.root)
        run("dvc", "repro", "data.dvc", cwd=stale.root)
        assert get_pointer_status(stale) == "M data.dvc"
    assert "Use `flawgate run`" in run("dvc", "repro", cwd=stale.root, status=255).stderr
    assert get_pointer_status(stale) == ""


def test_an_import_extends_the_newer_dataset(stale):
    add_images(stale, count=1, seed=3)
    assert (push_data(stale).version, len(open_dataset(stale.data).samples)) == (3, 6)


@pytest.mark.parametrize("is_diverged", [False, True])
def test_push_rejects_a_pointer_that_does_not_descend_and_its_advice_works(unpushed, stale, is_diverged):
    commit = get_remote_commit(unpushed)
    run("dvc", "add", "data", cwd=stale.root)
    if is_diverged:
        add_images(stale, count=1, seed=3)
        add_images(stale, count=3, seed=4)
        commit_paths(stale.root, "Import two lots", "data.dvc")
    with pytest.raises(FlawgateError, match="does not descend") as error:
        push_data(stale)
    assert get_remote_commit(unpushed) == commit

    run("sh", "-c", str(error.value).splitlines()[1], cwd=stale.root)
    assert push_data(stale).version == 2
    assert open_dataset(stale.data).digest == open_dataset(unpushed.data).digest


def test_unshared_versions_are_not_overwritten_and_the_advice_works(unpushed, stale, tmp_path):
    run_git(stale.root, "checkout", "HEAD~", "--", "data.dvc")
    add_images(stale, count=1, seed=3)
    local_digest = open_dataset(stale.data).digest
    run_git(stale.root, "checkout", "HEAD", "--", "data.dvc")
    (stale.state_directory / "unrecorded-data-change").touch()  # As if the import had been killed.
    stderr = run("flawgate", "run", cwd=stale.root, status=1).stderr
    assert (open_dataset(stale.data).digest, get_pointer_status(stale)) == (local_digest, "")

    for command in re.findall(r"them: `(.*)`", stderr):
        run("sh", "-c", command.replace("DIRECTORY", str(tmp_path / "saved")), cwd=stale.root)
    assert len(list((tmp_path / "saved").rglob("*.bmp"))) == 4
    assert open_dataset(stale.data).digest == open_dataset(unpushed.data).digest


def test_a_pull_during_an_import_is_not_overwritten(unpushed, stale):
    run_git(stale.root, "reset", "--hard", "HEAD~")

    def pull_during_change():
        with track_data_change(stale):
            run_git(stale.root, "pull", "--quiet")
            (stale.data / "versions/000002.json").write_text("{}")

    with pytest.raises(FlawgateError, match="changed while this command ran"):
        pull_during_change()
    assert get_pointer_status(stale) == ""
