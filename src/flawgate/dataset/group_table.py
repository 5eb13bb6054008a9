"""Reads `--group-table`: a CSV file with a column of file names and a column of parts or lots."""

import csv
import io
import posixpath
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from flawgate.dataset.sources import IMAGE_SUFFIXES
from flawgate.errors import DatasetError
from flawgate.wording import count, some_of

_DELIMITERS = ",;\t|"
_GROUP_HEADER = re.compile(r"(group|part|lot|batch|serial)[\W_]*(id|name|no|number)?\W*", re.IGNORECASE)
_MISSING_VALUE = re.compile(r"[-\u2013\u2014?]*|#?n/?a|null|none|nan|unknown|#[a-z/0]+[!?]", re.IGNORECASE)
_SCIENTIFIC_NOTATION = re.compile(r"\d([.,]\d+)?E\+\d\d")


class GroupTable(NamedTuple):
    path: Path
    text: str


class _Row(NamedTuple):
    line_number: int
    cells: dict[int, str]
    """The non-empty cells, by column index."""


def read_group_table(path: Path) -> GroupTable:
    try:
        return GroupTable(path, path.read_text("utf-8-sig"))
    except OSError as error:
        raise DatasetError(f"Cannot read --group-table {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise DatasetError(f"--group-table {path} is not UTF-8 text. Save it as CSV UTF-8.") from error


def match_group_table(table: GroupTable, names: Sequence[str]) -> dict[str, str]:
    """Return the group of each of `names` that has a row. Rows for other files are ignored.

    The delimiter and the file name column are those that match the most names, so a header is optional.
    """
    index = _NameIndex(names)
    try:
        rows, name_column = _parse_rows(table.text, index)
        return _collect_groups(rows, name_column, _find_group_column(rows, name_column, index), index)
    except (ValueError, csv.Error) as error:
        raise DatasetError(f"Invalid --group-table {table.path}: {error}") from error


class _NameIndex:
    """Finds images by a path suffix, ignoring case, the kind of slash and, if need be, the extension."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = names
        self._names_by_key: dict[str, set[str]] = defaultdict(set)
        for name in names:
            for key in self._generate_keys(name):
                self._names_by_key[key].add(name)

    def find_matches(self, cell: str) -> tuple[int, set[str]]:
        """Return the length of the longest matching suffix in path segments, and the names that have it."""
        key = next((key for key in self._generate_keys(cell) if key in self._names_by_key), None)
        return (0, set()) if key is None else (key.count("/") + 1, self._names_by_key[key])

    @staticmethod
    def _generate_keys(path: str) -> Iterator[str]:
        segments = re.split(r"[\\/]+", unicodedata.normalize("NFKC", path).casefold())
        for start in range(len(segments)):
            yield (key := "/".join(segments[start:]))
            stem, extension = posixpath.splitext(key)
            if extension in IMAGE_SUFFIXES:
                yield stem


def _parse_rows(text: str, index: _NameIndex) -> tuple[list[_Row], int]:
    """Return the rows and the index of the file name column."""
    candidates = []
    for delimiter in filter(text.__contains__, _DELIMITERS):
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        rows = [_Row(reader.line_num, _clean_cells(cells)) for cells in reader]
        cells = {cell for row in rows if len(row.cells) > 1 for cell in row.cells.items()}
        scores: Counter[int] = Counter()
        for column, value in cells:
            if index.find_matches(value)[1]:
                # A row number also matches `7.jpg`, so a name with an extension scores higher.
                scores[column] += 1 + value.lower().endswith(tuple(IMAGE_SUFFIXES))
        candidates += [(score, -column, rows) for column, score in scores.items()]
    if not candidates:
        raise ValueError(f"no row has both a group and one of the file names {some_of(index.names)}.")
    _, negated_column, rows = max(candidates, key=lambda candidate: candidate[:2])
    return rows, -negated_column


def _clean_cells(cells: Sequence[str]) -> dict[int, str]:
    values = (" ".join(re.sub(r"[\x00\u200b\ufeff]", "", cell).split()) for cell in cells)
    # Spreadsheets write ="007" or '007 to keep a value as text.
    return {column: re.sub(r"^'|^=\"(.*)\"$", r"\1", value) for column, value in enumerate(values) if value}


def _find_group_column(rows: Sequence[_Row], name_column: int, index: _NameIndex) -> int:
    data_rows = [row for row in rows if index.find_matches(row.cells.get(name_column, ""))[1]]
    columns = {column for row in data_rows for column in row.cells} - {name_column}
    headers = {
        column: value
        for row in rows
        if row.line_number < data_rows[0].line_number and name_column in row.cells
        for column, value in row.cells.items()
        if column != name_column and _GROUP_HEADER.fullmatch(value)
    }
    explicit = {column for column, value in headers.items() if value.casefold() == "group"}
    candidates = explicit or headers.keys() or columns
    if len(candidates) > 1:
        raise ValueError(
            f"{count(len(candidates), 'column')} could hold the group. "
            "Give the one to use the header `group`."
        )
    return min(candidates)


def _collect_groups(
    rows: Sequence[_Row], name_column: int, group_column: int, index: _NameIndex
) -> dict[str, str]:
    matches = [(*index.find_matches(row.cells.get(name_column, "")), row) for row in rows]
    assigned: dict[str, tuple[int, str, int]] = {}
    spellings: dict[str, str] = {}
    # The row with the longest path suffix describes an image. Others describe files of the same name.
    for suffix_length, names, (line_number, cells) in sorted(matches, key=lambda match: -match[0]):
        if not names:
            continue
        file_name, group = cells[name_column], cells.get(group_column, "")
        if len(names) > 1:
            if suffix_length <= len(re.findall(r"[\\/]+", file_name)):
                continue  # It is in a directory that is not being imported.
            raise ValueError(
                f"line {line_number}: {file_name!r} matches {some_of(sorted(names))}. Add its directory."
            )
        if _MISSING_VALUE.fullmatch(group):
            raise ValueError(f"line {line_number}: {file_name!r} has no group. Add one, or delete the row.")
        if _SCIENTIFIC_NOTATION.fullmatch(group):
            raise ValueError(
                f"line {line_number}: a spreadsheet rounded the group to {group}. Export the column as text."
            )
        group = spellings.setdefault(unicodedata.normalize("NFKC", group).casefold(), group)
        best_length, best_group, best_line = assigned.setdefault(
            min(names), (suffix_length, group, line_number)
        )
        if best_length == suffix_length and best_group != group:
            raise ValueError(
                f"{min(names)} is in group {best_group!r} on line {best_line}, "
                f"and in {group!r} on line {line_number}. Keep one row."
            )
    if not assigned:
        raise ValueError(f"no row has the directory of any of the files {some_of(index.names)}.")
    return {name: group for name, (_, group, _) in assigned.items()}
