"""Counts by disposition, class, reason, station and time."""

from collections import Counter, defaultdict
from typing import Any

from sqlalchemy import BigInteger, Connection, Select, func, literal_column, select, union_all

from flawgate.errors import SettingsError
from flawgate.monitoring.log.filters import InspectionFilter, build_time_range, check_range
from flawgate.monitoring.log.schema import (
    DISPOSITIONS,
    LOST,
    MINUTE_MS,
    decode_names,
    inspections,
    minute_counts,
)
from flawgate.monitoring.observation import format_timestamp, get_time_ms

MAX_BUCKETS = 2000

_GROUP_COLUMNS = ("station", "disposition", "reasons", "classes")


def compute_summary(
    connection: Connection, row_filter: InspectionFilter, bucket_minutes: int | None
) -> dict[str, Any]:
    frames = union_all(*_select_frame_counts(connection, row_filter)).subquery()
    keys: list[Any] = [frames.c[name] for name in _GROUP_COLUMNS]
    if bucket_minutes is not None:
        _check_bucket_count(connection, row_filter, bucket_minutes)
        keys.append(frames.c.timestamp_ms // literal_column(str(bucket_minutes * MINUTE_MS), BigInteger))
    totals, classes, reasons, stations = (Counter[str]() for _ in range(4))
    buckets: defaultdict[int, Counter[str]] = defaultdict(Counter)
    groups: Any = connection.execute(select(func.sum(frames.c.frame_count), *keys).group_by(*keys)).all()
    for frame_count, station, disposition, reason_names, class_names, *bucket_index in groups:
        frame_count = int(frame_count)
        totals[disposition] += frame_count
        classes.update(dict.fromkeys(decode_names(class_names), frame_count))
        reasons.update(dict.fromkeys(decode_names(reason_names), frame_count))
        if station:
            stations[station] += frame_count
        if bucket_minutes:
            buckets[bucket_index[0] * bucket_minutes * MINUTE_MS][disposition] += frame_count
    summary = {
        **_format_totals(totals),
        "lost": _count_lost_rows(connection, row_filter),
        "classes": _sort_counts(classes),
        "reasons": _sort_counts(reasons),
        "stations": _sort_counts(stations),
    }
    if bucket_minutes:
        summary["buckets"] = [
            {"start": format_timestamp(start_ms), **_format_totals(buckets[start_ms])}
            for start_ms in sorted(buckets)
        ]
    return summary


def _select_frame_counts(connection: Connection, row_filter: InspectionFilter) -> list[Select[Any]]:
    """Select whole minutes from `minute_counts`, and the partial minute at each end from `inspections`."""
    names = ("timestamp_ms", *_GROUP_COLUMNS)
    rows = select(*inspections.c[names], literal_column("1").label("frame_count"))
    since_ms, until_ms = row_filter.since_ms, row_filter.until_ms
    start_ms = None if since_ms is None else since_ms + -since_ms % MINUTE_MS
    end_ms = None if until_ms is None else until_ms - until_ms % MINUTE_MS

    def build_conditions(table: Any, lower_ms: int | None, upper_ms: int | None) -> list[Any]:
        return row_filter.replace_time_range(lower_ms, upper_ms).build_conditions(connection, table)

    if row_filter.needs_rows or (start_ms is not None and end_ms is not None and start_ms >= end_ms):
        return [rows.where(*build_conditions(inspections, since_ms, until_ms))]
    minutes = select(*minute_counts.c[(*names, "frame_count")]).where(
        minute_counts.c.disposition != LOST, *build_conditions(minute_counts, start_ms, end_ms)
    )
    edges = [edge for edge in ((since_ms, start_ms), (end_ms, until_ms)) if edge[0] != edge[1]]
    return [minutes, *(rows.where(*build_conditions(inspections, *edge)) for edge in edges)]


def _count_lost_rows(connection: Connection, row_filter: InspectionFilter) -> int:
    """Count over the minutes that overlap the time range. Nothing else is known about a lost row."""
    since_ms = row_filter.since_ms and row_filter.since_ms - row_filter.since_ms % MINUTE_MS
    statement = select(func.sum(minute_counts.c.frame_count)).where(
        minute_counts.c.disposition == LOST, *build_time_range(minute_counts, since_ms, row_filter.until_ms)
    )
    return int(connection.scalar(statement) or 0)


def _check_bucket_count(connection: Connection, row_filter: InspectionFilter, bucket_minutes: int) -> None:
    check_range("bucket_minutes", bucket_minutes, 1, 366 * 24 * 60)
    now_ms = get_time_ms()
    since_ms = row_filter.since_ms
    if since_ms is None:
        since_ms = connection.scalar(select(func.min(minute_counts.c.timestamp_ms))) or now_ms
    bucket_count = ((row_filter.until_ms or now_ms) - since_ms) // (bucket_minutes * MINUTE_MS)
    if bucket_count > MAX_BUCKETS:
        raise SettingsError(
            f"bucket_minutes={bucket_minutes} gives {bucket_count} buckets, and the limit is {MAX_BUCKETS}. "
            "Raise it, or shorten the time range."
        )


def _format_totals(totals: Counter[str]) -> dict[str, Any]:
    return {"total": totals.total(), **{name: totals[name] for name in DISPOSITIONS}}


def _sort_counts(counts: Counter[str]) -> dict[str, int]:
    return dict(sorted(counts.items(), key=lambda item: (-item[1], item[0])))
