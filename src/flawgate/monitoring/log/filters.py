"""The filters that every query of the log takes, and their SQL."""

import re
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from typing import Any, Self, TypedDict

from sqlalchemy import ColumnElement, Connection, TableClause, literal_column

from flawgate.errors import SettingsError
from flawgate.monitoring.log.database import build_contains
from flawgate.monitoring.log.schema import DISPOSITIONS, encode_names, inspections

_AGE = re.compile(r"(\d{1,6}(?:\.\d+)?)([smhd])")
_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# Most selective first.
_INDEXED_TAGS = ("serial", "lot", "station")


class FilterArguments(TypedDict, total=False):
    """Text matches exactly. A time is a datetime, ISO 8601 text or an age such as "8h"."""

    serial: str | None
    station: str | None
    lot: str | None
    model: str | int | None
    class_name: str | None
    disposition: str | Sequence[str] | None
    since: datetime | str | None
    """Inclusive. A time without an offset is local."""
    until: datetime | str | None
    """Exclusive."""


@dataclass(frozen=True)
class InspectionFilter:
    exact_values: dict[str, str]
    class_name: str | None
    dispositions: tuple[str, ...]
    since_ms: int | None
    until_ms: int | None

    @classmethod
    def parse(cls, arguments: FilterArguments) -> Self:
        """Raises SettingsError for an unknown filter or an invalid value."""
        values: dict[str, Any] = {name: value for name, value in arguments.items() if value is not None}
        if unknown_names := sorted(set(arguments) - set(FilterArguments.__annotations__)):
            known_names = ", ".join(FilterArguments.__annotations__)
            raise SettingsError(f"Unknown filter {unknown_names[0]!r}. The filters are {known_names}.")
        since_ms, until_ms = (
            parse_time(name, values.pop(name)) if name in values else None for name in ("since", "until")
        )
        if since_ms is not None and until_ms is not None and since_ms > until_ms:
            raise SettingsError("since must not be later than until.")
        dispositions = _parse_dispositions(values.pop("disposition", ()))
        texts = {name: check_text(name, str(value)) for name, value in values.items()}
        class_name = texts.pop("class_name", None)
        return cls(texts, class_name, dispositions, since_ms, until_ms)

    @property
    def needs_rows(self) -> bool:
        """Whether it tests a column that `minute_counts` lacks."""
        return "serial" in self.exact_values or "lot" in self.exact_values

    def replace_time_range(self, since_ms: int | None, until_ms: int | None) -> Self:
        return replace(self, since_ms=since_ms, until_ms=until_ms)

    def build_conditions(self, connection: Connection, table: TableClause) -> list[ColumnElement[bool]]:
        """Return the conditions on `inspections` or `minute_counts`."""
        conditions = build_time_range(table, self.since_ms, self.until_ms)
        indexed_tag = next((tag for tag in _INDEXED_TAGS if tag in self.exact_values), None)
        # Literals, because a planner must prove that they imply the condition of the partial index.
        flagged_condition = None
        if self.dispositions:
            conditions.append(table.c.disposition.in_(self.dispositions))
            if "pass" not in self.dispositions:
                flagged_condition = table.c.disposition != literal_column("'pass'")
        if self.class_name is not None:
            conditions.append(build_contains(connection, table.c.classes, encode_names([self.class_name])))
            flagged_condition = table.c.classes != literal_column("''")
        if flagged_condition is not None and table is inspections and not self.needs_rows:
            conditions.append(flagged_condition)
            indexed_tag = None
        for name, value in self.exact_values.items():
            # SQLite has no statistics, so an expression hides every index but the most selective one.
            conditions.append((table.c[name] if name == indexed_tag else table.c[name].concat("")) == value)
        return conditions


def build_time_range(table: TableClause, since_ms: int | None, until_ms: int | None) -> list[Any]:
    return [
        *([] if since_ms is None else [table.c.timestamp_ms >= since_ms]),
        *([] if until_ms is None else [table.c.timestamp_ms < until_ms]),
    ]


def parse_time(name: str, value: datetime | str) -> int:
    """Return Unix time in milliseconds. `name` is the parameter's, for the SettingsError."""
    if age := _AGE.fullmatch(str(value)):
        return int((time.time() - float(age[1]) * _UNIT_SECONDS[age[2]]) * 1000)
    try:
        return (datetime.fromisoformat(str(value)).astimezone(UTC) - _EPOCH) // timedelta(milliseconds=1)
    except (ValueError, OverflowError):
        raise SettingsError(
            f"{name} must be a time such as 2027-01-06T14:00 or 2027-01-06T13:00Z, or an age such as 15m, "
            f"8h or 7d, got {str(value)[:80]!r}."
        ) from None


def check_text(name: str, text: str) -> str:
    """Return `text`, if both databases can store it."""
    if re.search(r"[\0\ud800-\udfff]", text):
        raise SettingsError(f"{name} must be valid Unicode without NUL, got {text[:80]!r}.")
    return text


def check_range(name: str, value: int, minimum: int, maximum: int) -> int:
    if not minimum <= value <= maximum:
        raise SettingsError(f"{name} must be from {minimum} to {maximum}, got {value}.")
    return value


def _parse_dispositions(value: str | Sequence[str]) -> tuple[str, ...]:
    dispositions = tuple(
        name for text in ([value] if isinstance(value, str) else value) for name in text.split(",")
    )
    for name in dispositions:
        if name not in DISPOSITIONS:
            raise SettingsError(f"disposition must be one of {', '.join(DISPOSITIONS)}, got {name[:80]!r}.")
    return dispositions
