import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flawgate.dataset.changes import begin_change
from flawgate.dataset.history import remove_images
from flawgate.dataset.renaming import rename_class
from flawgate.dataset.reverting import revert_dataset
from flawgate.dataset.splitting import assign_splits
from flawgate.dataset.versions import DatasetVersion, open_dataset, version_file
from flawgate.errors import DatasetError
from flawgate.steps.split import split_dataset
from tests.dataset.exports import PIT, SCRATCH, Importer, encode, noise, picture, snapshot, voc


def build_source(seeds, box=SCRATCH):
    images = {f"part_{seed}.png": picture(seed) for seed in seeds}
    return images | voc({name: [box] for name in images})


def write_single_group_version(data_directory):
    """Store what `--group-by '^([a-z]+)_'` stored in release 0.1.0: one part, with val and test withheld."""
    dataset = open_dataset(data_directory)
    fields = {"part": "part", "group": min(sample.group for sample in dataset.samples)}
    samples = [s.model_copy(update=fields | {"withheld": s.split != "train"}) for s in dataset.samples]
    version = DatasetVersion(description="Import", classes=dataset.classes, samples=tuple(samples))
    version.save(version_file(data_directory, dataset.version + 1))


@pytest.fixture
def first(importer):
    importer(build_source(range(20)))
    return importer.dataset


def test_a_wrong_import_is_undone_and_leaves_no_label_behind(importer, first):
    importer(build_source(range(15, 25), PIT))
    second = importer.dataset
    result = revert_dataset(importer.directory, 1)
    assert (result.version, len(result.difference.removed), len(result.difference.relabelled)) == (3, 5, 5)
    assert (importer.dataset.samples, importer.dataset.digest) == (first.samples, first.digest)

    importer({"part_24.png": picture(24)})
    assert (importer.boxes["part_24.png"], importer.dataset.classes) == (None, ("scratch",))
    revert_dataset(importer.directory, 2)
    assert (importer.dataset.entries, importer.dataset.digest) == (second.entries, second.digest)


def test_a_wrong_grouping_is_undone_with_a_warning_about_leaks(importer, first, tmp_path):
    write_single_group_version(importer.directory)
    result = revert_dataset(importer.directory, 1)
    assert importer.dataset.entries == first.entries
    assert len(result.difference.no_longer_withheld) == 6
    assert "stops withholding 6 images" in result.notes[0]
    assert "`flawgate data revert 2`" in result.notes[0]
    importer(build_source(range(20, 40)))
    assert len(split_dataset(importer.directory, tmp_path / "split.json").test) == 6
    assert len(revert_dataset(importer.directory, 2).difference.withheld) == 6


def test_a_dataset_from_release_0_1_0_is_reverted(tmp_path):
    shutil.unpack_archive(Path(__file__).parents[1] / "stored/format-1.zip", tmp_path)
    data_directory = tmp_path / "data"
    # Every change applies this release's grouping, so a revert is expected to give that of version 2.
    expected = assign_splits(list(open_dataset(data_directory).entries.values())).samples
    write_single_group_version(data_directory)
    assert not open_dataset(data_directory).in_split("test")
    revert_dataset(data_directory, 2)
    assert tuple(open_dataset(data_directory).entries.values()) == expected
    assert open_dataset(data_directory).in_split("test")


def test_a_test_image_stays_withheld_if_a_reverted_import_put_its_duplicate_in_train(importer, first):
    train_sample, test_sample = first.in_split("train")[0], first.in_split("test")[0]
    duplicate = encode(first.pixels(test_sample), "BMP")
    importer({"duplicate.bmp": duplicate})
    with begin_change(importer.directory) as change:
        stored = next(s for s in change.before.samples if s.source_name == "duplicate.bmp")
        trained_on = stored.model_copy(update={"boxes": train_sample.boxes, "split": "train"})
        change.commit([trained_on], "Import", classes=first.classes, window=None)
    result = revert_dataset(importer.directory, 1)
    assert importer.dataset.entries[test_sample.id].withheld
    assert result.notes[0].startswith(f"Withheld from test: {test_sample.source_name}")


