import shutil
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flawgate.dataset.versions import newest_version
from flawgate.errors import WorkspaceError
from flawgate.workspace.initialization import init_workspace
from flawgate.workspace.listings import is_descendant, parse_data_hash, read_tracked_data_hash
from flawgate.workspace.tracking import track_data_change
from tests.sharing.shared import add_images
from tests.support import run


@pytest.fixture
def imported(tmp_path):
    workspace = init_workspace(tmp_path / "user@plant: line 1")
    add_images(workspace, count=3, seed=1)
    return workspace


def synchronize(workspace):
    with track_data_change(workspace):
        return read_tracked_data_hash(workspace)


@given(st.lists(st.sampled_from("ab"), max_size=4), st.lists(st.sampled_from("ab"), max_size=4))
def test_a_history_descends_exactly_from_its_prefixes(first, second):
    def build_listing(history):
        return {f"versions/{number:06d}.json": md5 for number, md5 in enumerate(history, 1)}

    assert is_descendant(build_listing(first), build_listing(second)) == (first[: len(second)] == second)


def test_a_listing_that_lacks_an_image_is_no_descendant():
    versions = {"versions/000001.json": "a"}
    assert not is_descendant(versions, versions | {"images/ab/ab.png": "b"})
    assert is_descendant(versions, versions | {".DS_Store": "b"})


@pytest.mark.parametrize("hash_count", [0, 2])
def test_a_pointer_must_name_one_dataset(hash_count):
    with pytest.raises(WorkspaceError, match=f"but names {hash_count}"):
        parse_data_hash(f"- md5: {'a' * 32}.dir\n" * hash_count)


@pytest.mark.parametrize("deleted", ["data", "data/images", ".dvc/cache"])
def test_data_and_cache_restore_each_other(imported, deleted):
    expected_hash = read_tracked_data_hash(imported)
    shutil.rmtree(imported.root / deleted)
    assert synchronize(imported) == expected_hash
    assert len(list(imported.data.glob("images/*/*"))) == 3
    assert len(list(imported.root.glob(".dvc/cache/files/md5/*/*"))) == 5


def test_a_file_managers_metadata_does_not_stop_a_command(imported):
    (imported.data / ".DS_Store").write_text("metadata")
    add_images(imported, count=1, seed=2)
    assert newest_version(imported.data) == 2


@pytest.mark.end_to_end
def test_a_reverted_pointer_does_not_discard_a_newer_version(imported):
    first_pointer = imported.data_pointer.read_text()
    add_images(imported, count=1, seed=2)
    second_hash = read_tracked_data_hash(imported)
    imported.data_pointer.write_text(first_pointer)
    with pytest.raises(WorkspaceError, match="To keep them: `dvc add data`"):
        synchronize(imported)
    run("dvc", "add", "data", cwd=imported.root)
    assert synchronize(imported) == second_hash


LIBRARY_CALLER = """
import logging, os, signal, sys
from pathlib import Path
import flawgate, cv2  # OpenCV's own import sets LD_LIBRARY_PATH.

def get_process_state():
    levels = [logging.getLogger(name).level for name in ("", "asyncio", "aiohttp")]
    return os.getcwd(), dict(os.environ), sys.stdout, sys.stderr, signal.getsignal(signal.SIGINT), levels

def reject_mutation(event, arguments):
    assert event not in ("os.chdir", "os.putenv"), (event, arguments)

expected = get_process_state()
sys.addaudithook(reject_mutation)
from flawgate.sharing.pushing import push_data
from flawgate.workspace.initialization import init_workspace
from flawgate.workspace.tracking import reproduce_pipeline, track_data_change
from flawgate.workspace.upgrading import upgrade_workspace

workspace = init_workspace(Path(sys.argv[1]))
upgrade_workspace(workspace)
with track_data_change(workspace):
    (workspace.data / "versions/000002.json").write_text("{}")
assert push_data(workspace).version == 2
(workspace.root / "dvc.yaml").write_text("stages: {own: {cmd: flawgate --version, deps: [data]}}")
reproduce_pipeline(workspace, stdout_to_stderr=True)
assert get_process_state() == expected
"""


@pytest.mark.end_to_end
def test_library_calls_print_nothing_and_change_no_process_state(imported, tmp_path):
    run("git", "init", "--bare", "origin.git", cwd=tmp_path)
    run("git", "remote", "add", "origin", tmp_path / "origin.git", cwd=imported.root)
    run("dvc", "remote", "add", "--default", "store", tmp_path / "remote", cwd=imported.root)
    (tmp_path / "elsewhere").mkdir()
    result = subprocess.run(
        [sys.executable, "-c", LIBRARY_CALLER, imported.root],
        cwd=tmp_path / "elsewhere",
        capture_output=True,
        text=True,
    )
    assert (result.returncode, result.stdout) == (0, ""), result.stderr
    assert result.stderr.startswith("flawgate, version")
    assert list((tmp_path / "elsewhere").iterdir()) == []
