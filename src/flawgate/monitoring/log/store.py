"""The queries of the inspection log, which the CLI, the HTTP routes and the Python API share."""

import os
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any, Self, Unpack

from sqlalchemy import delete

from flawgate.errors import SettingsError
from flawgate.monitoring.log.database import Database
from flawgate.monitoring.log.export import ExportFormat, encode_pages
from flawgate.monitoring.log.filters import (
    FilterArguments,
    InspectionFilter,
    check_range,
    parse_time,
)
from flawgate.monitoring.log.images import read_image
from flawgate.monitoring.log.reviews import Decision, read_review_queue, record_decision
from flawgate.monitoring.log.rows import Inspection, read_inspection, read_new_rows, read_page
from flawgate.monitoring.log.schema import reviews
from flawgate.monitoring.log.summary import compute_summary
from flawgate.monitoring.observation import encode_image_file

MAX_PAGE_ROWS = 1000


class InspectionLog:
    """The inspections that the service has recorded. Get one from `flawgate.open_inspection_log`.

    An inspection is a dictionary: the reply of `POST /predict`, with the keys that docs/inspections.md adds.
    The filters are `serial`, `station`, `lot`, `model`, `class_name`, `disposition`, `since` and `until`.
    Each method is thread-safe, and raises SettingsError for an invalid argument and StorageError if the
    database is unavailable.
    """

    def __init__(self, url: str) -> None:
        self.database = Database(url)

    def list_inspections(
        self,
        *,
        limit: int = 100,
        before: str | None = None,
        after: int | None = None,
        **filters: Unpack[FilterArguments],
    ) -> list[Inspection]:
        """Return the newest inspections that match, newest first.

        Args:
            limit: The maximum number of rows, up to 1000. `iterate_inspections` has no limit.
            before: The `inspection_id` that ended the previous page.
            after: A row's `cursor`, or 0. Return the rows that were committed since, in that order.
        """
        row_filter = InspectionFilter.parse(filters)
        check_range("limit", limit, 1, MAX_PAGE_ROWS)
        if before is not None and after is not None:
            raise SettingsError("Give before or after, not both.")
        with self.database.connect() as connection:
            if after is not None:
                return read_new_rows(connection, row_filter, limit, check_range("after", after, 0, 2**63 - 1))
            position = None if before is None else _get_position(read_inspection(connection, before))
            return read_page(connection, row_filter, limit, position)

    def iterate_inspections(
        self, *, newest_first: bool = False, **filters: Unpack[FilterArguments]
    ) -> Iterator[Inspection]:
        """Yield every inspection that matches, in time order and in constant memory."""
        return chain.from_iterable(self._iterate_pages(InspectionFilter.parse(filters), newest_first))

    def get_inspection(self, inspection_id: str) -> Inspection:
        """Return one inspection. Raises InspectionNotFoundError."""
        with self.database.connect() as connection:
            return read_inspection(connection, inspection_id)

    def get_image(self, inspection_id: str) -> bytes | None:
        """Return the image file that the camera sent, or None if it is not kept. Raw pixels become a PNG."""
        with self.database.connect() as connection:
            image = read_image(connection, inspection_id)
        return encode_image_file(image.content, image.raw_format) if image and not image.is_preview else None

    def summarize_inspections(
        self, *, bucket_minutes: int | None = None, **filters: Unpack[FilterArguments]
    ) -> dict[str, Any]:
        """Return `total`, `pass`, `review`, `fail`, `invalid`, `lost`, `classes`, `reasons` and `stations`.

        Args:
            bucket_minutes: Also return `buckets`, the counts for each interval of this length.
        """
        row_filter = InspectionFilter.parse(filters)
        with self.database.connect() as connection:
            return compute_summary(connection, row_filter, bucket_minutes)

    def stream_export(
        self, export_format: ExportFormat = "csv", **filters: Unpack[FilterArguments]
    ) -> Iterator[bytes]:
        """Yield the chunks of a "csv" or "jsonl" file, oldest row first. There is at least one chunk."""
        return encode_pages(self._iterate_pages(InspectionFilter.parse(filters), False), export_format)

    def export_inspections(
        self,
        path: str | os.PathLike[str],
        export_format: ExportFormat | None = None,
        **filters: Unpack[FilterArguments],
    ) -> None:
        """Write a file atomically. The default format is CSV, unless `path` ends in .jsonl."""
        path = Path(path).expanduser()
        chunks = self.stream_export(
            export_format or ("jsonl" if path.suffix == ".jsonl" else "csv"), **filters
        )
        partial_path = path.with_name(f"{path.name}.{os.getpid()}.partial")
        try:
            with partial_path.open("wb") as file:
                file.writelines(chunks)
            partial_path.replace(path)
        finally:
            partial_path.unlink(missing_ok=True)

    def get_review_queue(self, limit: int = 50) -> dict[str, Any]:
        """Return the number of `pending` reviews, and the first `items`."""
        with self.database.connect() as connection:
            return read_review_queue(connection, check_range("limit", limit, 1, MAX_PAGE_ROWS))

    def settle_review(
        self, inspection_id: str, decision: Decision, *, reviewer: str | None = None, replace: bool = False
    ) -> Inspection:
        """Record a person's "pass" or "fail" beside the model's disposition, and return the inspection.

        Raises:
            InspectionNotFoundError: There is no such inspection.
            ReviewConflictError: It has the other decision, and `replace` is false.
        """
        with self.database.begin_write() as connection:
            return record_decision(connection, inspection_id, decision, reviewer, replace)

    def cancel_reviews(self, context: str) -> None:
        """Remove the pending reviews of the shadow trial `context` from the queue."""
        with self.database.begin_write() as connection:
            connection.execute(
                delete(reviews).where(reviews.c.context == context, reviews.c.decision.is_(None))
            )

    def close(self) -> None:
        """Close the connections. A `with` block does this."""
        self.database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"InspectionLog({self.database.name!r})"

    def _iterate_pages(self, row_filter: InspectionFilter, newest_first: bool) -> Iterator[list[Inspection]]:
        """One query for each page, so that a slow consumer holds no transaction open."""
        position = None
        while True:
            with self.database.connect() as connection:
                page = read_page(connection, row_filter, MAX_PAGE_ROWS, position, newest_first=newest_first)
            yield page
            if len(page) < MAX_PAGE_ROWS:
                return
            position = _get_position(page[-1])


def _get_position(inspection: Inspection) -> tuple[int, int]:
    return parse_time("timestamp", inspection["timestamp"]), inspection["cursor"]
