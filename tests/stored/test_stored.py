"""Data as each release stored it must keep opening. Never regenerate these archives.

format-1.zip holds 44 generated images in two dataset versions, and a registry of two stand-in models
that find a dark centre. Version 1 was promoted, replaced by hand, and rolled back to.
"""

import shutil
from pathlib import Path

import pytest

from flawgate.artifacts.provenance import PROVENANCE_FILE, Provenance
from flawgate.dataset.versions import open_dataset
from flawgate.errors import FlawgateError
from flawgate.inference.checks import load_verified_detector
from flawgate.inspection.inspector import Inspector
from flawgate.registry.registry import open_registry
from flawgate.settings.candidate import CandidateSettings
from flawgate.settings.store import StoreSettings
from flawgate.steps.split import split_dataset


@pytest.fixture
def stored(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("format-1.zip"), tmp_path)
    return tmp_path


def test_a_format_1_dataset_opens_whole_with_its_splits(stored):
    dataset = open_dataset(stored / "data")
    assert dataset.digest == "18173426b909c95abd976a1f4fc72b2adfe1a4c1202f59904fff9a290e8778ed"
    assert (len(open_dataset(stored / "data", 1).samples), len(dataset.samples)) == (44, 43)
    lists = split_dataset(stored / "data", stored / "split.json")
    assert (len(lists.train), len(lists.val), len(lists.test)) == (29, 7, 6)


def test_a_format_1_registry_opens_whole(stored):
    registry = open_registry(StoreSettings(), stored)
    moves = [(move.action, move.champion) for move in registry.read_pointer().history]
    assert moves == [("promote", "1"), ("promote", "2"), ("rollback", "1")]
    assert [registry.list_judgements(version)[0].comparison.verdict for version in "12"] == [
        "promote",
        "hold",
    ]
    assert Provenance.parse(registry.read_file("1", PROVENANCE_FILE), "1").statistics


def test_a_format_1_model_serves(stored):
    model = open_registry(StoreSettings(), stored).fetch_model("1", stored / "cache")
    assert CandidateSettings.model_validate(Provenance.load(model / PROVENANCE_FILE).settings).seed == 5
    detector, dataset = load_verified_detector(model, "1"), open_dataset(stored / "data")
    for sample in dataset.in_split("test"):
        assert [
            box[:5] for box in Inspector(detector, "1").inspect_image(dataset.image_bytes(sample)).detections
        ] == [box[:5] for box in sample.boxes]


def test_a_dataset_of_a_newer_format_is_refused(stored):
    (stored / "data/versions/000003.json").write_text('{"format": 2, "shapes": []}')
    with pytest.raises(FlawgateError, match=r"000003.json has format 2.*Upgrade flawgate"):
        open_dataset(stored / "data")
