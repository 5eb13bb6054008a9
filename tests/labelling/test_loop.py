"""The relabelling loop from end to end, through the CLI, in the demo's workspace."""

import hashlib
import json
import signal
import sys

from flawgate.dataset.importing import import_source
from flawgate.dataset.versions import open_dataset, version_file
from flawgate.demo.pipes import write_pipe_images
from flawgate.monitoring.frames import list_captured_frames
from flawgate.settings.data import DataSettings
from tests.pipeline.test_reruns import edit_settings, list_executed_stages
from tests.serving.servers import run_server, wait_until
from tests.support import SCRIPTS, command_environment, run


def run_relabel(workspace, *arguments):
    return json.loads(run("flawgate", "relabel", *arguments, "--json", cwd=workspace.root).stdout)


KILLED_PULL_SCRIPT = """
import os, signal, sys
from flawgate.cli.main import main

version_path = sys.argv.pop(1)
sys.addaudithook(
    lambda event, _: event == "open" and os.path.exists(version_path) and os.kill(os.getpid(), signal.SIGKILL)
)
main()
"""


def kill_pull_after_write(workspace, version_path):
    """Run `relabel pull`, and kill it at the first file that it opens after writing `version_path`."""
    arguments = ["-c", KILLED_PULL_SCRIPT, version_path, "relabel", "pull"]
    run(sys.executable, *arguments, cwd=workspace.root, status=-signal.SIGKILL)


def test_served_frames_are_labelled_pulled_trained_on_and_gated(workspace, label_studio, tmp_path):
    write_pipe_images(tmp_path / "frames", count=15, seed=7)
    import_source(str(tmp_path / "frames"), tmp_path / "ground_truth", DataSettings())
    ground_truth = open_dataset(tmp_path / "ground_truth")
    edit_settings(
        workspace,
        capture={"enabled": True, "random_share": 1.0},
        relabel={"suspect_share": 0.0},
        candidates={"undertrained": {"architecture": "yolov8n", "epochs": 1, "image_size": 64}},
    )
    with run_server([SCRIPTS / "flawgate", "serve"], workspace.root, command_environment()) as server:
        for sample in ground_truth.samples:
            assert server.post(ground_truth.image_bytes(sample)).status == 200
        wait_until(lambda: len(list_captured_frames(workspace.registry.store)) == 15)

    pushed = run_relabel(workspace, "push", "--budget", "10")
    assert (len(pushed["sent"]), pushed["pool"]) == (10, 5)
    for task in label_studio.tasks():
        sample = ground_truth.entries[task["meta"]["flawgate"]["image_id"]]
        label_studio.draw(task, sample.boxes, sample.width, sample.height)

    before, pointer = open_dataset(workspace.data), (workspace.root / "data.dvc").read_text()
    kill_pull_after_write(workspace, version_file(workspace.data, 2))
    assert (workspace.root / "data.dvc").read_text() == pointer
    assert run_relabel(workspace, "pull")["version"] == 2
    assert (workspace.root / "data.dvc").read_text() != pointer
    after = open_dataset(workspace.data)
    assert after.entries.keys() - before.entries.keys() == {image["id"] for image in pushed["sent"]}
    for image in pushed["sent"]:
        sample = after.entries[image["id"]]
        assert hashlib.sha256(after.image_bytes(sample)).hexdigest() == sample.id
        assert sample.boxes == ground_truth.entries[sample.id].boxes
        assert (sample.split == "train") == (image["picked_as"] == "informative")
    assert [image["picked_as"] for image in pushed["sent"]].count("random") == 2
    status = run_relabel(workspace, "status")
    assert (status["pulled"], status["to_pull"], status["captured_random"]) == (10, 0, 5)

    result = run("dvc", "repro", cwd=workspace.root)
    assert {"split", "train@undertrained", "gate"} <= set(list_executed_stages(result))
    assert "Verdict: reject" in result.stdout
    assert workspace.registry.get_version("2").lineage.data_digest == after.digest
    assert workspace.registry.get_champion() == "1"
