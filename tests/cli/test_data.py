import json

import pytest
from click.testing import CliRunner

from flawgate.cli.main import flawgate
from flawgate.workspace.initialization import init_workspace
from flawgate.workspace.tracking import read_tracked_data_hash, track_data_change
from tests.dataset.exports import PIT, picture, voc, write
from tests.dataset.frames import save_leaking_dataset
from tests.support import run


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    workspace = init_workspace(tmp_path / "workspace")
    monkeypatch.chdir(workspace.root)
    return workspace


def invoke_json(*arguments):
    result = CliRunner().invoke(flawgate, [*map(str, arguments), "--json"], catch_exceptions=False)
    return json.loads(result.stdout)


def test_a_dataset_is_imported_trimmed_compared_and_dumped(workspace, tmp_path):
    images = write(tmp_path / "images", {"a.png": picture(1), "b.png": picture(2)})
    labels = write(tmp_path / "labels", voc({"a.png": [PIT]}))
    imported = invoke_json("import", labels, "--images", images, "--unlabelled-is-good")
    assert (imported["version"], imported["defective"], imported["good"]) == (1, 1, 1)
    first = read_tracked_data_hash(workspace)

    assert invoke_json("data", "remove", "b.png") == {"version": 2, "removed": ["b.png"]}
    assert read_tracked_data_hash(workspace) not in (first, None)
    assert [version["images"] for version in invoke_json("data", "versions")] == [2, 1]
    assert invoke_json("data", "diff", 1, 2)["removed"] == ["b.png"]
    assert invoke_json("data", "dump", tmp_path / "out", "--format", "yolo", "--version", 1)["images"] == 2
    assert "Remove 1 image" in run("flawgate", "data", "versions").stdout
    assert "no file or folder 'absent'" in run("flawgate", "import", "absent", status=1).stderr


def test_a_class_is_renamed_and_the_rename_reverted(workspace, tmp_path):
    invoke_json("import", write(tmp_path / "source", {"a.png": picture(1)} | voc({"a.png": [PIT]})))
    data_hashes = {read_tracked_data_hash(workspace)}
    assert invoke_json("data", "rename-class", "pit", "pore") == {
        "version": 2,
        "changed": True,
        "old": "pit",
        "new": "pore",
        "merged": False,
        "boxes": 1,
        "classes": ["pore"],
    }
    data_hashes.add(read_tracked_data_hash(workspace))
    reverted = invoke_json("data", "revert", 1)
    assert (reverted["version"], reverted["difference"]["added_classes"]) == (3, ["pit"])
    assert len(data_hashes | {read_tracked_data_hash(workspace)}) == 3
    descriptions = [version["description"] for version in invoke_json("data", "versions")]
    assert descriptions[1:] == ['Rename class "pit" to "pore"', "Revert to version 1"]


def test_regrouping_a_stored_dataset_records_one_new_version(workspace):
    with track_data_change(workspace):
        save_leaking_dataset(workspace.data)
    leaking_hash = read_tracked_data_hash(workspace)
    assert "In total, withheld 60 images in 30 groups." in invoke_json("data", "regroup")["notes"]
    assert read_tracked_data_hash(workspace) != leaking_hash
    assert invoke_json("data", "regroup") == {"version": 2, "notes": []}
