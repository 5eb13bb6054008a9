"""Infers which field of the file names identifies a part, where content shows only that parts repeat.

Under a fixed camera, an image's nearest neighbour is usually the same part, but no threshold separates the
parts. A field that nearest neighbours share far more often than random pairs do is then the part's name.
"""

import posixpath
import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from flawgate.wording import count

_SEPARATOR = re.compile(r"([\W_]+)")
_MIN_MATCHED_IMAGES = 10
_MIN_MATCHED_FRACTION = 0.25
_MIN_KAPPA = 0.5
_MIN_PART_COUNT = 10
"""A field with fewer values is as likely to name a camera, a product or a class."""


class NameField(NamedTuple):
    pattern: str
    """The value of `--group-by` that selects this field."""
    values: dict[int, str]
    """By image index."""

    @property
    def part_count(self) -> int:
        return len(set(self.values.values()))

    def format_option(self) -> str:
        return f"--group-by {shlex.quote(self.pattern)} ({count(self.part_count, 'part')})"


class RepeatedParts(NamedTuple):
    """Images whose names have one layout, and many of which closely match another image."""

    indices: list[int]
    candidates: list[NameField]
    """The fields that matching images share, by descending part count."""

    def select_field(self) -> NameField | None:
        """Return the field that names the parts, or None if no field does or several could."""
        fields = [field for field in self.candidates if field.part_count >= _MIN_PART_COUNT]
        if fields and all(_is_nested(fields[0], field) for field in fields[1:]):
            return fields[0]
        return None


def find_repeated_parts(names: Mapping[int, str], matches: Mapping[int, int]) -> Iterator[RepeatedParts]:
    """Yield a result for each name layout. `names` and the nearest neighbours `matches` are by index."""
    if len(matches) < _MIN_MATCHED_IMAGES:
        return
    layouts: dict[tuple[str, ...], dict[int, list[str]]] = defaultdict(dict)
    for index, name in names.items():
        directory, file_name = posixpath.split(name)
        tokens = _SEPARATOR.split(posixpath.splitext(file_name)[0])
        layouts[tuple(tokens[1::2])][index] = [*tokens[::2], directory]
    for separators, fields in layouts.items():
        pairs = [(index, matches[index]) for index in fields if matches.get(index) in fields]
        if len(pairs) < max(_MIN_MATCHED_IMAGES, len(fields) * _MIN_MATCHED_FRACTION):
            continue
        columns = [dict(zip(fields, column, strict=True)) for column in zip(*fields.values(), strict=True)]
        candidates = [
            NameField(_build_pattern(columns, separators, position), column)
            for position, column in enumerate(columns)
            if _compute_kappa(column, pairs) >= _MIN_KAPPA
        ]
        yield RepeatedParts(list(fields), sorted(candidates, key=lambda field: -field.part_count))


def _compute_kappa(values: Mapping[int, str], pairs: Sequence[tuple[int, int]]) -> float:
    """Return Cohen's kappa: 0 if `pairs` share a value as often as random pairs do, and 1 if all do."""
    sizes = Counter(values.values()).values()
    expected = sum(size * (size - 1) for size in sizes) / (len(values) * (len(values) - 1))
    observed = sum(values[first] == values[second] for first, second in pairs) / len(pairs)
    return (observed - expected) / (1 - expected) if expected < 1 else 0


def _is_nested(inner: NameField, outer: NameField) -> bool:
    """Whether each value of `inner` occurs with one value of `outer`, as serial numbers do with lots."""
    return len({(value, outer.values[index]) for index, value in inner.values.items()}) == inner.part_count


def _build_pattern(columns: Sequence[Mapping[int, str]], separators: Sequence[str], position: int) -> str:
    if position > len(separators):
        return "^(.+)/"
    pattern = "^"
    for index, separator in enumerate((*separators, ".")[: position + 1]):
        token = r"\d+" if all(map(str.isdecimal, columns[index].values())) else r"[^\W_]*"
        pattern += (f"({token})" if index == position else token) + re.escape(separator).replace(r"\-", "-")
    return pattern
