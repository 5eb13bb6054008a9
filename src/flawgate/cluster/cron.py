"""Converts a standard cron expression to Kubeflow's, which begins with seconds and has no 7 for Sunday."""

import re
from typing import NamedTuple

from flawgate.errors import SettingsError


class _Field(NamedTuple):
    name: str
    minimum: int
    maximum: int
    aliases: tuple[str, ...] = ()


_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_FIELDS = (
    _Field("minute", 0, 59),
    _Field("hour", 0, 23),
    _Field("day of the month", 1, 31),
    _Field("month", 1, 12, _MONTHS),
    _Field("day of the week", 0, 7, ("sun", "mon", "tue", "wed", "thu", "fri", "sat")),
)
_MACROS = {"@hourly": "0 * * * *", "@daily": "0 0 * * *", "@weekly": "0 0 * * 0", "@monthly": "0 0 1 * *"}
_MAX_MONTH_LENGTHS = (31, 29, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31)
_VALUE = "[0-9]{1,2}|[a-z]{3}"
_TERM = re.compile(
    rf"(?:\*|(?P<first>{_VALUE})-(?P<last>{_VALUE}))(?:/(?P<step>[1-9][0-9]?))?|(?P<single>{_VALUE})"
)


def convert_cron(expression: str) -> str:
    texts = _MACROS.get(expression.strip(), expression).lower().split()
    if len(texts) != len(_FIELDS):
        raise SettingsError(
            f"{expression!r} is not a cron expression. Give five fields in quotes: minute, hour, "
            "day of the month, month and day of the week. '0 2 * * 1' is Mondays at 02:00."
        )
    _, _, days, months, weekdays = (
        _parse_field(text, field) for text, field in zip(texts, _FIELDS, strict=True)
    )
    # A wildcard is preserved: it determines whether both day fields must match, or either.
    if not texts[4].startswith("*"):
        texts[4] = ",".join(map(str, sorted({day % 7 for day in weekdays})))
    elif "," in texts[4]:
        raise SettingsError(f"The day of the week {texts[4]!r} mixes * with a list. List every day.")
    elif min(days) > max(_MAX_MONTH_LENGTHS[month - 1] for month in months):
        raise SettingsError(f"{expression!r} matches no date: its months have no such day.")
    return " ".join(["0", *texts])


def _parse_field(text: str, field: _Field) -> set[int]:
    values: set[int] = set()
    for term in text.split(","):
        term_values = _parse_term(term, field)
        if not term_values or term_values[0] < field.minimum or term_values.stop > field.maximum + 1:
            raise SettingsError(
                f"{term!r} is not a valid {field.name}. Give *, a number from {field.minimum} to "
                f"{field.maximum}, a range such as 1-5, a step such as */2, or a list of those."
            )
        values.update(term_values)
    return values


def _parse_term(term: str, field: _Field) -> range | None:
    if not (match := _TERM.fullmatch(term)):
        return None
    numbers = {alias: number for number, alias in enumerate(field.aliases, start=field.minimum)}
    bounds = (
        match["single"] or match["first"] or str(field.minimum),
        match["single"] or match["last"] or str(field.maximum),
    )
    first, last = (int(bound) if bound.isdigit() else numbers.get(bound, -1) for bound in bounds)
    if field.maximum == 7 and first > last == 0:  # as in sat-sun
        last = 7
    return range(first, last + 1, int(match["step"] or 1))
