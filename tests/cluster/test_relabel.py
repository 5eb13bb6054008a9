"""The relabel pipeline on kfp's local runner, with Label Studio, MinIO and a git remote."""

import json

from flawgate.boxes import Box
from flawgate.components.planning import plan_retrain
from flawgate.dataset.versions import open_dataset
from flawgate.demo.noise import SIDE_PX
from flawgate.monitoring.frames import FrameStore
from flawgate.sharing.pushing import push_data
from flawgate.steps.push_batch import push_batch
from flawgate.steps.share_labels import share_labels
from flawgate.workspace.git import commit_paths, run_git
from tests.labelling.line import HEIGHT, WIDTH, encoded, surface
from tests.sharing.shared import add_images, clone_workspace, create_connected_workspace, get_remote_commit
from tests.support import run

PARAMS = "candidates:\n  a: {architecture: yolov8n, start_from: null}\nrelabel: {budget: 2}\n"

# A concurrent push arrives between the pipeline's fetch and its own push.
PRE_RECEIVE_HOOK = """#!/bin/sh
rm hooks/pre-receive
env -u GIT_QUARANTINE_PATH git update-ref refs/heads/main refs/heads/concurrent
"""


def test_labels_are_shared_despite_a_concurrent_push_and_the_next_batch_is_sent(
    label_studio, bucket, webhook, tmp_path
):
    workspace = create_connected_workspace(tmp_path, bucket.name, bucket.endpoint, PARAMS)
    origin = tmp_path / "origin.git"
    add_images(workspace, count=12, seed=1)
    add_images(workspace, count=5, seed=2, labelled=False)
    push_data(workspace)
    push_batch(workspace.data, workspace.settings.relabel, workspace.registry, tmp_path)
    box = Box(open_dataset(workspace.data).classes[0], 8, 16, 40, 48)
    label_studio.draw(label_studio.tasks()[0], [box], SIDE_PX, SIDE_PX)

    add_images(workspace, count=1, seed=3)
    run("dvc", "push", "data.dvc", cwd=workspace.root)
    commit_paths(workspace.root, "Share a concurrent dataset", "data.dvc")
    run_git(workspace.root, "push", "origin", "HEAD:concurrent")
    (origin / "hooks/pre-receive").write_text(PRE_RECEIVE_HOOK)
    (origin / "hooks/pre-receive").chmod(0o755)

    result = run(
        "flawgate", "cluster", "submit", "--pipeline", "relabel", "--local", "--json", cwd=workspace.root
    )
    assert json.loads(result.stdout)["state"] == "finished"
    assert "Branch main received a concurrent push" in result.stderr
    assert [(each["event"], each["pipeline"], each["state"]) for each in webhook.events] == [
        ("ending", "relabel", "finished")
    ]
    assert run_git(origin, "log", "-2", "--format=%s").splitlines() == [
        "Share dataset version 4",
        "Share a concurrent dataset",
    ]
    assert sorted(len(task["annotations"]) for task in label_studio.tasks()) == [0, 0, 1]

    # The data that the next retrain run would train on.
    plan = plan_retrain("run-1", str(origin), "main", "", tmp_path / "retrain")
    labelled = open_dataset(plan.data.open_directory()).labelled
    assert (plan.run.commit, len(labelled)) == (get_remote_commit(workspace), 12 + 1 + 1)
    assert [sample.boxes for sample in labelled if "lot2_" in sample.source_name] == [(box,)]


def test_a_labelled_frame_joins_the_shared_dataset_whose_images_stay_in_the_bucket(
    label_studio, bucket, tmp_path
):
    workspace = create_connected_workspace(tmp_path, bucket.name, bucket.endpoint, PARAMS)
    add_images(workspace, count=12, seed=1)
    push_data(workspace)
    FrameStore(workspace.registry.store, "random", 1e9).put(frame := encoded(surface(1)))
    [sent] = push_batch(workspace.data, workspace.settings.relabel, workspace.registry, tmp_path).sent
    label_studio.draw(label_studio.tasks()[0], [], WIDTH, HEIGHT)

    result, commit = share_labels(str(tmp_path / "origin.git"), "main", "", tmp_path / "pod")
    assert (result.version, commit) == (2, get_remote_commit(workspace))
    assert [file.stem for file in (tmp_path / "pod").rglob("images/*/*")] == [sent.id]
    dataset = open_dataset(clone_workspace(workspace, "other").data)
    assert dataset.image_bytes(dataset.entries[sent.id]) == frame
    assert len([dataset.image_bytes(sample) for sample in dataset.labelled]) == 13

    second_result, second_commit = share_labels(
        str(tmp_path / "origin.git"), "main", "", tmp_path / "next-pod"
    )
    assert (second_result.changed, second_commit) == (False, commit)
