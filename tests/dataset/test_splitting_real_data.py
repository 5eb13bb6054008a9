from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from flawgate.dataset.changes import begin_change
from flawgate.dataset.importing import import_source
from flawgate.dataset.sample import SPLITS
from flawgate.dataset.splitting import SPLIT_FRACTIONS, assign_splits
from flawgate.dataset.versions import open_dataset
from flawgate.errors import DatasetError
from flawgate.settings.data import DataSettings
from flawgate.settings.validation import ValidationSettings
from flawgate.steps.split import split_dataset
from flawgate.steps.validate import validate_dataset
from tests.dataset.frames import random_copy, sample_of, save_dataset
from tests.dataset.real_parts import count_leaked_test_images, identify_bsdata_spots, identify_magnetic_tiles

pytestmark = pytest.mark.end_to_end

BSDATA_PARTS = r"^01_\d+_(\d+_\d+)_|^(KGT\d-[SV]-\d+)"


@pytest.fixture(scope="module")
def neu_det(real_data, tmp_path_factory):
    directory = tmp_path_factory.mktemp("neu-det") / "data"
    import_source(str(real_data / "neu-det"), directory, DataSettings())
    return open_dataset(directory)


@pytest.fixture(scope="module")
def bsdata(real_data, tmp_path_factory):
    directory = tmp_path_factory.mktemp("bsdata") / "data"
    import_source(
        str(real_data / "bsdata"), directory, DataSettings(), unlabelled_is_good=True, group_by=BSDATA_PARTS
    )
    return open_dataset(directory)


def assert_shares(samples, within):
    splits = Counter(sample.split for sample in samples)
    assert {name: splits[name] / splits.total() for name in SPLITS} == pytest.approx(
        SPLIT_FRACTIONS, abs=within
    )


def checks_raised(directory, tmp_path):
    split_dataset(directory, tmp_path / "split.json")
    return {
        finding.check
        for finding in validate_dataset(directory, None, ValidationSettings(), tmp_path / "r.json").findings
    }


def test_neu_det_is_split_evenly_in_every_class(neu_det):
    assert_shares(neu_det.labelled, within=0.01)
    assert len(neu_det.classes) == 6
    for label in neu_det.classes:
        per_box = [sample for sample in neu_det.labelled for box in sample.boxes if box.label == label]
        assert_shares(per_box, within=0.03)
        assert_shares(set(per_box), within=0.03)


def test_later_copies_of_neu_det_follow_their_originals(neu_det):
    rng = np.random.default_rng(2718)
    before = sorted(neu_det.labelled, key=lambda sample: sample.id)
    originals = [before[position] for position in rng.choice(len(before), 100, replace=False)]
    copies = [
        sample_of(random_copy(Image.fromarray(neu_det.pixels(sample)), rng), f"{number}.jpg", sample.boxes)
        for number, sample in enumerate(originals)
    ]
    after = assign_splits(before + copies).samples
    assert [sample.split for sample in after[:-100]] == [sample.split for sample in before]
    assert sum(sample.withheld for sample in after) <= 2
    followed = [
        (a.group, a.split) == (b.group, b.split) for a, b in zip(originals, after[-100:], strict=True)
    ]
    assert sum(followed) >= 98


def test_neu_det_passes_validation(neu_det, tmp_path):
    assert checks_raised(neu_det.directory, tmp_path) == {"min_good_share"}


def test_no_spot_of_bsdata_is_in_two_splits(bsdata, tmp_path):
    splits_of_spot = defaultdict(set)
    for sample in bsdata.labelled:
        name = sample.source_name.rpartition("/")[2]
        if name.startswith("01_"):
            splits_of_spot[tuple(name.split("_")[2:4])].add(sample.split)
    assert [len(splits) for splits in splits_of_spot.values()] == [1] * 15
    assert_shares(bsdata.labelled, within=0.05)
    assert_shares([sample for sample in bsdata.labelled for _ in sample.boxes], within=0.05)
    assert "max_look_alike_share" not in checks_raised(bsdata.directory, tmp_path)


def test_bsdata_without_named_parts_keeps_each_spot_in_one_split(bsdata, tmp_path):
    unassigned = [s.model_copy(update={"part": None, "group": "", "split": None}) for s in bsdata.labelled]
    with begin_change(tmp_path / "data") as change:
        samples = change.commit(unassigned, "Import", classes=bsdata.classes, window=None)[0].samples
    leaked_count, test_count = count_leaked_test_images(samples, identify_bsdata_spots(samples))
    assert leaked_count <= 0.1 * test_count
    assert_shares(samples, within=0.05)
    assert "max_look_alike_share" not in checks_raised(save_dataset(tmp_path / "copy", samples), tmp_path)


def test_bsdata_with_uninformative_names_stops_the_import(bsdata, tmp_path):
    renamed = [
        sample.model_copy(
            update={"part": None, "group": "", "split": None, "source_name": f"{sample.id}.jpg"}
        )
        for sample in bsdata.labelled
    ]
    with begin_change(tmp_path / "data") as change, pytest.raises(DatasetError, match="Parts seem to repeat"):
        change.commit(renamed, "Import", classes=bsdata.classes, window=None)


def test_overlapping_crops_in_neu_det_share_a_group(neu_det):
    groups = {Path(sample.source_name).stem: sample.group for sample in neu_det.samples}
    pairs = [("crazing", 132, 134), ("inclusion", 151, 162), ("patches", 189, 193), ("scratches", 4, 5)]
    assert all(groups[f"{label}_{first}"] == groups[f"{label}_{second}"] for label, first, second in pairs)
    assert max(Counter(groups.values()).values()) <= 5


def test_magnetic_tile_keeps_each_tile_in_one_split(real_data, tmp_path):
    import_source(str(real_data / "magnetic-tile"), tmp_path / "data", DataSettings())
    samples = open_dataset(tmp_path / "data").labelled
    leaked_count, test_count = count_leaked_test_images(samples, identify_magnetic_tiles(samples))
    assert len(samples) == 1344
    assert leaked_count <= 0.05 * test_count
    assert_shares(samples, within=0.02)
