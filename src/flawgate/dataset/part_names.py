"""Assigns images to the parts or lots that the user names with `--group-by` or `--group-table`."""

import posixpath
import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from flawgate.dataset.group_table import match_group_table, read_group_table
from flawgate.dataset.sample import Sample
from flawgate.errors import DatasetError, SettingsError
from flawgate.wording import count, some_of


class PartNamer:
    """Sets `Sample.part`. Where both options name an image's part, `group_table` takes precedence."""

    def __init__(self, group_by: str | None, group_table: Path | None = None) -> None:
        self._matchers = {}
        if group_by is not None:
            self._matchers["--group-by"] = partial(_match_pattern, _compile_pattern(group_by))
        if group_table is not None:
            self._matchers["--group-table"] = partial(match_group_table, read_group_table(group_table))

    def assign_parts(self, samples: list[Sample], notes: list[str]) -> list[Sample]:
        """Return `samples` with their parts, and append the match counts to `notes`."""
        if not self._matchers:
            return samples
        names = sorted({sample.source_name for sample in samples})
        parts: dict[str, str] = {}
        for option, match_names in self._matchers.items():
            matches = match_names(names)
            notes.append(f"{option} found {count(len(set(matches.values())), 'part')}.")
            parts |= matches
        if unmatched := [name for name in names if name not in parts]:
            options = " and ".join(self._matchers)
            notes.append(f"{options} did not match {count(len(unmatched), 'name')}: {some_of(unmatched)}.")
        return [sample.model_copy(update={"part": parts.get(sample.source_name)}) for sample in samples]


def extract_part(pattern: re.Pattern[str], name: str) -> str | None:
    """Return the capture groups, else the whole match, in the file name or else in the path."""
    match = pattern.search(posixpath.basename(name)) or pattern.search(name)
    return (match and "/".join(filter(None, match.groups() or [match[0]]))) or None


def _compile_pattern(group_by: str) -> re.Pattern[str]:
    try:
        return re.compile(group_by)
    except re.error as error:
        raise SettingsError(f"--group-by {group_by!r} is not a regular expression: {error}.") from error


def _match_pattern(pattern: re.Pattern[str], names: Sequence[str]) -> dict[str, str]:
    parts = {name: part for name in names if (part := extract_part(pattern, name))}
    if not parts:
        raise DatasetError(f"--group-by {pattern.pattern!r} matches none of the names: {some_of(names)}.")
    return parts
