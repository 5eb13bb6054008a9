import pytest

from flawgate.dataset.class_history import find_imported_renames, find_version_by_digest, trace_classes
from flawgate.dataset.classes import add_rename_aliases, match_classes
from flawgate.dataset.history import remove_images
from flawgate.dataset.renaming import rename_class
from flawgate.dataset.reverting import revert_dataset
from flawgate.errors import DatasetError
from flawgate.settings.data import DataSettings
from tests.dataset.exports import PIT, SCRATCH, picture, voc

PORE = ("pore", *PIT[1:])


def import_boxes(importer, boxes, seeds=range(6)):
    images = {f"{seed}.png": picture(seed) for seed in seeds}
    return importer(images | voc(dict.fromkeys(images, boxes)))


@pytest.fixture
def first(importer):
    import_boxes(importer, [PIT, SCRATCH])
    return importer.dataset


def test_a_rename_changes_the_name_and_nothing_else(importer, first):
    remove_images(importer.directory, ["0.png"])
    result = rename_class(importer.directory, " PIT", "pore")
    assert (result.version, result.boxes, result.merged, result.classes) == (3, 5, False, ("pore", "scratch"))
    importer({"0.png": picture(0)})
    assert list(importer.boxes.values()) == [[PORE, SCRATCH]] * 6
    assert [(s.group, s.split) for s in importer.dataset.samples] == [
        (s.group, s.split) for s in first.samples
    ]


def test_a_merge_keeps_the_existing_spelling_and_one_of_two_equal_boxes(importer):
    import_boxes(importer, [PIT, PORE, SCRATCH])
    result = rename_class(importer.directory, "pit", "PORE")
    assert (result.merged, result.new, result.classes) == (True, "pore", ("pore", "scratch"))
    assert list(importer.boxes.values()) == [[PORE, SCRATCH]] * 6


@pytest.mark.parametrize("new_name", ["Pit", 'a" to "b\\', "划痕", "Riß"])
def test_any_valid_name_can_be_given_and_repeated(importer, first, new_name):
    assert rename_class(importer.directory, "pit", new_name).classes == (new_name, "scratch")
    assert not rename_class(importer.directory, "pit", new_name).changed
    rename_class(importer.directory, new_name, "pore")
    assert importer.dataset.renamed_classes[new_name] == "pore"


@pytest.mark.parametrize(
    ("old_name", "new_name", "message"),
    [
        ("pits", "pore", "no class 'pits'. Its classes are: pit, scratch"),
        ("pit", " ", "Invalid new class name"),
        ("pit", "a\x1b[2J", "control character"),
        ("pit", "x" * 101, "limit of 100"),
    ],
)
def test_an_invalid_name_changes_nothing(importer, first, old_name, new_name, message):
    with pytest.raises(DatasetError, match=message):
        rename_class(importer.directory, old_name, new_name)
    assert importer.dataset.version == 1


@pytest.mark.parametrize(
    ("aliases", "written", "expected"),
    [
        pytest.param({}, "Pit", "void", id="the first name of a chain"),
        pytest.param({}, "pore", "void", id="the second name"),
        pytest.param({"hole": "pit"}, "hole", "void", id="an alias of the old name"),
        pytest.param({"void": "pit"}, "void", "void", id="an alias from the new name to the old"),
        pytest.param({"pit": "pit"}, "pit", "pit", id="an alias to itself"),
    ],
)
def test_an_old_name_is_read_as_the_current_one(importer, first, aliases, written, expected):
    rename_class(importer.directory, "pit", "pore")
    rename_class(importer.directory, "pore", "void")
    dataset = importer.dataset
    settings = add_rename_aliases(DataSettings(aliases=aliases), dataset.renamed_classes)
    assert match_classes({written: 1}, dataset.classes, [], settings)[0] == {written: expected}


def test_a_reverted_rename_leaves_no_alias(importer, first):
    rename_class(importer.directory, "pit", "pore")
    revert_dataset(importer.directory, 1)
    assert importer.dataset.renamed_classes == {}


@pytest.mark.parametrize(
    ("boxes", "image_count", "expected"),
    [
        pytest.param([PORE, SCRATCH], 4, "pore", id="most boxes renamed"),
        pytest.param([PORE, SCRATCH], 3, "pit", id="half of them"),
        pytest.param([SCRATCH], 6, "pit", id="deleted"),
        pytest.param([SCRATCH, ("pore", 80, 2, 90, 12)], 6, "pit", id="deleted, and another class elsewhere"),
    ],
)
def test_a_class_follows_the_majority_of_its_boxes(importer, first, boxes, image_count, expected):
    import_boxes(importer, boxes, range(image_count))
    assert trace_classes(first.classes, first, importer.dataset) == {"pit": expected, "scratch": "scratch"}


def test_a_model_from_another_history_follows_explicit_renames(importer, first):
    rename_class(importer.directory, "pit", "pore")
    dataset = importer.dataset
    assert [find_version_by_digest(dataset, version, "other") for version in (1, 9)] == [None, None]
    assert trace_classes(["pit", "rust"], None, dataset) == {"pit": "pore", "rust": "rust"}


@pytest.mark.parametrize(("image_count", "expected"), [(5, {"pit": "pore"}), (4, {})])
def test_correcting_the_few_boxes_of_a_rare_class_is_no_rename(importer, image_count, expected):
    import_boxes(importer, [PIT], range(image_count))
    import_boxes(importer, [PORE], range(2))
    assert find_imported_renames(importer.dataset) == {}
    import_boxes(importer, [PORE], range(image_count))
    assert find_imported_renames(importer.dataset) == expected


def test_an_import_that_uses_the_old_name_does_not_restore_the_class(importer, first):
    rename_class(importer.directory, "pit", "pore")
    assert not import_boxes(importer, [PIT, SCRATCH]).changed
    result = import_boxes(importer, [PIT], [9])
    assert (result.classes, importer.boxes["9.png"]) == (("pore", "scratch"), [PORE])
    assert "Read 'pit' as 'pore' (1 box)." in result.notes
