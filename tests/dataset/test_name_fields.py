import re

import pytest

from flawgate.dataset.name_fields import find_repeated_parts
from flawgate.dataset.part_names import extract_part

PART_COUNT, SHOT_COUNT = 24, 4
IMAGES = [(part, shot) for part in range(PART_COUNT) for shot in range(SHOT_COUNT)]
NEXT_SHOTS = {index: index - shot + (shot + 1) % SHOT_COUNT for index, (_, shot) in enumerate(IMAGES)}


def make_names(format_name):
    return {index: format_name(part, shot) for index, (part, shot) in enumerate(IMAGES)}


@pytest.mark.parametrize(
    ("format_name", "expected_pattern"),
    [
        (lambda part, shot: f"cam_{shot}_{part}.png", r"^[^\W_]*_\d+_(\d+)\."),
        (lambda part, shot: f"day{shot}/SN{part}-{part * 9 + shot}.png", r"^([^\W_]*)-"),
        (lambda part, shot: f"line/{part}/{shot}.png", "^(.+)/"),
        (lambda part, shot: f"{part // 2} ({part}) {shot}.png", r"^\d+\ \((\d+)\)\ "),
    ],
    ids=["last field", "first field", "directory", "serial within a lot"],
)
def test_selected_field_names_the_parts_as_its_pattern_does(format_name, expected_pattern):
    names = make_names(format_name)
    (repeated,) = find_repeated_parts(names, NEXT_SHOTS)
    field = repeated.select_field()
    assert (field.pattern, field.part_count) == (expected_pattern, PART_COUNT)
    assert field.values == {i: extract_part(re.compile(field.pattern), name) for i, name in names.items()}


@pytest.mark.parametrize(
    ("format_name", "expected_part_counts"),
    [
        (lambda part, shot: f"{part * 9 + shot}.png", []),
        (lambda part, shot: f"class{part % 6}_{part * 9 + shot}.png", [6]),
        (lambda part, shot: f"{part // 2}_{part % 11}_{shot}.png", [12, 11]),
    ],
    ids=["no shared field", "too few values", "two independent fields"],
)
def test_no_field_is_selected_without_clear_evidence(format_name, expected_part_counts):
    (repeated,) = find_repeated_parts(make_names(format_name), NEXT_SHOTS)
    assert [field.part_count for field in repeated.candidates] == expected_part_counts
    assert repeated.select_field() is None


def test_few_matches_are_not_evidence_that_parts_repeat():
    names = make_names(lambda part, shot: f"{part}_{shot}.png")
    assert list(find_repeated_parts(names, dict(list(NEXT_SHOTS.items())[:20]))) == []
