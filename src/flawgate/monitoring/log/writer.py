"""Writes a worker's inspections to the log from a background thread."""

import logging
import threading
import time
import uuid
from collections import deque
from typing import Any

from flawgate.errors import SettingsError, StorageError, UnsupportedFormatError
from flawgate.imaging.raw import RawFormat
from flawgate.monitoring.log.batch import Batch, apply_limits, mark_committed, store_limits, write_batch
from flawgate.monitoring.log.buffer import BatchBuffer
from flawgate.monitoring.log.database import RejectedRowsError
from flawgate.monitoring.log.images import StoredImage, encode_jpeg
from flawgate.monitoring.log.reviews import ReviewRequest
from flawgate.monitoring.log.store import InspectionLog
from flawgate.monitoring.observation import Observation, get_time_ms
from flawgate.settings.inspection_log import InspectionLogSettings

logger = logging.getLogger(__name__)

FLUSH_INTERVAL_SECONDS = 0.25
RETRY_INTERVAL_SECONDS = 1.0
STOP_TIMEOUT_SECONDS = 5.0

_RETENTION_INTERVAL_SECONDS = 60.0
_STALL_SECONDS = 3.0


def prepare_log(settings: InspectionLogSettings) -> None:
    """Migrate the schema before the workers start. An unavailable database does not stop the service.

    Raises:
        SettingsError: The URL is invalid.
        UnsupportedFormatError: A newer release has migrated the database.
    """
    with _open_log(settings) as log:
        try:
            log.database.migrate_schema()
        except UnsupportedFormatError:
            raise
        except StorageError as error:
            logger.warning("%s Inspections are buffered until it is available.", error)


class LogWriter:
    """An observer. No method but `stop` waits for the database."""

    def __init__(self, settings: InspectionLogSettings) -> None:
        self.log = _open_log(settings)
        self.buffer = BatchBuffer()
        self._unstored_settings: InspectionLogSettings | None = settings
        self._writer_id = uuid.uuid4().hex
        self._batch_id = get_time_ms()
        self._taken_batches: deque[Batch] = deque()
        self._retention_due = 0.0
        self._problem: str | None = None
        self._progress_time = time.monotonic()
        self._stop_event = threading.Event()
        self._thread = threading.Thread(target=self._flush_periodically, name="inspection-log", daemon=True)
        self._thread.start()

    def observe(self, observation: Observation) -> None:
        # The watcher commits a file's row itself, together with its record of the file.
        if observation.source_file is None:
            self.buffer.add_observation(observation)

    def request_review(
        self,
        inspection_id: str,
        content: bytes,
        context: str,
        *,
        source: str = "shadow",
        raw_format: RawFormat | None = None,
    ) -> None:
        """Queue an inspection for a blind review, and keep its image. `context` names the shadow trial."""
        request = ReviewRequest(inspection_id, source, context, get_time_ms())
        self.buffer.add_review_request(request, StoredImage(inspection_id, "shadow", content, raw_format))

    def get_status(self) -> dict[str, Any]:
        """Return the `log` field of `/status`."""
        stalled_seconds = time.monotonic() - self._progress_time
        problem = self._problem
        if problem is None and stalled_seconds > _STALL_SECONDS:
            problem = f"The inspection log ({self.log.database.name}) is not responding."
        return {
            "problem": problem,
            "buffered_rows": self.buffer.row_count,
            "lost_rows": self.buffer.lost_row_count,
            "lost_images": self.buffer.lost_image_count,
        }

    def stop(self) -> None:
        """Flush the buffer. Give up once STOP_TIMEOUT_SECONDS pass without a commit."""
        self._stop_event.set()
        last_batch_id = None
        while self._thread.is_alive() and self._batch_id != last_batch_id:
            last_batch_id = self._batch_id
            self._thread.join(STOP_TIMEOUT_SECONDS)
        if self.buffer.row_count:
            logger.error(
                "%d inspections were not logged. %s", self.buffer.row_count, self.get_status()["problem"]
            )

    def _flush_periodically(self) -> None:
        is_flushed = self._try_flush()
        while not self._stop_event.wait(FLUSH_INTERVAL_SECONDS if is_flushed else RETRY_INTERVAL_SECONDS):
            is_flushed = self._try_flush()
        deadline = time.monotonic() + STOP_TIMEOUT_SECONDS - RETRY_INTERVAL_SECONDS
        while not self._try_flush() and self.buffer.row_count and time.monotonic() < deadline:
            time.sleep(FLUSH_INTERVAL_SECONDS)
        self.log.close()

    def _try_flush(self) -> bool:
        try:
            self._flush_buffer()
        except Exception as error:
            if self._problem is None:
                logger.warning("%s", error, exc_info=not isinstance(error, StorageError))
            self._problem = str(error)
        else:
            if self._problem is not None:
                logger.info("The inspection log is available again.")
            self._problem = None
        self._progress_time = time.monotonic()
        return self._problem is None

    def _flush_buffer(self) -> None:
        if self._unstored_settings:
            with self.log.database.begin_write() as connection:
                store_limits(connection, self._unstored_settings)
            self._unstored_settings = None
        self._commit_taken_batches()
        batches, frames = self.buffer.take_batches()
        self._taken_batches.extend(batches or ([Batch()] if frames else []))
        while frames:
            inspection_id, pixels = frames.pop()
            self._taken_batches[-1].images.append(StoredImage(inspection_id, "preview", encode_jpeg(pixels)))
            del pixels
        self._commit_taken_batches()
        if time.monotonic() >= self._retention_due:
            with self.log.database.begin_write() as connection:
                has_more = apply_limits(connection)
            self._retention_due = 0.0 if has_more else time.monotonic() + _RETENTION_INTERVAL_SECONDS

    def _commit_taken_batches(self) -> None:
        """A batch that fails stays first in the queue, unchanged, so that its retry is idempotent."""
        while self._taken_batches:
            batch, is_lost, oversized_count = self._taken_batches[0], False, 0
            try:
                with self.log.database.begin_write() as connection:
                    if mark_committed(connection, self._writer_id, self._batch_id):
                        oversized_count = write_batch(connection, batch)
            except (RejectedRowsError, UnicodeError) as error:
                logger.error("%d inspections were not logged. %s", len(batch.rows), error)
                is_lost = True
            self.buffer.count_lost_images(oversized_count)
            self.buffer.release_batch(self._taken_batches.popleft(), is_lost=is_lost)
            self._batch_id = max(self._batch_id + 1, get_time_ms())
            self._progress_time = time.monotonic()


def _open_log(settings: InspectionLogSettings) -> InspectionLog:
    if settings.url is None:
        raise SettingsError("FLAWGATE_LOG_URL is not set.")
    return InspectionLog(settings.url.get_secret_value())
