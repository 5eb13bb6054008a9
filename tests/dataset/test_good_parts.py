import json
import re

import pytest

from flawgate.errors import DatasetError
from tests.dataset.exports import FORMATS, PIT, SCRATCH, coco, picture, snapshot, voc, voc_xml, yolo
from tests.dataset.mask_files import encode_mask
from tests.support import run

SOURCE = {"a.png": picture(1), "b.png": picture(2)} | voc({"a.png": [SCRATCH]})
STRAY_ANNOTATION = coco({"a.png": [SCRATCH], "b.png": [PIT]})["export.json"]
STRAY_ANNOTATION["images"].pop()

UNREAD_LABELS = {
    "train.csv": "b.png,pit,1,2,3,4",
    "boards/701.txt": "14 10 40 30 2",
    "b.txt": "pit at the left edge",
    "b.json": {"defects": [[1, 2, 3, 4]]},
    "b.npy": b"\x93NUMPY",
    "b_mask.gif": b"GIF89a",
    "labels": "b.png pit",
    "more.tar.gz": b"\x1f\x8b",
    "defective.txt": "b.png",
    "train.txt": "b.png 1,2,3,4,0",
    "ImageSets/Main/pit_train.txt": "a -1\nb 1",
    "b (copy).xml": voc_xml([PIT]),
    "other.json": coco({"c.png": [PIT]})["export.json"],
    "stray.json": STRAY_ANNOTATION,
    "masks/b2.png": encode_mask((255, 1, 1, 9, 9)),
    "labels/b2.png": encode_mask((255, 1, 1, 9, 9)),
    "output/b.png": encode_mask((255, 1, 1, 9, 9)),
    "ground_truth/b.png": picture(3),
    "task-2-annotation-1-by-1-tag-pit-0.png": encode_mask((255, 1, 1, 9, 9)),
}


@pytest.mark.parametrize("name", UNREAD_LABELS)
def test_unread_label_stops_unlabelled_is_good_until_excluded(importer, name):
    source = importer.source(SOURCE | {name: UNREAD_LABELS[name]})
    with pytest.raises(DatasetError, match=f"(?s)taken for good parts.*{re.escape(name)}"):
        importer(source, unlabelled_is_good=True)
    assert not importer.directory.exists()
    importer(source, unlabelled_is_good=True, exclude=[name])
    assert importer.boxes == {"a.png": [SCRATCH], "b.png": []}


def test_documentation_and_split_lists_do_not_stop_unlabelled_is_good(importer):
    others = {"README.txt": "Line 3", "LICENSE": "CC", "paper.pdf": b"%PDF", "ImageSets/Main/val.txt": "a\nb"}
    importer(SOURCE | others | {"train.txt": "data/a.png\n"}, unlabelled_is_good=True)
    assert importer.boxes["b.png"] == []


def test_label_file_in_the_images_directory_stops_unlabelled_is_good(importer):
    images = importer.source({"a.png": picture(1), "b.png": picture(2)} | voc({"b.png": [PIT]}))
    with pytest.raises(DatasetError, match=r"b\.xml: in --images"):
        importer(voc({"a.png": [SCRATCH]}), images=images, unlabelled_is_good=True)


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [("*.bmp", ["a.png", "old/b.png"]), ("old/", ["a.png"]), ("b.png", ["a.png", "old/c.bmp"])],
)
def test_exclude_matches_whole_path_components(importer, pattern, expected):
    importer({"a.png": picture(1), "old/b.png": picture(2), "old/c.bmp": picture(3)}, exclude=[pattern])
    assert list(importer.boxes) == expected


def test_second_match_of_a_label_does_not_become_good(importer):
    files = yolo({"labels/1.png": [PIT]}) | {"images/1.png": picture(1), "image/1.png": picture(2)}
    importer(files, unlabelled_is_good=True)
    assert importer.boxes == {"images/1.png": [PIT], "image/1.png": None}


IMAGES = {f"{seed}.png": picture(seed) for seed in range(8)}


def create_export(writer, reviewed_count):
    return IMAGES | writer(
        {name: [PIT] if index < reviewed_count else [] for index, name in enumerate(IMAGES)}
    )


@pytest.fixture
def populated_importer(importer):
    importer(IMAGES | voc(dict.fromkeys(IMAGES, (SCRATCH,))))
    return importer


@pytest.mark.parametrize("writer", FORMATS)
def test_bulk_change_from_defective_to_good_stops_the_import(populated_importer, writer):
    before = snapshot(populated_importer.directory)
    with pytest.raises(DatasetError, match=r"(?s)4 of the 8 stored defective.*--allow-defective-to-good"):
        populated_importer(create_export(writer, 4))
    assert snapshot(populated_importer.directory) == before


@pytest.mark.parametrize(
    ("reviewed_count", "options", "expected"),
    [(5, {}, []), (4, {"allow_defective_to_good": True}, []), (4, {"empty_is_unlabelled": True}, [SCRATCH])],
)
def test_few_corrections_or_an_option_let_the_import_through(
    populated_importer, reviewed_count, options, expected
):
    result = populated_importer(create_export(coco, reviewed_count), **options)
    assert list(populated_importer.boxes.values()) == [[PIT]] * reviewed_count + [expected] * (
        8 - reviewed_count
    )
    assert (f"Changed {8 - reviewed_count} images from defective to good" in result.summary()) == (
        not expected
    )


@pytest.mark.end_to_end
def test_command_passes_its_options_to_the_import(importer, tmp_path):
    workspace = tmp_path / "workspace"
    run("flawgate", "init", workspace)
    source = importer.source(create_export(coco, 4) | {"lots.csv": "file,part\n0.png,A\n1.png,A\n"})
    options = ["--exclude", "*.csv", "--empty-is-unlabelled", "--group-table", str(source / "lots.csv")]
    result = json.loads(run("flawgate", "import", source, *options, "--json", cwd=workspace).stdout)
    assert (result["defective"], result["unlabelled"], result["unused"]) == (4, 4, [])
    assert "--group-table found 1 part." in result["notes"]
