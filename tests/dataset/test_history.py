import pytest

from flawgate.dataset.history import compare_versions, list_versions, remove_images
from flawgate.dataset.versions import open_dataset
from flawgate.errors import FlawgateError
from tests.dataset.exports import PIT, SCRATCH, picture, voc

IMAGES = {"day/1.png": picture(1), "night/1.png": picture(2), "night/2.png": picture(3)}


@pytest.fixture
def directory(importer):
    importer(IMAGES | voc({name: [SCRATCH] for name in IMAGES}))
    return importer.directory


def test_versions_are_listed_and_compared(importer, directory):
    importer({"day/1.png": picture(1), "new.png": picture(4)} | voc({"day/1.png": [PIT, SCRATCH]}))
    remove_images(directory, ["2.png"])
    assert [(v.images, v.labelled, v.boxes) for v in list_versions(directory)] == [
        (3, 3, 3),
        (4, 3, 4),
        (3, 2, 3),
    ]
    assert compare_versions(directory, 1, 3).summary().splitlines()[1:] == [
        "  Added (1): new.png",
        "  Removed (1): night/2.png",
        "  Relabelled (1): day/1.png",
        "  Added classes (1): pit",
    ]
    with pytest.raises(FlawgateError, match="no dataset version 4"):
        compare_versions(directory, 1, 4)


def test_a_removed_image_stays_in_earlier_versions_and_returns_to_its_split(importer, directory):
    first = importer.dataset.entries
    remove_images(directory, ["night/1.png", next(iter(first))[:12]])
    assert importer.boxes.keys() == {"night/2.png"}
    earlier = open_dataset(directory, 1)
    assert [earlier.image_bytes(sample) for sample in earlier.samples] == list(IMAGES.values())
    assert importer(IMAGES).added == 2
    assert importer.dataset.entries == first


def test_a_removal_can_be_given_again(importer, directory):
    assert remove_images(directory, ["2.png"]) == remove_images(directory, ["2.png"])
    remove_images(directory, ["day/1.png"])
    assert remove_images(directory, ["1.png"]).removed == ("night/1.png",)
    assert importer.dataset.version == 4


@pytest.mark.parametrize(("name", "message"), [("1.png", r"fits day/1\.png \(id "), ("ay/1.png", "no image")])
def test_an_unclear_name_removes_nothing(importer, directory, name, message):
    with pytest.raises(FlawgateError, match=message):
        remove_images(directory, ["2.png", name])
    assert importer.dataset.version == 1
