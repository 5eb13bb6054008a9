import shutil
import sys
from pathlib import Path

import pytest
from filelock import FileLock

from flawgate.demo.pipes import write_pipe_images
from flawgate.workspace.initialization import init_workspace
from tests.support import run

pytestmark = pytest.mark.end_to_end

CHECKOUT = Path(__file__).parents[2]


@pytest.fixture
def empty_workspace(tmp_path):
    return init_workspace(tmp_path / "plant")


def import_images(workspace, seed, status=0):
    source = workspace.root.parent / f"source-{seed}"
    write_pipe_images(source, count=3, seed=seed)
    return run("flawgate", "import", source, cwd=workspace.root, status=status)


def test_help_imports_no_heavy_library():
    program = "import sys, flawgate.cli.main; print(*{name.split('.')[0] for name in sys.modules})"
    assert not {"numpy", "pydantic", "dvc", "torch"} & set(run(sys.executable, "-c", program).stdout.split())


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (["run"], "There is no data yet"),
        (["serve"], "There is no champion yet"),
        (["predict", "a.jpg"], "There is no champion yet"),
        (["train"], "Run `flawgate split` first"),
        (["train", "other"], "params.yaml has no candidate other"),
        (["publish"], "Run `flawgate gate` first"),
    ],
)
def test_a_command_names_its_missing_prerequisite(empty_workspace, command, message):
    assert message in run("flawgate", *command, cwd=empty_workspace.root, status=1).stderr


def test_a_command_outside_a_workspace_fails(tmp_path):
    assert "flawgate init" in run("flawgate", "run", cwd=tmp_path, status=1).stderr


def test_a_misspelt_setting_stops_the_run_with_a_suggestion(empty_workspace):
    (empty_workspace.root / "params.yaml").write_text("candidate:\n  a: {}\n")
    assert "Did you mean candidates?" in run("flawgate", "run", cwd=empty_workspace.root, status=1).stderr


def test_a_second_init_replaces_no_file(empty_workspace):
    (empty_workspace.root / "params.yaml").write_text("# mine")
    run("flawgate", "init", empty_workspace.root)
    assert run("git", "status", "--short", cwd=empty_workspace.root).stdout == " M params.yaml\n"
    assert (empty_workspace.root / "params.yaml").read_text() == "# mine"


def test_init_rejects_an_existing_data_directory(tmp_path):
    (tmp_path / "data").mkdir()
    assert "data already exists" in run("flawgate", "init", tmp_path, status=1).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["data"]


def test_two_commands_cannot_change_one_workspace_at_once(empty_workspace):
    with FileLock(empty_workspace.state_directory / "lock"):
        assert "Another flawgate command" in import_images(empty_workspace, seed=1, status=1).stderr


def test_an_import_does_not_replace_a_dataset_that_cannot_be_fetched(empty_workspace):
    import_images(empty_workspace, seed=1)
    pointer = (empty_workspace.root / "data.dvc").read_text()
    shutil.rmtree(empty_workspace.data)
    cache = (empty_workspace.root / ".dvc/cache/files").rename(empty_workspace.root.parent / "cache")
    assert "`flawgate data push`" in import_images(empty_workspace, seed=2, status=1).stderr
    assert (empty_workspace.root / "data.dvc").read_text() == pointer
    cache.rename(empty_workspace.root / ".dvc/cache/files")
    assert "Dataset version 2" in import_images(empty_workspace, seed=2).stdout


def test_a_fresh_checkout_replaces_the_generated_dataset_on_import(empty_workspace):
    (empty_workspace.root / "data.dvc").write_text(run("git", "show", "HEAD:data.dvc", cwd=CHECKOUT).stdout)
    assert "Dataset version 1" in import_images(empty_workspace, seed=1).stdout
    assert "nfiles: 4" in (empty_workspace.root / "data.dvc").read_text()


def test_a_second_run_stops_at_the_lock(empty_workspace):
    import_images(empty_workspace, seed=1)
    with FileLock(empty_workspace.state_directory / "lock"):
        assert "Another flawgate command" in run("flawgate", "run", cwd=empty_workspace.root, status=1).stderr
    assert not empty_workspace.build.exists()
