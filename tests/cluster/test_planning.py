import hashlib
import re
import tempfile
from datetime import UTC, datetime
from pathlib import Path

import pytest

from flawgate.components.planning import plan_retrain
from flawgate.components.runs import FinishedRun, download_weights, upload_weights
from flawgate.dataset.versions import open_dataset
from flawgate.errors import FlawgateError
from flawgate.sharing.pushing import push_data
from flawgate.storage.local_store import LocalStore
from flawgate.storage.store import open_store
from flawgate.workspace.git import run_git
from tests.cluster.services import GIT_CREDENTIALS
from tests.sharing.shared import add_images, change_settings, create_connected_workspace
from tests.support import free_port

pytestmark = pytest.mark.end_to_end

PARAMS = "candidates:\n  a: {architecture: yolov8n, start_from: null, seed: 0}\ncluster: {cpus: 4}\n"


@pytest.fixture
def workspace(bucket, tmp_path):
    workspace = create_connected_workspace(tmp_path, bucket.name, bucket.endpoint, PARAMS)
    add_images(workspace, count=3, seed=1)
    push_data(workspace)
    return workspace


@pytest.fixture
def create_plan(workspace, tmp_path):
    def create_plan(revision="main", endpoint="", url=str(tmp_path / "origin.git")):
        return plan_retrain("run-1", url, revision, endpoint, Path(tempfile.mkdtemp(dir=tmp_path)))

    return create_plan


def test_a_branch_is_resolved_on_each_run_and_a_commit_is_fixed(workspace, create_plan):
    first = create_plan()
    add_images(workspace, count=1, seed=2)
    shared = push_data(workspace)
    second = create_plan()
    assert (second.run.commit, second.data_version) == (shared.commit, 2)
    assert second.run.key != first.run.key
    assert create_plan(first.run.commit).data == first.data


def test_a_pod_reads_the_dataset_of_its_commit_from_the_bucket(workspace, create_plan):
    local_dataset, plan = open_dataset(workspace.data), create_plan()
    add_images(workspace, count=1, seed=2)
    push_data(workspace)
    remote_dataset = open_dataset(plan.data.open_directory())
    assert (remote_dataset.version, remote_dataset.digest) == (1, local_dataset.digest)
    assert [remote_dataset.image_bytes(s) for s in remote_dataset.samples] == [
        local_dataset.image_bytes(s) for s in local_dataset.samples
    ]
    assert not (remote_dataset.directory / "images/none.png").is_file()


def test_a_step_with_a_cache_directory_fetches_each_file_once(workspace, create_plan, bucket, tmp_path):
    local_dataset, remote_dataset = (
        open_dataset(workspace.data),
        open_dataset(create_plan().data.open_directory(tmp_path)),
    )
    first = remote_dataset.image_bytes(remote_dataset.samples[0])
    for stored in bucket.client.list_objects(bucket_name=bucket.name, recursive=True):
        bucket.client.remove_object(bucket_name=bucket.name, object_name=stored.object_name)
    assert (
        remote_dataset.image_bytes(remote_dataset.samples[0])
        == first
        == local_dataset.image_bytes(local_dataset.samples[0])
    )


@pytest.mark.parametrize("content", [None, b"other"])
def test_a_missing_image_fails_only_its_readers_and_the_suggested_repair_works(
    workspace, create_plan, content
):
    local_dataset, remote = open_dataset(workspace.data), create_plan().data.open_directory().remote
    sample = local_dataset.samples[0]
    name = hashlib.md5(local_dataset.image_bytes(sample)).hexdigest()
    key = f"files/md5/{name[:2]}/{name[2:]}"
    remote.write(key, content) if content else remote.delete(key)
    remote_dataset = open_dataset(create_plan().data.open_directory())
    with pytest.raises(FlawgateError, match="missing or damaged") as failure:
        remote_dataset.image_bytes(sample)
    for url in re.findall(r"s3://\S+/(files/md5/[\w/]+(?:\.dir)?)", str(failure.value)):
        remote.delete(url)
    push_data(workspace)
    assert remote_dataset.image_bytes(sample) == local_dataset.image_bytes(sample)


def test_only_labelled_data_and_settings_of_the_model_make_a_run_due(workspace, create_plan):
    run = FinishedRun(
        key=create_plan().run.key, commit="c", finished_at=datetime.now(UTC), verdict="hold", version="1"
    )
    open_store(workspace.settings.store, workspace.root).write("cluster/last-run.json", run.to_bytes())
    add_images(workspace, count=1, seed=2, labelled=False)
    push_data(workspace)
    change_settings(workspace, "cpus: 4", "cpus: 2")
    assert not create_plan().has_changes
    change_settings(workspace, "seed: 0", "seed: 1")
    assert create_plan().has_changes


@pytest.mark.parametrize("names", [["coco.pt"], ["weights.safetensors", "model.json", "provenance.json"]])
def test_initial_weights_reach_a_pod_with_their_name_and_metadata_files(tmp_path, names):
    for name in names:
        (tmp_path / name).write_text(name)
    store = LocalStore(tmp_path / "store")
    weights_path = download_weights(store, upload_weights(store, tmp_path / names[0]), tmp_path / "pod")
    assert weights_path.name == names[0]
    assert {file.name: file.read_text() for file in weights_path.parent.iterdir()} == {
        name: name for name in names
    }


def test_pods_may_reach_the_store_by_another_address(workspace, create_plan, bucket):
    change_settings(workspace, bucket.endpoint, f"http://127.0.0.1:{free_port()}")
    endpoint = bucket.endpoint.replace("127.0.0.1", "localhost")
    plan = create_plan(endpoint=endpoint)
    assert (plan.run.store.endpoint, plan.data.endpoint) == (endpoint, endpoint)


def test_each_error_states_its_cause_and_planning_succeeds_after_the_repair(workspace, create_plan, bucket):
    with pytest.raises(FlawgateError, match="Cannot fetch other from"):
        create_plan("other")
    with pytest.raises(FlawgateError, match="keeps its registry or its data outside a bucket"):
        create_plan(run_git(workspace.root, "rev-parse", "HEAD~2"))

    for stored in bucket.client.list_objects(bucket_name=bucket.name, recursive=True):
        bucket.client.remove_object(bucket_name=bucket.name, object_name=stored.object_name)
    with pytest.raises(FlawgateError, match="share the dataset with `flawgate data push`"):
        create_plan()
    bucket.client.remove_bucket(bucket_name=bucket.name)
    with pytest.raises(FlawgateError, match=f"the bucket {bucket.name} does not exist"):
        create_plan()

    bucket.client.make_bucket(bucket_name=bucket.name)
    push_data(workspace)
    assert create_plan().data_version == 1


def test_a_private_repository_is_fetched_with_the_password_in_the_environment(
    create_plan, git_url, monkeypatch
):
    monkeypatch.setenv("GIT_USERNAME", GIT_CREDENTIALS["GIT_USERNAME"])
    monkeypatch.setenv("GIT_PASSWORD", "wrong")
    with pytest.raises(FlawgateError, match="Authentication failed"):
        create_plan(url=git_url)
    monkeypatch.setenv("GIT_PASSWORD", GIT_CREDENTIALS["GIT_PASSWORD"])
    assert create_plan(url=git_url).data_version == 1
