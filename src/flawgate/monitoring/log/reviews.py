"""The review queue, and a person's decision beside the model's disposition."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from sqlalchemy import Connection, exists, func, select, update

from flawgate.errors import FlawgateError, SettingsError
from flawgate.monitoring.log.database import build_insert
from flawgate.monitoring.log.filters import check_text
from flawgate.monitoring.log.rows import Inspection, read_inspection, read_inspections
from flawgate.monitoring.log.schema import images, inspections, reviews
from flawgate.monitoring.observation import get_time_ms
from flawgate.settings.inspection_log import MAX_TAG_LENGTH

type Decision = Literal["pass", "fail"]

MODEL_SOURCE, MANUAL_SOURCE = "model", "manual"

_BLIND_KEYS = ("inspection_id", "timestamp", "station", "width", "height", "has_image")


class ReviewRequest(NamedTuple):
    inspection_id: str
    source: str
    context: str
    requested_ms: int


class ReviewConflictError(FlawgateError):
    """The review is already settled with the other decision."""


def insert_review_requests(connection: Connection, requests: Sequence[ReviewRequest]) -> None:
    """A request for an inspection that is already settled takes that decision."""
    if not requests:
        return
    columns = reviews.c["decision", "reviewer", "decided_ms"]
    settled = select(reviews.c.inspection_id, *columns).where(
        reviews.c.inspection_id.in_([request.inspection_id for request in requests]),
        reviews.c.decision.is_not(None),
    )
    decisions = {row.inspection_id: row._asdict() for row in connection.execute(settled)}
    pending = dict.fromkeys(columns.keys())
    connection.execute(
        build_insert(connection, reviews).on_conflict_do_nothing(),
        [{**request._asdict(), **decisions.get(request.inspection_id, pending)} for request in requests],
    )


def read_review_queue(connection: Connection, limit: int) -> dict[str, Any]:
    """The model's requests come first, because their parts wait on the line."""
    other = reviews.alias()
    is_same_inspection = other.c.inspection_id == reviews.c.inspection_id
    pending = select(reviews.c.inspection_id).where(reviews.c.decision.is_(None))
    held = pending.where(reviews.c.context == "")
    blind = pending.where(
        reviews.c.context > "",
        ~exists().where(is_same_inspection, other.c.source == MODEL_SOURCE),
        exists().where(inspections.c.inspection_id == reviews.c.inspection_id),
        # The part has left the line, so only its image can be judged.
        exists().where(images.c.inspection_id == reviews.c.inspection_id),
    )
    held_ids = list(connection.scalars(held.order_by(reviews.c.requested_ms).limit(limit)))
    blind_ids = list(dict.fromkeys(connection.scalars(blind.order_by(reviews.c.requested_ms))))
    queued_ids = [*held_ids, *blind_ids][:limit]
    held_blind = select(reviews.c.inspection_id).where(
        reviews.c.inspection_id.in_(held_ids), reviews.c.source != MODEL_SOURCE
    )
    # A held part's serial stays visible, so that the reviewer can find the part.
    visible_keys = dict.fromkeys(blind_ids, _BLIND_KEYS) | dict.fromkeys(
        connection.scalars(held_blind), (*_BLIND_KEYS, "serial")
    )
    rows = read_inspections(connection, queued_ids)
    return {
        "pending": connection.execute(held.with_only_columns(func.count())).scalar_one() + len(blind_ids),
        "items": [_format_item(rows[key], visible_keys.get(key)) for key in queued_ids if key in rows],
    }


def record_decision(
    connection: Connection, inspection_id: str, decision: Decision, reviewer: str | None, replace: bool
) -> Inspection:
    if decision not in ("pass", "fail"):
        raise SettingsError(f"decision must be 'pass' or 'fail', got {str(decision)[:80]!r}.")
    if reviewer and len(check_text("reviewer", reviewer)) > MAX_TAG_LENGTH:
        raise SettingsError(f"reviewer must have at most {MAX_TAG_LENGTH} characters, got {len(reviewer)}.")
    inspection = read_inspection(connection, inspection_id)
    now_ms, review = get_time_ms(), inspection["review"]
    if review is None:
        insert_review_requests(connection, [ReviewRequest(inspection_id, MANUAL_SOURCE, "", now_ms)])
    elif review["decision"] == decision:
        return inspection
    elif review["decision"] and not replace:
        raise ReviewConflictError(
            f"Inspection {inspection_id} was settled as {review['decision']} at {review['decided_at']}. "
            "Set replace to change that decision."
        )
    connection.execute(
        update(reviews)
        .where(reviews.c.inspection_id == inspection_id)
        .values(decision=decision, reviewer=reviewer or None, decided_ms=now_ms)
    )
    return read_inspection(connection, inspection_id)


def _format_item(inspection: Inspection, visible_keys: Sequence[str] | None) -> dict[str, Any]:
    return {**{key: inspection[key] for key in visible_keys or inspection}, "blind": bool(visible_keys)}
