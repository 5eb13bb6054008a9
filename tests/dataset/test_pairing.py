import pytest

from flawgate.errors import FlawgateError
from tests.dataset.exports import (
    FORMATS,
    PIT,
    SCRATCH,
    coco,
    cvat,
    label_studio,
    picture,
    reasons,
    voc_xml,
    write,
    yolo,
)

exports = pytest.mark.parametrize("writer", [coco, cvat, label_studio])


def test_a_files_own_stem_beats_a_stale_filename(importer):
    files = {"a.png": picture(1), "b.png": picture(2), "a.xml": voc_xml([SCRATCH], filename="b.png")}
    importer(files)
    assert importer.boxes == {"a.png": [SCRATCH], "b.png": None}


@pytest.mark.parametrize("stated", ["b.v2", "b.v2.jpg", r"C:\cam\B.V2.PNG", "/mnt/cam/b.v2.png"])
def test_a_label_with_another_stem_is_paired_by_its_filename(importer, stated):
    importer({"cam/b.v2.png": picture(1), "label_1.xml": voc_xml([SCRATCH], filename=stated)})
    assert importer.boxes == {"cam/b.v2.png": [SCRATCH]}


def test_an_orphans_stale_filename_does_not_take_a_labelled_image(importer):
    result = importer({"b.png": picture(1), "a.xml": voc_xml([PIT], filename="b.png"), "b.xml": voc_xml([])})
    assert importer.boxes == {"b.png": []}
    assert "a.xml" in reasons(result.unused)


@pytest.mark.parametrize("writer", FORMATS)
def test_one_name_in_two_directories_is_two_images(importer, writer):
    labels = {"day/1.png": [PIT], "night/1.png": [SCRATCH]}
    importer({"day/1.png": picture(1), "night/1.png": picture(2)} | writer(labels))
    assert importer.boxes == labels


@pytest.mark.parametrize("writer", FORMATS)
def test_a_label_whose_image_is_gone_does_not_take_a_namesake(importer, writer):
    images = {"day/2.png": picture(1), "night/1.png": picture(2)}
    result = importer(images | writer({"day/1.png": [PIT], "day/2.png": [PIT], "night/1.png": []}))
    assert importer.boxes == {"day/2.png": [PIT], "night/1.png": []}
    assert len(result.unused) == 1


@pytest.mark.parametrize(
    ("images", "labels"),
    [
        ("images/{}", "labels/{}"),
        ("{}/JPEGImages", "{}/Annotations"),
        ("{}_Images", "{}_XML"),
        ("{}/a", "{}/b"),
    ],
)
def test_parallel_directories_are_matched(importer, images, labels):
    files = {}
    for seed, (shift, box) in enumerate({"day": PIT, "night": SCRATCH}.items()):
        files |= {
            f"{images.format(shift)}/1.png": picture(seed),
            f"{labels.format(shift)}/1.xml": voc_xml([box]),
        }
    importer(files)
    assert list(importer.boxes.values()) == [[PIT], [SCRATCH]]


def test_one_label_for_two_images_is_ambiguous(importer):
    images = {"a.png": picture(1), "a.jpg": picture(2, "JPEG"), "b.png": picture(3)}
    result = importer(images | yolo({"a.png": [PIT]}), unlabelled_is_good=True)
    assert reasons(result.set_aside) == dict.fromkeys(
        ["a.jpg", "a.png"], "a.txt is ambiguous: it fits a.jpg, a.png"
    )
    assert importer.boxes == {"b.png": []}


def test_one_label_for_two_copies_of_an_image_is_not(importer):
    importer({"x/a.png": picture(1), "y/a.png": picture(1), "a.xml": voc_xml([PIT])})
    assert importer.boxes == {"x/a.png": [PIT]}


@exports
def test_an_export_tells_a_jpg_from_a_png(importer, writer):
    labels = {"a.jpg": [PIT], "a.png": [SCRATCH]}
    importer({"a.jpg": picture(1, "JPEG"), "a.png": picture(2)} | writer(labels))
    assert importer.boxes == labels


@exports
def test_another_machines_paths_are_matched_by_their_ending(importer, writer):
    labels = {r"C:\cam\day\1.png": [PIT], "/srv/cam/night/1.png": [SCRATCH]}
    importer({"day/1.png": picture(1), "night/1.png": picture(2)} | writer(labels))
    assert importer.boxes == {"day/1.png": [PIT], "night/1.png": [SCRATCH]}


@exports
def test_two_entries_for_the_only_image_of_that_name_are_ambiguous(importer, writer):
    labels = writer({"day/1.png": [PIT], "night/1.png": [SCRATCH]})
    result = importer({"1.png": picture(1), "2.png": picture(2)} | labels)
    assert "ambiguous" in reasons(result.set_aside)["1.png"]


@exports
def test_a_stated_path_never_leaves_the_source(importer, writer, tmp_path):
    write(tmp_path, {"outside.png": picture(1), "far.png": picture(2)})
    labels = writer({"../outside.png": [PIT], str(tmp_path / "far.png"): [PIT]})
    with pytest.raises(FlawgateError, match="None of the labels has its image here"):
        importer({"a.png": picture(3)} | labels)


@exports
def test_a_name_with_a_narrow_space_is_found(importer, writer):
    labels = {"10.05\u202fAM.png": [PIT]}
    importer(dict.fromkeys(labels, picture(1)) | writer(labels))
    assert importer.boxes == labels


@pytest.mark.parametrize("writer", FORMATS)
@pytest.mark.parametrize("prefix", ["3fa91c07-", "31459265__"])
def test_upload_prefix_is_ignored(importer, writer, prefix):
    importer({"lid 1.png": picture(1)} | writer({f"labels/{prefix}lid_1.png": [PIT]}))
    assert importer.boxes == {"lid 1.png": [PIT]}


@pytest.mark.parametrize("writer", [yolo, coco])
def test_two_uploads_of_one_name_are_ambiguous(importer, writer):
    labels = writer({"3fa91c07-a.png": [PIT], "b20d5e6a-a.png": []})
    result = importer({"a.png": picture(1), "b.png": picture(2)} | labels)
    assert "ambiguous" in reasons(result.set_aside)["a.png"]


def test_date_is_not_an_upload_prefix(importer):
    importer({"a.png": picture(1), "b.png": picture(2)} | yolo({"20260301-a.png": [], "b.png": [PIT]}))
    assert importer.boxes == {"a.png": None, "b.png": [PIT]}
