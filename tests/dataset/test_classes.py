import pytest
from pydantic import ValidationError

from flawgate.dataset.classes import match_classes
from flawgate.errors import FlawgateError
from flawgate.settings.data import DataSettings
from tests.dataset.exports import FORMATS, PIT, SCRATCH, coco, picture, reasons, voc

every_format = pytest.mark.parametrize("writer", FORMATS)


def one_box_each(writer, *names, first=0):
    labels = {f"{seed}.png": [(name, *SCRATCH[1:])] for seed, name in enumerate(names, first)}
    return {f"{seed}.png": picture(seed) for seed in range(first, first + len(names))} | writer(labels)


@every_format
def test_case_and_outer_spaces_fold(importer, writer):
    assert importer(one_box_each(writer, "Scratch", "scratch ", " scratch")).classes == ("scratch",)
    assert importer(one_box_each(writer, "SCRATCH", first=5)).classes == ("scratch",)
    assert list(importer.boxes.values()) == [[SCRATCH]] * 4


@every_format
def test_a_near_miss_stops_the_import_until_it_has_an_alias(importer, writer):
    source = importer.source(one_box_each(writer, "scrach", "scratch", "scratch"))
    with pytest.raises(FlawgateError, match=r"'scrach' \(1 box\) is close to 'scratch' \(2 boxes\)"):
        importer(source)
    assert not importer.directory.exists()
    assert importer(source, {"aliases": {"Scrach": "scratch"}}).classes == ("scratch",)


@pytest.mark.parametrize(
    ("known", "new"),
    [
        ("scratch", "scrtach"),
        ("scratches", "scratch"),
        ("rolled-in_scale", "rolled in scale"),
        ("dent", "bent"),
    ],
)
def test_a_near_miss_of_a_known_class_is_refused_unless_declared(known, new):
    with pytest.raises(FlawgateError, match=f"Did you mean '{known}'"):
        match_classes({new: 9}, [known], [], DataSettings())
    assert match_classes({new: 9}, [known], [], DataSettings(distinct_classes=(new,)))[1] == (known, new)


@pytest.mark.parametrize(
    "names",
    [("type_1", "type_2"), ("class1", "class10"), ("grade a", "grade b"), ("划痕", "压痕"), ("1", "2")],
)
def test_a_series_is_not_a_slip(names):
    assert set(match_classes(dict.fromkeys(names, 1), [], [], DataSettings())[1]) == set(names)


@every_format
def test_the_class_list_only_grows_at_its_end(importer, writer):
    first = importer(one_box_each(writer, "scratch", "pit")).classes
    assert importer(one_box_each(writer, "burr", "pit", "scratch", first=5)).classes == (*first, "burr")
    assert [boxes[0][0] for boxes in importer.boxes.values()] == ["scratch", "pit", "burr", "pit", "scratch"]


def test_terminal_escapes_never_come_out_raw(importer):
    images = {"a.png": picture(1), "b\x1b[2J.png": picture(2), "c\x1b.pdf": b""}
    result = importer(images | coco({"a.png": [("pit\x1b[2J", *PIT[1:])]}))
    assert "control character" in reasons(result.set_aside)["a.png"]
    assert "\x1b" not in result.summary() + "".join(importer.boxes) + "".join(importer.dataset.notes)


def test_an_alias_says_what_still_has_the_old_name(importer):
    importer(one_box_each(voc, "gouge"))
    result = importer(one_box_each(voc, "gouge", first=5), {"aliases": {"gouge": "scratch"}})
    assert "'gouge' is an alias, but 1 box imported earlier" in result.summary()


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"aliases": {"a": "b", "b": "c"}}, "itself an alias"), ({"window": (9, 3)}, "below the second")],
)
def test_contradictory_settings_are_refused(settings, message):
    with pytest.raises(ValidationError, match=message):
        DataSettings(**settings)
