import json
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flawgate.dataset.dumping import dump_dataset
from flawgate.errors import FlawgateError
from tests.dataset.exports import PIT, SCRATCH, Importer, coco, encode, noise, picture, snapshot, write

every_format = pytest.mark.parametrize("format", ["coco", "yolo", "voc"])
NAMES = ["day/1.png", "night/1.png", "day/1.jpg", "A.png", "a.png", "a.png.png", "a b.png", "a_b.png"]
NAMES += ["classes.png", "train.png", "nul.png", "钢 <&>?#%20.png", "b.v2.png", "é" * 120 + ".png"]
CLASSES = ["scratch", "no", "010", 'a: "b" <&> #c', "划痕"]


def assert_round_trip(importer, format):
    dump_dataset(importer.dataset, importer.root / "out", format)
    again = Importer(importer.root / "again")
    result = again(importer.root / "out")
    assert result.set_aside == result.conflicts == ()
    assert all("EXIF" in found.reason for found in result.repaired)
    assert again.dataset.classes == importer.dataset.classes
    assert {s.id: s.boxes for s in again.dataset.samples} == {
        s.id: s.boxes for s in importer.dataset.labelled
    }


@every_format
def test_awkward_names_good_parts_and_exif_images_come_back(importer, format):
    images = {name: picture(seed) for seed, name in enumerate(NAMES)}
    labels = {name: [(CLASSES[i % 5], i + 1 / 3, 0, 96, 30.125), PIT] for i, name in enumerate(NAMES)}
    importer(images | {"good.png": picture(50), "pool.png": picture(51)} | coco(labels | {"good.png": []}))
    importer({"turned.jpg": picture(52, "JPEG", orientation=6)} | coco({"turned.jpg": [SCRATCH]}))
    assert len(importer.dataset.labelled) == len(NAMES) + 2
    assert_round_trip(importer, format)


@settings(max_examples=15)
@given(st.floats(2, 8000), st.floats(0.01, 8000), st.sampled_from(["coco", "yolo", "voc"]))
def test_any_box_on_a_strip_comes_back_exactly(left, width, format):
    with tempfile.TemporaryDirectory() as root:
        importer, size = Importer(Path(root)), (16384, 3)
        labels = coco({"a.bmp": [("pit", left, 0.1, left + width, 2.9)]}, size)
        importer({"a.bmp": encode(noise(1, size), "BMP")} | labels)
        assert_round_trip(importer, format)


def test_coco_entries_carry_their_source_name_and_split(importer):
    importer({"day/a.png": picture(1)} | coco({"day/a.png": [PIT]}))
    out = importer.root / "out"
    out.mkdir()
    assert "mask or polygon was kept only as the box" in dump_dataset(importer.dataset, out, "coco").summary()
    (image,) = json.loads((out / "annotations.json").read_text())["images"]
    assert (image["source_name"], image["split"]) == ("day/a.png", importer.dataset.samples[0].split)
    assert (out / "images" / image["file_name"]).read_bytes() == picture(1)


@pytest.mark.parametrize(
    ("out", "message"), [("mine", "already exists"), ("data/out", "dataset's own folder")]
)
def test_a_dump_overwrites_nothing(importer, out, message):
    importer({"a.png": picture(1)} | coco({"a.png": [PIT]}))
    write(importer.root, {"mine/annotations.json": "mine"})
    before = snapshot(importer.root)
    with pytest.raises(FlawgateError, match=message):
        dump_dataset(importer.dataset, importer.root / out, "coco")
    assert snapshot(importer.root) == before
