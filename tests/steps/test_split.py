import pytest

from flawgate.artifacts.splits import SplitLists
from flawgate.dataset.splitting import assign_splits
from flawgate.errors import FlawgateError
from flawgate.steps.split import split_dataset
from tests.dataset.frames import boxes_of, sample_of, save_dataset, surface

PIT = boxes_of("pit")


def images(seeds, boxes=PIT, **fields):
    return [sample_of(surface(seed), f"{seed}.png", boxes, **fields) for seed in seeds]


def split_of(samples, directory):
    return split_dataset(save_dataset(directory / "data", samples), directory / "split.json")


def test_the_lists_hold_the_labelled_images_that_are_in_use(tmp_path):
    used = assign_splits(images(range(20))).samples
    unused = [
        *images([20], None, group="bare"),
        *images([21], group="gone", split="test", removed=True),
        *images([22], group=next(s.group for s in used if s.split == "train"), split="test", withheld=True),
    ]
    lists = split_of([*used, *unused], tmp_path)
    assert lists == SplitLists.load(tmp_path / "split.json")
    assert sorted(lists.train + lists.val + lists.test) == sorted(sample.id for sample in used)
    assert lists.counts["val"].boxes == {"pit": 3}
    assert lists.format_summary() == (
        "Split 20 images: 14 train (70%), 3 val (15%), 3 test (15%).\n"
        "Withheld, as the same part or picture is in an earlier split: 22.png."
    )


def test_notes_explain_uneven_shares_and_name_a_class_without_test_boxes(tmp_path):
    lot = images(range(40), boxes_of("crack"), part="lot")
    assert split_of(assign_splits(lot + images(range(40, 44))).samples, tmp_path).notes == (
        "The split fractions are uneven: the images form 5 groups, each kept whole.",
        "Not measured, because there are no test boxes: crack.",
    )


def test_a_test_split_of_many_shots_of_one_part_says_how_little_it_weighs(tmp_path):
    lots = [sample for lot in range(7) for sample in images(range(8 * lot, 8 * lot + 8), part=str(lot))]
    (note,) = split_of(assign_splits(lots).samples, tmp_path).notes
    assert note.startswith("The 8 test images weigh as about 1 part,")


@pytest.mark.parametrize(
    ("samples", "advice"),
    [
        pytest.param([], "no labelled images. A split needs at least 10", id="empty"),
        pytest.param(images(range(12), None), "no labelled images", id="unlabelled"),
        pytest.param(images(range(6)), "Import at least 4 more labelled images.", id="six images"),
        pytest.param(
            images(range(12), part="lot"), "2 new parts with defects, for val and test", id="one lot"
        ),
        pytest.param(images(range(12), ()), "at least 3 new parts with defects", id="only good parts"),
    ],
)
def test_too_little_data_is_told_how_much_is_needed(samples, advice, tmp_path):
    with pytest.raises(FlawgateError, match=advice):
        split_of(assign_splits(samples).samples, tmp_path)
    assert not (tmp_path / "split.json").exists()


def test_importing_what_was_asked_for_is_enough(tmp_path):
    lot = assign_splits(images(range(12), part="lot")).samples
    lists = split_of(assign_splits([*lot, *images([12, 13])]).samples, tmp_path)
    assert (len(lists.val), len(lists.test)) == (1, 1)


def test_naming_one_part_too_late_is_explained(tmp_path):
    named = [sample.model_copy(update={"part": "lot"}) for sample in assign_splits(images(range(20))).samples]
    with pytest.raises(FlawgateError, match="6 that were tied to another split later are withheld"):
        split_of(assign_splits(named).samples, tmp_path)


@pytest.mark.parametrize("removed", [False, True])
def test_a_group_in_two_splits_is_refused(removed, tmp_path):
    leak = images([30], group="g", split="train", removed=removed) + images([31], group="g", split="test")
    with pytest.raises(FlawgateError, match=r"30.png in train and 31.png in test show the same part"):
        split_of([*assign_splits(images(range(20))).samples, *leak], tmp_path)


def test_a_labelled_image_without_a_split_is_refused(tmp_path):
    with pytest.raises(FlawgateError, match=r"No split is recorded for 0.png"):
        split_of(images([0]), tmp_path)


@pytest.mark.parametrize(("defective_count", "can_train_detector"), [(0, False), (2, False), (3, True)])
def test_good_parts_suffice_until_three_parts_have_defects(defective_count, can_train_detector, tmp_path):
    samples = images(range(34), ()) + images(range(40, 40 + defective_count))
    lists = split_of(assign_splits(samples).samples, tmp_path)
    assert lists.can_train_detector == can_train_detector
    assert any("an anomaly model and no detector" in note for note in lists.notes) != can_train_detector
