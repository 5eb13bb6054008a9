"""A registry that is moved, replaced, or exposed to `git clean`."""

import json
import shutil

import pytest

from flawgate.errors import WorkspaceError
from flawgate.registry.registry import open_registry
from flawgate.settings.store import StoreSettings
from flawgate.workspace.git import run_git
from flawgate.workspace.initialization import init_workspace
from flawgate.workspace.layout import WorkspaceLayout
from tests.pipeline.test_reruns import edit_settings, read_files, run_and_list_steps
from tests.registry.publishing import publish_model
from tests.sharing.shared import add_images
from tests.support import run


@pytest.fixture
def published(tmp_path):
    workspace = init_workspace(tmp_path / "plant")
    publish_model(workspace.registry, tmp_path, "first")
    return workspace


def verify_registry(root):
    """Return the champion of a freshly opened workspace, after the check that the stages make."""
    registry = WorkspaceLayout(root).registry
    registry.verify_identity()
    return registry.read_pointer().champion


def publish_externally(root, name):
    publish_model(open_registry(StoreSettings(), root), root.parent, name)


def remove_record(workspace):
    """Release 0.1.0 wrote no record."""
    (workspace.root / ".git/flawgate-registries.json").unlink(missing_ok=True)


@pytest.mark.parametrize(("replacement", "message"), [(None, "has no champion"), ("other", "version 1")])
def test_a_lost_registry_is_detected_until_it_is_restored(published, tmp_path, replacement, message):
    backup = (published.root / "registry").rename(tmp_path / "backup")
    run_git(published.root, "clean", "-xdf")
    if replacement:
        publish_externally(published.root, replacement)
    with pytest.raises(WorkspaceError, match=message):
        verify_registry(published.root)
    shutil.rmtree(published.root / "registry", ignore_errors=True)
    backup.rename(published.root / "registry")
    assert verify_registry(published.root) == "1"


def test_a_promotion_by_another_writer_is_accepted(published):
    publish_externally(published.root, "second")
    assert verify_registry(published.root) == "2"


def test_each_store_url_is_checked_separately(published):
    shutil.rmtree(published.root / "registry")
    edit_settings(published, store={"url": "other"})
    assert verify_registry(published.root) is None
    edit_settings(published, store={"url": "./registry/"})
    with pytest.raises(WorkspaceError, match="had a champion"):
        verify_registry(published.root)


@pytest.mark.parametrize("command", [("clone", "."), ("worktree", "add")])
def test_a_new_checkout_starts_without_a_champion(published, tmp_path, command):
    run_git(published.root, *command, str(tmp_path / "checkout"))
    assert verify_registry(tmp_path / "checkout") is None


def test_a_moved_workspace_is_still_checked(published, tmp_path):
    root = published.root.rename(tmp_path / "moved")
    assert verify_registry(root) == "1"
    shutil.rmtree(root / "registry")
    with pytest.raises(WorkspaceError, match="had a champion"):
        verify_registry(root)


def test_a_workspace_without_a_record_may_change_its_store_url(workspace):
    remove_record(workspace)
    edit_settings(workspace, store={"url": "other"})
    assert verify_registry(workspace.root) is None


def test_stages_stop_without_the_registry_until_it_is_accepted(workspace, tmp_path):
    remove_record(workspace)
    (workspace.root / "registry").rename(tmp_path / "moved")
    for command in ("baseline", "train", "gate", "publish", "run"):
        assert "flawgate accept-registry" in run("flawgate", command, cwd=workspace.root, status=1).stderr
    assert not (workspace.root / "registry").exists()

    accepted = json.loads(run("flawgate", "accept-registry", "--json", cwd=workspace.root).stdout)
    assert accepted == {"registry": str(workspace.root / "registry"), "champion": None}
    assert run_and_list_steps(workspace)[1] == ["settings", "baseline", "gate", "publish"]
    run_git(workspace.root, "clean", "-xdf")
    assert workspace.registry.get_champion() == "1"


def test_git_clean_keeps_the_data_of_a_new_workspace(tmp_path):
    workspace = init_workspace(tmp_path / "plant")
    add_images(workspace, count=3, seed=1)
    run_git(workspace.root, "clean", "-xdf")
    assert not workspace.data.exists()
    add_images(workspace, count=1, seed=2)
    assert len(list(workspace.data.glob("images/*/*"))) == 4


def test_a_registry_that_git_does_not_ignore_can_be_committed(tmp_path):
    workspace = init_workspace(tmp_path / "plant")
    edit_settings(workspace, store={"url": "models"})
    publish_model(workspace.registry, tmp_path, "first")
    assert verify_registry(workspace.root) == "1"
    run_git(workspace.root, "add", "--all")
    assert run_git(workspace.root, "ls-files", "models/pointer") == "models/pointer/000001.json"


def test_an_existing_workspace_survives_git_clean_after_any_command(workspace):
    for directory in ("registry", ".dvc/cache"):
        shutil.rmtree(workspace.root / directory / ".git", ignore_errors=True)
    expected_data, expected_registry = read_files(workspace.data), read_files(workspace.root / "registry")
    run("flawgate", "data", "versions", cwd=workspace.root)
    run_git(workspace.root, "clean", "-xdf")
    assert read_files(workspace.root / "registry") == expected_registry

    result, steps = run_and_list_steps(workspace)
    assert steps == ["settings", "gate", "publish"]
    assert "Nothing new to publish" in result.stdout
    assert read_files(workspace.data) == expected_data
    run("dvc", "gc", "--workspace", "--force", cwd=workspace.root)
