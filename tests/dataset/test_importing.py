import signal
import subprocess
import sys

import pytest

from flawgate.dataset import changes
from flawgate.errors import FlawgateError
from tests.dataset.exports import FORMATS, PIT, SCRATCH, coco, picture, reasons, snapshot, voc

FIRST = {"a.png": picture(1)} | voc({"a.png": [SCRATCH]})
MORE = {f"{seed}.png": picture(seed) for seed in range(2, 6)}


def test_every_image_format_is_stored_as_it_came(importer):
    kinds = {"a.JPG": "JPEG", "b.bmp": "BMP", "c.TIFF": "TIFF", "d.webp": "WEBP", "e.jpg": "PNG"}
    files = {name: picture(seed, kind) for seed, (name, kind) in enumerate(kinds.items())}
    source = importer.source(files)
    assert importer(source).unlabelled == 5
    dataset = importer.dataset
    assert {sample.source_name: dataset.image_bytes(sample) for sample in dataset.samples} == files
    assert [sample.suffix for sample in dataset.samples] == [".jpg", ".bmp", ".tif", ".webp", ".png"]
    assert {str(path): content for path, content in snapshot(source).items()} == files
    assert {path.stat().st_nlink for path in source.iterdir()} == {1}


def test_truncated_and_empty_images_are_set_aside(importer):
    result = importer(
        FIRST | {"cut.jpg": picture(2, "JPEG")[:900], "empty.png": b""}, unlabelled_is_good=True
    )
    assert "truncated" in reasons(result.set_aside)["cut.jpg"]
    assert importer.boxes.keys() == {"a.png"}
    assert "Set aside: empty.png: the file is empty" in importer.dataset.notes


def test_a_source_with_nothing_usable_says_why(importer):
    with pytest.raises(FlawgateError, match=r"(?s)can be imported.*empty\.png: the file is empty"):
        importer({"empty.png": b""})


@pytest.mark.parametrize("writer", FORMATS)
def test_importing_again_changes_nothing(importer, writer):
    source = importer.source(MORE | writer({"2.png": [SCRATCH, PIT], "3.png": []}))
    importer(source)
    before = snapshot(importer.directory)
    result = importer(source)
    assert (result.changed, result.version, result.unchanged) == (False, 1, 4)
    assert snapshot(importer.directory) == before


@pytest.mark.parametrize("writer", FORMATS)
def test_the_same_image_twice_is_one_sample_and_a_conflict_is_said(importer, writer):
    images = dict.fromkeys(["a.png", "b.png", "c.png", "d.png"], picture(1))
    result = importer(images | writer({"a.png": [], "b.png": [PIT], "c.png": [PIT]}), unlabelled_is_good=True)
    assert importer.boxes == {"b.png": [PIT]}
    assert reasons(result.conflicts).keys() == {"a.png"}


def test_two_formats_of_the_same_labels_do_not_conflict(importer):
    result = importer(FIRST | coco({"a.png": [("scratch", 12.2, 8, 36, 24)]}))
    assert (result.formats, result.conflicts, result.added) == (("COCO", "Pascal VOC"), (), 1)


def test_later_labels_replace_earlier_ones_and_keep_the_split(importer):
    importer(FIRST)
    split = importer.dataset.samples[0].split
    result = importer({"renamed.png": picture(1)} | voc({"renamed.png": [PIT]}))
    assert (result.added, result.relabelled) == (0, 1)
    assert importer.boxes == {"a.png": [PIT]}
    assert importer.dataset.samples[0].split == split is not None


@pytest.mark.parametrize("unlabelled_is_good", [False, True])
def test_a_missing_label_never_erases_one(importer, unlabelled_is_good):
    importer(FIRST)
    assert not importer({"a.png": picture(1)}, unlabelled_is_good=unlabelled_is_good).changed


def test_a_copy_of_an_image_that_was_set_aside_is_not_a_good_part(importer):
    flat = voc({"a.png": [("pit", 5, 5, 5, 9)]})
    importer(
        {"a.png": picture(1), "copy.png": picture(1), "b.png": picture(2)} | flat, unlabelled_is_good=True
    )
    assert importer.boxes == {"b.png": []}


@pytest.mark.parametrize(
    ("pattern", "parts"),
    [(r"^lot(\d)_(\w)", ["1/x", "1/y", None]), (r"lot\d", ["lot1", "lot1", None]), (r"^(\w+)/", ["day"] * 3)],
)
def test_group_by_names_the_parts_of_known_images_too(importer, pattern, parts):
    source = importer.source({f"day/{n}.png": picture(i) for i, n in enumerate(["lot1_x", "lot1_y", "z"])})
    importer(source)
    result = importer(source, group_by=pattern)
    assert [sample.part for sample in importer.dataset.samples] == parts
    assert ("did not match 1 name: day/z.png" in result.summary()) == (None in parts)
    assert not importer(source).changed


@pytest.mark.parametrize(("pattern", "message"), [("(", "not a regular expression"), ("lot", "matches none")])
def test_a_wrong_group_by_stops_the_import(importer, pattern, message):
    with pytest.raises(FlawgateError, match=message):
        importer(FIRST, group_by=pattern)


def test_importing_again_restores_a_lost_file(importer):
    importer(FIRST)
    before = snapshot(importer.directory)
    (importer.directory / importer.dataset.samples[0].file).unlink()
    importer(FIRST)
    assert snapshot(importer.directory) == before


def test_an_interrupt_while_images_move_in_takes_them_back(importer, monkeypatch):
    importer(FIRST)
    before, move = snapshot(importer.directory), changes.shutil.move

    def move_one(*paths):
        move(*paths)
        raise KeyboardInterrupt

    monkeypatch.setattr(changes.shutil, "move", move_one)
    with pytest.raises(KeyboardInterrupt):
        importer(MORE)
    assert snapshot(importer.directory) == before


KILLED_AFTER = """
import os, pathlib, signal, sys
from flawgate.dataset import changes, importing
from flawgate.settings.data import DataSettings
step = getattr(changes.Change, sys.argv[1])
setattr(changes.Change, sys.argv[1], lambda *given: (step(*given), os.kill(os.getpid(), signal.SIGKILL)))
importing.import_source(sys.argv[2], pathlib.Path(sys.argv[3]), DataSettings())
"""


@pytest.mark.parametrize(("step", "strays"), [("stage", 0), ("_move_in", 1)])
def test_a_killed_import_makes_no_version_and_the_next_change_clears_up(importer, step, strays):
    importer(FIRST)
    before = snapshot(importer.directory)
    killed = subprocess.run(
        [sys.executable, "-c", KILLED_AFTER, step, importer.source(MORE), importer.directory]
    )
    assert killed.returncode == -signal.SIGKILL
    assert importer.dataset.version == 1
    assert len(snapshot(importer.directory)) == len(before) + strays
    importer(FIRST)
    assert snapshot(importer.directory) == before


def test_neu_det_imports_as_it_is(importer, real_data):
    result = importer(real_data / "neu-det")
    assert (result.defective, len(result.classes), len(result.repaired)) == (1799, 6, 3)
    assert reasons(result.conflicts).keys() == {"IMAGES/patches_105.jpg"}
    assert result.set_aside == result.unused == ()


def test_bsdata_imports_as_it_is(importer, real_data):
    result = importer(real_data / "bsdata", unlabelled_is_good=True)
    assert (result.defective, result.good, result.classes) == (394, 710, ("Pitting",))
    assert sum(len(sample.boxes) for sample in importer.dataset.samples) == 485
