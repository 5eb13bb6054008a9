import random
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flawgate.dataset.sample import SPLITS
from flawgate.dataset.splitting import SPLIT_FRACTIONS, assign_splits
from tests.dataset.frames import boxes_of, sample_of, surface

PIT = boxes_of("pit")


def image(seed, boxes=PIT, **fields):
    return sample_of(surface(seed, (32, 32)), f"{seed}.png", boxes, **fields)


def shares(samples):
    splits = Counter(sample.split for sample in samples)
    return {split: splits[split] / splits.total() for split in SPLITS}


@pytest.fixture(scope="module")
def mixed():
    """The rare class only ever appears second in its image."""
    kinds = [
        (),
        (),
        ("pit",),
        ("pit",),
        ("pit", "pit"),
        ("dent",),
        ("dent",),
        ("dent", "pit"),
        ("pit", "crack"),
    ]
    return [image(seed, boxes_of(*kinds[seed % 9])) for seed in range(270)]


def test_nothing_to_assign():
    assert assign_splits([]).samples == ()


@pytest.mark.parametrize("batch", [270, 7, 1])
def test_every_class_and_the_good_parts_are_shared_out_in_batches_of(mixed, batch):
    samples = ()
    for start in range(0, len(mixed), batch):
        before, samples = samples, assign_splits([*samples, *mixed[start : start + batch]]).samples
        assert samples[: len(before)] == before
    assert shares(samples) == pytest.approx(SPLIT_FRACTIONS, abs=0.015)
    assert shares(sample for sample in samples if not sample.boxes) == pytest.approx(
        SPLIT_FRACTIONS, abs=0.03
    )
    for label in ("pit", "dent", "crack"):
        boxes = (sample for sample in samples for box in sample.boxes if box.label == label)
        assert shares(boxes) == pytest.approx(SPLIT_FRACTIONS, abs=0.04)


def test_the_order_of_the_input_makes_no_difference(mixed):
    shuffled = random.Random(0).sample(mixed, len(mixed))
    assert set(assign_splits(shuffled).samples) == set(assign_splits(mixed).samples)


def test_three_defective_parts_reach_all_three_splits():
    defective = [image(seed, boxes_of(label)) for seed, label in enumerate(["pit", "dent", "crack"])]
    samples = assign_splits(defective + [image(seed, ()) for seed in range(3, 30)]).samples
    assert {sample.split for sample in samples[:3]} == set(SPLITS)


def test_an_unlabelled_image_waits_and_then_follows_its_group():
    old, bare = assign_splits([image(0, part="a", group="g", split="test"), image(1, None, part="a")]).samples
    assert (bare.group, bare.split) == ("g", None)
    assert assign_splits([old, bare.model_copy(update={"boxes": ()})]).samples[1].split == "test"


def test_a_copy_of_a_removed_image_takes_its_split():
    removed = image(0, group="g", split="val", removed=True)
    assert (
        assign_splits([removed, sample_of(surface(0, (32, 32)), "again.png", PIT)]).samples[1].split == "val"
    )


@pytest.mark.parametrize(("earlier", "later"), [("train", "val"), ("train", "test"), ("val", "test")])
def test_a_new_image_that_ties_two_splits_withholds_the_later(earlier, later):
    result = assign_splits(
        [
            image(0, group="a", split=earlier, part="lot 1"),
            image(1, group="b", split=later),
            sample_of(surface(1, (32, 32)), "tie.png", PIT, part="lot 1"),
        ]
    )
    assert [(s.split, s.withheld) for s in result.samples] == [
        (earlier, False),
        (later, True),
        (earlier, False),
    ]
    assert result.notes == (
        f"Withheld from {later}: 1.png. The same part or picture is in {earlier}, as 0.png.",
    )
    assert assign_splits(result.samples).notes == ()


def test_a_part_named_later_withholds_the_relatives_of_a_removed_training_image():
    entries = [
        image(0, group="a", split="train", part="p", removed=True),
        image(1, group="b", split="test", part="p"),
    ]
    assert [sample.withheld for sample in assign_splits(entries).samples] == [False, True]


PARTS = st.sampled_from([None, None, "a", "b", "c"])
LABELS = st.sampled_from([None, (), PIT, boxes_of("dent", "pit")])
ADDED = st.lists(st.tuples(st.integers(0, 15), PARTS, LABELS), max_size=3)
EDITED = st.lists(st.tuples(st.integers(0, 99), PARTS, LABELS, st.booleans()), max_size=2)


@given(st.lists(st.tuples(ADDED, EDITED), max_size=4))
def test_no_history_moves_an_image_or_leaks(history):
    samples, pictures = (), []
    for added, edited in history:
        entries = list(samples)
        for position, part, boxes, removed in edited if entries else ():
            old = entries[position % len(entries)]
            changes = {"part": old.part or part, "boxes": boxes, "removed": removed}
            entries[position % len(entries)] = old.model_copy(update=changes)
        for picture, part, boxes in added:
            entries.append(sample_of(surface(picture, (32, 32)), f"{len(entries)}.png", boxes, part=part))
            pictures.append(picture)
        before, samples = samples, assign_splits(entries).samples

        assert all(old.split in (None, new.split) for old, new in zip(before, samples, strict=False))
        assert all(sample.split for sample in samples if sample.boxes is not None)
        placed = [
            (sample, picture) for sample, picture in zip(samples, pictures, strict=True) if sample.split
        ]
        for one, picture in placed:
            relatives = [s for s, other in placed if other == picture or (s.part and s.part == one.part)]
            assert one.withheld or all(SPLITS.index(s.split) >= SPLITS.index(one.split) for s in relatives)
