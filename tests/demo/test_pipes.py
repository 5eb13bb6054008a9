import hashlib
import os
import subprocess
import sys
from collections import Counter
from itertools import combinations

import numpy as np
import pytest
from lxml import etree
from PIL import Image

from flawgate.boxes import Box, iou
from flawgate.demo.noise import PortableRng
from flawgate.demo.part import draw_part, sample_part
from flawgate.demo.pipes import write_pipe_images

COUNT = 48
# A change to this digest changes the demo's dataset, and so the committed data.dvc.
DIGEST = "be547bba2a3a98f4c6109324e3aab86099083f3ea87bd1de8008ff1693c270b1"


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    path = tmp_path_factory.mktemp("pipes") / "images"
    write_pipe_images(path, COUNT)
    return path


def digest(directory):
    files = sorted(directory.iterdir())
    return hashlib.sha256(b"".join(path.name.encode() + path.read_bytes() for path in files)).hexdigest()


def read_boxes(path):
    corners = ("xmin", "ymin", "xmax", "ymax")
    return [
        Box(entry.findtext("name"), *(int(entry.findtext(f"bndbox/{corner}")) for corner in corners))
        for entry in etree.parse(path).findall("object")
    ]


def test_bytes_are_pinned(directory):
    assert digest(directory) == DIGEST


def test_bytes_are_the_same_without_simd_dispatch(tmp_path):
    features = np.show_config(mode="dicts")["SIMD Extensions"].get("found")
    if not features:
        pytest.skip("numpy already runs its baseline code on this processor")
    script = f"""
import pathlib, sys, numpy
from flawgate.demo.pipes import write_pipe_images
assert not numpy.show_config(mode="dicts")["SIMD Extensions"].get("found")
write_pipe_images(pathlib.Path(sys.argv[1]), {COUNT})
"""
    environment = os.environ | {"NPY_DISABLE_CPU_FEATURES": " ".join(features)}
    subprocess.run([sys.executable, "-c", script, tmp_path], env=environment, check=True)
    assert digest(tmp_path) == DIGEST


def test_another_seed_shares_no_image(directory, tmp_path):
    write_pipe_images(tmp_path, 8, seed=1)
    images = {path.read_bytes() for source in (directory, tmp_path) for path in source.glob("*.bmp")}
    assert len(images) == COUNT + 8


def test_each_image_is_grey_and_named_by_its_annotation(directory):
    for number in range(1, COUNT + 1):
        path = directory / f"generated_{number:04d}.bmp"
        with Image.open(path) as image:
            assert (image.format, image.mode, image.size) == ("BMP", "L", (128, 128))
        assert etree.parse(path.with_suffix(".xml")).findtext("filename") == path.name


def test_classes_are_balanced_and_a_quarter_of_parts_are_good(directory):
    parts = [read_boxes(path) for path in directory.glob("*.xml")]
    labels = Counter(box.label for boxes in parts for box in boxes)
    assert set(labels) == {"crack", "scratch", "flash", "skin"}
    assert max(labels.values()) - min(labels.values()) <= 3
    assert {len(boxes) for boxes in parts} == {0, 1, 2, 3}
    assert parts.count([]) == COUNT // 4


def test_boxes_are_inside_the_image_large_enough_and_apart(directory):
    for boxes in map(read_boxes, directory.glob("*.xml")):
        for box in boxes:
            assert 0 <= min(box.xyxy) < max(box.xyxy) <= 128
            assert min(box.width, box.height) >= 10
        for first, second in combinations(boxes, 2):
            assert iou(np.array(first.xyxy), np.array(second.xyxy)) == 0


def test_saved_boxes_cover_what_differs_from_the_same_part_without_defects(directory):
    for number in range(1, COUNT + 1):
        path = directory / f"generated_{number:04d}.bmp"
        rng = PortableRng(0, number)
        good = draw_part(sample_part(rng), rng)
        with Image.open(path) as image:
            seen = np.asarray(image) / 255
        # Exposure and uneven light scale the brightness, so the allowance grows with it.
        changed = np.abs(seen - good) > 0.07 + 0.3 * good
        for box in read_boxes(path.with_suffix(".xml")):
            window = changed[box.y1 : box.y2, box.x1 : box.x2]
            assert window.sum() >= 10, (path.name, box)
            window[:] = False
        assert changed.sum() < 10, path.name
