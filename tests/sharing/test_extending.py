import shutil

import pytest

from flawgate.dataset.versions import open_dataset
from flawgate.errors import FlawgateError
from flawgate.sharing.checkout import check_out_workspace
from flawgate.sharing.extending import fetch_labels, push_additions
from flawgate.sharing.pushing import push_data, push_pointer
from flawgate.workspace.git import run_git
from tests.sharing.shared import add_images, clone_workspace, get_remote_commit


@pytest.fixture
def pod(unpushed, tmp_path):
    """A checkout that has only the labels, and the pushed dataset."""
    push_data(unpushed)
    workspace, _, data = check_out_workspace(str(tmp_path / "origin.git"), "main", "", tmp_path / "pod")
    run_git(workspace.root, "switch", "--create=main")
    fetch_labels(data.open_directory(), workspace)
    return workspace, data.open_directory()


def add_images_to_both(unpushed, workspace):
    before = set(unpushed.data.rglob("*.*"))
    add_images(unpushed, count=2, seed=2)
    for file in set(unpushed.data.rglob("*.*")) - before:
        target = workspace.data / file.relative_to(unpushed.data)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, target)


def test_push_additions_writes_the_same_pointer_as_dvc(unpushed, pod):
    workspace, pushed = pod
    assert open_dataset(workspace.data).digest == open_dataset(unpushed.data).digest
    assert not (workspace.data / "images").exists()
    add_images_to_both(unpushed, workspace)
    push_additions(pushed, workspace)
    assert (workspace.root / "data.dvc").read_text() == (unpushed.root / "data.dvc").read_text()

    push_pointer(workspace.root, 2, "origin", "main")
    cloned, expected = open_dataset(clone_workspace(unpushed, "other").data), open_dataset(unpushed.data)
    assert len(cloned.samples) == 5
    assert all(cloned.image_bytes(sample) == expected.image_bytes(sample) for sample in expected.samples)


def test_a_failed_upload_leaves_the_pointer_unchanged(unpushed, pod, monkeypatch):
    workspace, pushed = pod
    add_images_to_both(unpushed, workspace)
    monkeypatch.setattr(pushed.remote, "_bucket", "no-such-bucket")
    with pytest.raises(FlawgateError, match="does not exist"):
        push_additions(pushed, workspace)
    assert run_git(workspace.root, "status", "--porcelain") == ""


def test_push_pointer_rejects_a_dataset_that_lacks_a_pushed_version(unpushed, pod):
    workspace, pushed = pod
    add_images_to_both(unpushed, workspace)
    first_pointer = workspace.data_pointer.read_text()
    push_additions(pushed, workspace)
    commit = push_pointer(workspace.root, 2, "origin", "main")
    workspace.data_pointer.write_text(first_pointer)
    with pytest.raises(FlawgateError, match="does not descend"):
        push_pointer(workspace.root, 1, "origin", "main")
    assert get_remote_commit(unpushed) == commit
