"""Reads inspections as dictionaries: the service's reply, with the log's own keys."""

from collections.abc import Iterator, Sequence
from typing import Any

from pydantic_core import from_json
from sqlalchemy import Connection, Select, exists, or_, select

from flawgate.errors import FlawgateError
from flawgate.monitoring.log.filters import InspectionFilter, check_text
from flawgate.monitoring.log.schema import MINUTE_MS, images, inspections, minute_counts, reviews
from flawgate.monitoring.observation import format_timestamp

type Inspection = dict[str, Any]

_WINDOW_MS = 30 * MINUTE_MS
_SELECT_ROWS = select(
    inspections, exists().where(images.c.inspection_id == inspections.c.inspection_id).label("has_image")
)


class InspectionNotFoundError(FlawgateError):
    """The log has no such inspection."""


def read_inspection(connection: Connection, inspection_id: str) -> Inspection:
    if found := read_inspections(connection, [check_text("inspection_id", inspection_id)]):
        return found[inspection_id]
    raise InspectionNotFoundError(f"The inspection log has no inspection {inspection_id[:80]!r}.")


def read_inspections(connection: Connection, inspection_ids: Sequence[str]) -> dict[str, Inspection]:
    rows = _execute_select(connection, _SELECT_ROWS.where(inspections.c.inspection_id.in_(inspection_ids)))
    return {row["inspection_id"]: row for row in rows}


def read_page(
    connection: Connection,
    row_filter: InspectionFilter,
    limit: int,
    position: tuple[int, int] | None = None,
    *,
    newest_first: bool = True,
) -> list[Inspection]:
    """Return the next rows in time order beyond `position`, which is a row's timestamp_ms and sequence."""
    timestamp, sequence = inspections.c.timestamp_ms, inspections.c.sequence
    since_ms, until_ms = row_filter.since_ms, row_filter.until_ms
    order = (timestamp.desc(), sequence.desc()) if newest_first else (timestamp, sequence)
    statement = _SELECT_ROWS.order_by(*order)
    # The position replaces a bound, because SQLite uses only one bound on each side of an index range.
    if position and newest_first:
        until_ms = position[0] + 1 if until_ms is None else min(until_ms, position[0] + 1)
        statement = statement.where(or_(timestamp != position[0], sequence < position[1]))
    elif position:
        since_ms = position[0]
        statement = statement.where(or_(timestamp != position[0], sequence > position[1]))
    rows: list[Inspection] = []
    for window in _iterate_windows(
        connection, row_filter.replace_time_range(since_ms, until_ms), newest_first
    ):
        conditions = window.build_conditions(connection, inspections)
        rows += _execute_select(connection, statement.where(*conditions).limit(limit - len(rows)))
        if len(rows) == limit:
            break
    return rows


def read_new_rows(
    connection: Connection, row_filter: InspectionFilter, limit: int, cursor: int
) -> list[Inspection]:
    """Return the rows that were committed after the one with `cursor`, in commit order."""
    conditions = row_filter.build_conditions(connection, inspections)
    statement = _SELECT_ROWS.where(inspections.c.sequence > cursor, *conditions)
    return _execute_select(connection, statement.order_by(inspections.c.sequence).limit(limit))


def _iterate_windows(
    connection: Connection, row_filter: InspectionFilter, newest_first: bool
) -> Iterator[InspectionFilter]:
    """Split the time range, and skip the parts in which `minute_counts` has no match.

    No index finds a rare model, class or disposition, so one query could read every row.
    """
    if row_filter.needs_rows or not (
        row_filter.dispositions or row_filter.class_name is not None or "model" in row_filter.exact_values
    ):
        yield row_filter
        return
    since_ms = row_filter.since_ms or 0
    until_ms = 2**62 if row_filter.until_ms is None else row_filter.until_ms
    minute = minute_counts.c.timestamp_ms
    next_minute = select(minute).order_by(minute.desc() if newest_first else minute).limit(1)
    while since_ms < until_ms:
        remaining = row_filter.replace_time_range(since_ms - since_ms % MINUTE_MS, until_ms)
        start_ms = connection.scalar(
            next_minute.where(*remaining.build_conditions(connection, minute_counts))
        )
        if start_ms is None:
            return
        if newest_first:
            window = max(since_ms, start_ms + MINUTE_MS - _WINDOW_MS), min(until_ms, start_ms + MINUTE_MS)
            until_ms = window[0]
        else:
            window = max(since_ms, start_ms), min(until_ms, start_ms + _WINDOW_MS)
            since_ms = window[1]
        yield row_filter.replace_time_range(*window)


def _execute_select(connection: Connection, statement: Select[Any]) -> list[Inspection]:
    rows = connection.execute(statement).all()
    inspection_ids = [row.inspection_id for row in rows]
    reviews_by_id = {
        review.inspection_id: {
            "decision": review.decision,
            "reviewer": review.reviewer,
            "decided_at": review.decided_ms and format_timestamp(review.decided_ms),
        }
        for review in connection.execute(select(reviews).where(reviews.c.inspection_id.in_(inspection_ids)))
    }
    return [
        {
            **from_json(row.result),
            "inspection_id": row.inspection_id,
            "timestamp": format_timestamp(row.timestamp_ms),
            "serial": row.serial,
            "station": row.station,
            "lot": row.lot,
            "latency_ms": row.latency_ms,
            "file": row.file,
            "has_image": row.has_image,
            "review": reviews_by_id.get(row.inspection_id),
            "cursor": row.sequence,
        }
        for row in rows
    ]
