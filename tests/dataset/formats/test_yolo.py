import pytest

from flawgate.errors import FlawgateError
from tests.dataset.exports import picture, reasons

IMAGES = {"train/images/a.png": picture(1), "train/images/other.png": picture(2)}
ROWS = {"train/labels/a.txt": "1 0.5 0.5 0.25 0.5\n0.0 0.125 0.125 0.375 0.125 0.25 0.375\n"}
BOXES = [("no", 12, 8, 36, 24), ("scratch", 36, 16, 60, 48)]

LISTS = {
    "among the labels": {"train/labels/classes.txt": "no\nscratch\n"},
    "another machine's paths": {"data.yaml": "train: D:\\line3\\images\nnc: 2\nnames: [no, scratch]"},
    "a map": {"config/set.yml": "names:\n  1: scratch\n  0: no\n  2: unused"},
    "darknet": {"obj.names": "no\nscratch"},
}


@pytest.mark.parametrize("class_list", LISTS.values(), ids=LISTS)
def test_boxes_and_polygons_are_named_by_any_kind_of_list(importer, class_list):
    result = importer(IMAGES | ROWS | class_list)
    assert importer.boxes["train/images/a.png"] == BOXES
    assert (result.classes, result.unused) == (("no", "scratch"), ())


def test_each_directory_has_its_own_list(importer):
    files = {}
    for seed, names in enumerate(["pit\nburr", "burr\npit"]):
        files |= {
            f"{seed}/a.png": picture(seed),
            f"{seed}/a.txt": "0 .5 .5 .5 .5",
            f"{seed}/classes.txt": names,
        }
    importer(files)
    assert [boxes[0][0] for boxes in importer.boxes.values()] == ["pit", "burr"]


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        ("2 0.5 0.5 0.1 0.1", "line 3 has class id 2"),
        ("-1 0.5 0.5 0.1 0.1", "line 3 has class id -1"),
        ("0 0.5 0.5 0.1 0.1 0.93", "line 3 has a sixth column"),
        ("0 0.5 0.5 0.1", "line 3 is neither a box"),
        ("0 0,5 0,5 0,1 0,1", "line 3: a value is '0,5'"),
        ("0 40 30 10 10", "far outside"),
    ],
)
def test_a_bad_row_is_named(importer, row, reason):
    result = importer(IMAGES | {"train/labels/a.txt": f"0 .5 .5 .1 .1\n\n{row}", "classes.txt": "pit\nburr"})
    assert reasons(result.set_aside)["train/images/a.png"].startswith("train/labels/a.txt")
    assert reason in reasons(result.set_aside)["train/images/a.png"]


STOPS = {
    "no list": ({}, "no file names their classes"),
    "lists disagree": ({"data.yaml": "names: [a, b]", "train/classes.txt": "b\na"}, "Class 0 is 'a' in data"),
    "wrong count": ({"data.yaml": "nc: 3\nnames: [a, b]"}, "`nc` does not match"),
    "keypoints": ({"data.yaml": "kpt_shape: [2, 3]\nnames: [a, b]"}, "keypoints"),
    "broken": ({"data.yaml": "names: [a, b"}, "not valid YAML"),
    "GBK": ({"classes.txt": "划痕".encode("gbk")}, "classes.txt: it is not UTF-8"),
}


@pytest.mark.parametrize(("files", "message"), STOPS.values(), ids=STOPS)
def test_doubtful_class_names_stop_the_import(importer, files, message):
    with pytest.raises(FlawgateError, match=message):
        importer(IMAGES | ROWS | files)
