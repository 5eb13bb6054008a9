"""Grouping and its checks, through `Change.commit`."""

import pytest

from flawgate.dataset import grouping
from flawgate.dataset.changes import begin_change, regroup_dataset
from flawgate.dataset.sample import SPLITS
from flawgate.dataset.validation.tables import tabulate
from flawgate.dataset.versions import open_dataset
from flawgate.errors import DatasetError
from tests.dataset.frames import (
    boxes_of,
    render_fixed_camera_shot,
    render_shot,
    sample_of,
    save_leaking_dataset,
    surface,
)

PIT = boxes_of("pit")


@pytest.fixture
def directory(tmp_path):
    return tmp_path / "data"


def commit_samples(directory, samples, **options):
    with begin_change(directory) as change:
        return change.commit(samples, "Import", classes=("pit", "dent"), window=None, **options)


def make_samples(seeds, boxes=PIT, **fields):
    return [sample_of(surface(seed, (32, 32)), f"{seed}.png", boxes, **fields) for seed in seeds]


def make_fixed_camera_samples(format_name, boxes=PIT):
    return [
        sample_of(render_fixed_camera_shot(part, shot), format_name(part, shot), boxes)
        for part in range(15)
        for shot in range(8)
    ]


def set_parts(samples, get_part):
    return [sample.model_copy(update={"part": get_part(sample)}) for sample in samples]


def test_parts_that_content_cannot_separate_are_grouped_by_name(directory):
    samples = make_fixed_camera_samples(lambda part, shot: f"{shot}_{part}.png")
    _, notes = commit_samples(directory, samples[::2])
    assert notes[-1].endswith(r"as with --group-by '^\d+_(\d+)\.' (15 parts).")
    dataset, _ = commit_samples(directory, samples[1::2])
    parts = {(sample.source_name.split("_")[1], sample.group, sample.split) for sample in dataset.samples}
    assert len(parts) == len({group for _, group, _ in parts}) == 15
    assert tabulate(dataset, None)["look_alikes"][0].files == ()


@pytest.mark.parametrize(
    ("format_name", "expected_option"),
    [
        (lambda part, shot: f"{part * 8 + shot}.png", "--group-by REGEX"),
        (lambda part, shot: f"{part // 2}_{part * 8 + shot}.png", r"--group-by '^(\d+)_' (8 parts)"),
    ],
)
def test_ambiguous_parts_stop_the_import_until_they_are_named(directory, format_name, expected_option):
    samples = make_fixed_camera_samples(format_name)
    with pytest.raises(DatasetError, match="Parts seem to repeat") as raised:
        commit_samples(directory, samples)
    assert expected_option in str(raised.value)
    assert open_dataset(directory).version == 0
    assert commit_samples(directory, set_parts(samples, lambda sample: sample.source_name))[0].version == 1


def test_ambiguous_parts_do_not_stop_an_unlabelled_import(directory):
    samples = make_fixed_camera_samples(lambda part, shot: f"{part * 8 + shot}.png", boxes=None)
    assert commit_samples(directory, samples)[0].version == 1


def test_few_ambiguous_images_are_grouped_with_their_closest_matches(directory, monkeypatch):
    monkeypatch.setattr(grouping, "_MIN_AMBIGUOUS_IMAGES", 200)
    samples = make_fixed_camera_samples(lambda part, shot: f"{part * 8 + shot}.png")
    dataset, notes = commit_samples(directory, samples)
    assert notes[-1].endswith("with the most similar image.")
    assert len({sample.group for sample in dataset.samples}) <= len(samples) * 2 / 3


@pytest.mark.parametrize(
    ("samples", "problem"),
    [
        (make_samples(range(60), part="a"), "val and test would have no defects"),
        (
            make_samples(range(50), boxes_of("dent"), part="a")
            + make_samples(range(50, 350), part="b")
            + make_samples(range(350, 400), part="c"),
            "train would have no dent",
        ),
    ],
)
def test_first_import_with_unusable_splits_is_rejected(directory, samples, problem):
    with pytest.raises(DatasetError, match=problem):
        commit_samples(directory, samples)
    assert open_dataset(directory).version == 0


@pytest.mark.parametrize("boxes_and_count", [(PIT, 2), (PIT, 40), (None, 200), ((), 200)])
def test_small_unlabelled_or_defect_free_first_import_is_accepted(directory, boxes_and_count):
    boxes, image_count = boxes_and_count
    dataset, _ = commit_samples(directory, make_samples(range(image_count), boxes, part="a"))
    assert len(dataset.samples) == image_count


@pytest.mark.parametrize(("image_count", "unnamed_count"), [(20, 0), (300, 30)])
def test_parts_that_withhold_most_scored_images_are_rejected(directory, image_count, unnamed_count):
    dataset, _ = commit_samples(directory, make_samples(range(image_count)))
    with pytest.raises(DatasetError, match="val and test images would be withheld"):
        commit_samples(directory, set_parts(dataset.samples[unnamed_count:], lambda _: "a"))
    assert open_dataset(directory).entries == dataset.entries


def test_removing_every_test_image_is_accepted(directory):
    dataset, _ = commit_samples(directory, make_samples(range(20)))
    removed = [sample.model_copy(update={"removed": True}) for sample in dataset.in_split("test")]
    assert commit_samples(directory, removed)[0].in_split("test") == []


def test_regrouping_withholds_stored_leaks_and_moves_no_image(directory):
    before = open_dataset(save_leaking_dataset(directory))
    assert tabulate(before, None)["look_alikes"][0].values == {"share": 1}
    notes = regroup_dataset(directory)
    after = open_dataset(directory)
    assert [(s.split, s.withheld) for s in after.samples] == [
        (s.split, s.split != "train") for s in before.samples
    ]
    assert notes[-2] == "In total, withheld 60 images in 30 groups."
    assert "training cannot run" in notes[-1]
    assert (regroup_dataset(directory), open_dataset(directory).version) == ((), 2)


def test_stored_leaks_do_not_block_an_import(directory):
    dataset, _ = commit_samples(save_leaking_dataset(directory), make_samples(range(10)))
    assert sum(sample.withheld for sample in dataset.samples) == 60
    assert [len(dataset.in_split(split)) for split in SPLITS] == [60, 5, 5]


def test_pulled_shots_of_one_part_share_a_split_however_they_were_picked(directory):
    commit_samples(directory, make_samples(range(40)))
    for shots, splits in (((0, 1), ("val", "test")), ((2, 3), ("train",))):
        frames = [sample_of(render_shot(p, s), f"captured/{p}-{s}", PIT) for p in range(8) for s in shots]
        dataset, _ = commit_samples(directory, frames, open_splits={frame.id: splits for frame in frames})
    captured = [sample for sample in dataset.samples if sample.source_name.startswith("captured/")]
    assert len({(sample.source_name[:-2], sample.split, sample.withheld) for sample in captured}) == 8