def test_a_label_that_was_drawn_from_a_models_boxes_stays_withheld_and_is_not_pulled_again(importer, first):
    importer({"unlabelled.png": picture(99)})
    with begin_change(importer.directory) as change:
        [stored] = (sample for sample in change.before.samples if sample.boxes is None)
        pulled = stored.model_copy(update={"boxes": (), "withheld": True, "pulled": "digest"})
        change.commit([pulled], "Pull", classes=first.classes, window=None)
    revert_dataset(importer.directory, 2)
    restored = importer.dataset.entries[stored.id]
    assert (restored.boxes, restored.withheld, restored.pulled) == (None, True, "digest")


def test_reverting_the_first_import_empties_the_dataset_and_says_how_to_split_anew(importer, first):
    result = revert_dataset(importer.directory, 0)
    assert (importer.dataset.samples, importer.dataset.classes) == ([], ())
    assert "(14 train, 3 val, 3 test)" in result.notes[0]
    assert "`flawgate init NEW_DIRECTORY`" in result.notes[0]
    importer(build_source(range(20), PIT))
    assert importer.dataset.classes == ("pit",)
    assert importer.dataset.in_split("test") == [
        sample.model_copy(update={"boxes": importer.dataset.labelled[0].boxes})
        for sample in first.in_split("test")
    ]


def test_the_intensity_window_is_restored(importer, first):
    images = {f"{seed}.png": encode(noise(seed)[..., 0].astype(np.uint16) * 16) for seed in (50, 51)}
    importer({"50.png": images["50.png"]}, {"window": (0, 4095)})
    second = importer.dataset
    importer(images, {"window": (0, 8000)})
    revert_dataset(importer.directory, 2)
    assert (importer.dataset.window, importer.dataset.samples) == (second.window, second.samples)
    revert_dataset(importer.directory, 1)
    assert importer.dataset.digest == first.digest
    assert importer(build_source([30])).added == 1


def test_a_repeated_or_impossible_revert_changes_nothing(importer, first):
    importer(build_source([30]))
    revert_dataset(importer.directory, 1)
    files = snapshot(importer.directory)
    assert [revert_dataset(importer.directory, version).changed for version in (1, 3)] == [False, False]
    with pytest.raises(DatasetError, match=r"no dataset version 4\. The newest is 3"):
        revert_dataset(importer.directory, 4)
    assert snapshot(importer.directory) == files


@pytest.mark.end_to_end
@settings(max_examples=15)
@given(
    st.lists(
        st.tuples(st.sampled_from(["import", "remove", "rename", "revert"]), st.integers(0, 9)),
        min_size=3,
        max_size=7,
    )
)
def test_any_history_reverts_to_the_same_labels_and_moves_no_image(tmp_path_factory, operations):
    importer = Importer(tmp_path_factory.mktemp("history"))
    importer(build_source(range(8)))
    splits = {}
    for operation, number in [*operations, ("revert", 1)]:
        before = importer.dataset
        if operation == "import":
            importer(build_source(range(number, number + 4), PIT))
        elif operation == "remove" and before.samples:
            remove_images(importer.directory, [before.samples[number % len(before.samples)].id])
        elif operation == "rename" and before.classes:
            rename_class(importer.directory, before.classes[0], f"type_{number % 2}")
        elif operation == "revert":
            target = open_dataset(importer.directory, number % (before.version + 1))
            revert_dataset(importer.directory, target.version)
            assert importer.dataset.digest == target.digest
            assert importer.dataset.renamed_classes == target.renamed_classes
        for sample in importer.dataset.entries.values():
            assert splits.setdefault(sample.id, sample.split) == sample.split
            assert {box.label for box in sample.boxes or ()} <= set(importer.dataset.classes)
