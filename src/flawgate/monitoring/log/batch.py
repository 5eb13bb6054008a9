"""What a writer commits in one transaction."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any

from pydantic_core import to_json
from sqlalchemy import Connection, delete, func, select

from flawgate.monitoring.log.database import insert_rows, upsert_values
from flawgate.monitoring.log.images import QUOTA_FRACTIONS, StoredImage, append_images, evict_images
from flawgate.monitoring.log.reviews import MODEL_SOURCE, ReviewRequest, insert_review_requests
from flawgate.monitoring.log.schema import (
    LOST,
    MINUTE_MS,
    encode_names,
    images,
    inspections,
    minute_counts,
    reviews,
    state,
)
from flawgate.monitoring.observation import Observation, get_time_ms
from flawgate.settings.inspection_log import InspectionLogSettings

DAY_MS = 86_400_000

_DEFAULT_LIMITS = {"retention_ms": 90 * DAY_MS, "image_bytes": 2_000_000_000}
_MAX_EXPIRED_ROWS = 2000  # For one transaction, which delays every writer.
_SELECT_LAST_SEQUENCE = select(func.max(inspections.c.sequence))
_SELECT_STATE = select(state).where(state.c.kind.in_(["sequence", "image_offset", "limit"]))

type Row = tuple[Any, ...]
"""The columns of `inspections` after `sequence`."""


@dataclass(slots=True)
class Batch:
    rows: list[Row] = field(default_factory=list)
    images: list[StoredImage] = field(default_factory=list)
    review_requests: list[ReviewRequest] = field(default_factory=list)
    lost_by_minute: Counter[int] = field(default_factory=Counter)
    row_bytes: int = 0
    image_bytes: int = 0


def build_row(observation: Observation) -> Row:
    if result := observation.result:
        boxes = result.detections
        if result.disposition == "review":
            boxes = boxes + result.review_detections
        reasons: list[Any] = result.reasons
        classes, document = encode_names([box.label for box in boxes]), result.to_json()
    else:
        reasons, classes = [observation.error_reason], ""
        document = to_json(
            {
                **{
                    "model": observation.model,
                    "verdict": "fail",
                    "disposition": "invalid",
                    "reasons": reasons,
                },
                **{"width": None, "height": None, "detections": [], "review_detections": [], "anomaly": None},
                **{"error": str(observation.error), "reason": observation.error_reason},
            }
        )
    return (
        observation.inspection_id,
        observation.timestamp_ms,
        *observation.tags,
        observation.model,
        observation.disposition,
        encode_names(reasons),
        classes,
        round(observation.latency_seconds * 1e6) / 1000,
        observation.source_file,
        document.decode(),
    )


def build_image(observation: Observation) -> StoredImage | None:
    """Return the original image, if it is of a kind that is kept."""
    disposition = observation.disposition
    if disposition == "pass" or not observation.content:
        return None
    return StoredImage(observation.inspection_id, disposition, observation.content, observation.raw_format)


def write_batch(connection: Connection, batch: Batch) -> int:
    """Write `batch` in a transaction from `begin_write`. Return the number of images that were too large."""
    values = _read_state(connection)
    # The stored number outlives expired rows, and the table's covers rows that were restored from a dump.
    first_sequence = max(
        values["sequence"].get(inspections.name, 1), (connection.scalar(_SELECT_LAST_SEQUENCE) or 0) + 1
    )
    insert_rows(
        connection, inspections, [(number, *row) for number, row in enumerate(batch.rows, first_sequence)]
    )
    frame_counts = Counter(
        (timestamp_ms - timestamp_ms % MINUTE_MS, station or "", model, disposition, reasons, classes)
        for _, timestamp_ms, _, station, _, model, disposition, reasons, classes, _, _, _ in batch.rows
    )
    frame_counts.update(
        {(minute, "", "", LOST, "", ""): count for minute, count in batch.lost_by_minute.items()}
    )
    upsert_values(connection, minute_counts, frame_counts)
    model_requests = [
        ReviewRequest(inspection_id, MODEL_SOURCE, "", timestamp_ms)
        for inspection_id, timestamp_ms, _, _, _, _, disposition, _, _, _, _, _ in batch.rows
        if disposition == "review"
    ]
    insert_review_requests(connection, model_requests + batch.review_requests)
    offsets = values["image_offset"]
    oversized_count = append_images(connection, batch.images, offsets, values["limit"]["image_bytes"])
    changes = {("image_offset", pool): offset for pool, offset in offsets.items()}
    changes["sequence", inspections.name] = first_sequence + len(batch.rows)
    upsert_values(connection, state, changes, accumulate=False)
    return oversized_count


def store_limits(connection: Connection, settings: InspectionLogSettings) -> None:
    """Store the limits that `settings` has. They apply to every writer until they are set again."""
    limits = {"retention_ms": (settings.retention_days, DAY_MS), "image_bytes": (settings.max_image_mb, 1e6)}
    changes = {
        ("limit", name): int(value * unit) for name, (value, unit) in limits.items() if value is not None
    }
    upsert_values(connection, state, changes, accumulate=False)


def apply_limits(connection: Connection) -> bool:
    """Delete the oldest expired rows, and the images over their quotas. Return whether more have expired."""
    values = _read_state(connection)
    for pool in QUOTA_FRACTIONS:
        evict_images(connection, pool, values["image_offset"].get(pool, 0), values["limit"]["image_bytes"])
    now_ms = get_time_ms()
    cutoff_ms = now_ms - values["limit"]["retention_ms"]
    cutoff_ms -= cutoff_ms % MINUTE_MS
    expired = select(inspections.c.inspection_id).where(inspections.c.timestamp_ms < cutoff_ms)
    expired_ids = connection.scalars(
        expired.order_by(inspections.c.timestamp_ms).limit(_MAX_EXPIRED_ROWS)
    ).all()
    for table in (images, reviews, inspections) if expired_ids else ():
        connection.execute(delete(table).where(table.c.inspection_id.in_(expired_ids)))
    connection.execute(delete(minute_counts).where(minute_counts.c.timestamp_ms < cutoff_ms))
    connection.execute(delete(state).where(state.c.kind == "writer", state.c.value < now_ms - 90 * DAY_MS))
    return len(expired_ids) == _MAX_EXPIRED_ROWS


def mark_committed(connection: Connection, writer_id: str, batch_id: int) -> bool:
    """Return False if this batch is already committed, which happens when only the acknowledgement was lost.

    `batch_id` is the time of the first attempt in milliseconds, and unique for `writer_id`.
    """
    last_id = connection.scalar(
        select(state.c.value).where(state.c.kind == "writer", state.c.name == writer_id)
    )
    upsert_values(connection, state, {("writer", writer_id): batch_id}, accumulate=False)
    return last_id != batch_id


def _read_state(connection: Connection) -> dict[str, dict[str, int]]:
    values: dict[str, dict[str, int]] = defaultdict(dict, limit=dict(_DEFAULT_LIMITS))
    for kind, name, value in connection.execute(_SELECT_STATE):
        values[kind][name] = value
    return values
