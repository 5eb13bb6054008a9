"""The bounded buffer between the request threads and the writer's thread."""

import threading
from collections import Counter, deque

from flawgate.imaging.decode import Pixels
from flawgate.monitoring.log.batch import Batch, build_image, build_row
from flawgate.monitoring.log.images import StoredImage
from flawgate.monitoring.log.reviews import ReviewRequest
from flawgate.monitoring.log.schema import MINUTE_MS
from flawgate.monitoring.observation import Observation

MAX_ROW_BYTES = 48 * 2**20
MAX_IMAGE_BYTES = 48 * 2**20

_ROW_OVERHEAD_BYTES = 600  # The tuple and its short strings.
_MAX_BATCH_ROWS = 2000
_MAX_PREVIEWS, _MAX_PREVIEW_BYTES = 16, 32 * 2**20


class BatchBuffer:
    """Thread-safe. When it is full it drops what is new, and counts it. Images have a limit of their own."""

    def __init__(self) -> None:
        self.row_count = self.lost_row_count = self.lost_image_count = 0
        self._lock = threading.Lock()
        self._batches: deque[Batch] = deque()
        self._row_bytes = self._image_bytes = 0
        self._lost_by_minute = Counter[int]()
        self._latest_passed: dict[str | None, tuple[str, Pixels]] = {}

    def add_observation(self, observation: Observation) -> None:
        row, image = build_row(observation), build_image(observation)
        with self._lock:
            if self._row_bytes >= MAX_ROW_BYTES:
                self._count_lost_row(observation.timestamp_ms)
                return
            batch = self._reserve_row(len(row[-1]))
            batch.rows.append(row)
            self.row_count += 1
            if image:
                self._add_image(batch, image)
        self.add_preview(observation)

    def add_preview(self, observation: Observation) -> None:
        """Keep the pixels of a passed frame, until a newer one from its station replaces them."""
        result = observation.result
        if result and result.disposition == "pass":
            with self._lock:
                self._latest_passed[observation.tags.station] = (observation.inspection_id, result.pixels)
                while len(self._latest_passed) > 1 and (
                    len(self._latest_passed) > _MAX_PREVIEWS
                    or sum([pixels.nbytes for _, pixels in self._latest_passed.values()]) > _MAX_PREVIEW_BYTES
                ):
                    del self._latest_passed[next(iter(self._latest_passed))]

    def add_review_request(self, request: ReviewRequest, image: StoredImage) -> None:
        with self._lock:
            batch = self._reserve_row(0) if self._image_bytes < MAX_IMAGE_BYTES else Batch()
            if self._add_image(batch, image):
                batch.review_requests.append(request)

    def take_batches(self) -> tuple[list[Batch], list[tuple[str, Pixels]]]:
        """Return the batches, which count as buffered until `release_batch`, and the frames to preview."""
        with self._lock:
            if self._lost_by_minute:
                self._reserve_row(0).lost_by_minute.update(self._lost_by_minute)
                self._lost_by_minute.clear()
            taken = list(self._batches), list(self._latest_passed.values())
            self._batches.clear()
            self._latest_passed.clear()
            return taken

    def release_batch(self, batch: Batch, *, is_lost: bool = False) -> None:
        with self._lock:
            self.row_count -= len(batch.rows)
            self._row_bytes -= batch.row_bytes
            self._image_bytes -= batch.image_bytes
            if is_lost:
                self._lost_by_minute.update(batch.lost_by_minute)
                for row in batch.rows:
                    self._count_lost_row(row[1])

    def count_lost_images(self, count: int) -> None:
        with self._lock:
            self.lost_image_count += count

    def _reserve_row(self, text_length: int) -> Batch:
        if not self._batches or len(self._batches[-1].rows) >= _MAX_BATCH_ROWS:
            self._batches.append(Batch())
        batch, size = self._batches[-1], text_length + _ROW_OVERHEAD_BYTES
        batch.row_bytes += size
        self._row_bytes += size
        return batch

    def _add_image(self, batch: Batch, image: StoredImage) -> bool:
        reserved_bytes = 0 if image.pool in ("review", "shadow") else MAX_IMAGE_BYTES // 3
        if self._image_bytes + reserved_bytes >= MAX_IMAGE_BYTES:
            self.lost_image_count += 1
            return False
        batch.images.append(image)
        batch.image_bytes += len(image.content)
        self._image_bytes += len(image.content)
        return True

    def _count_lost_row(self, timestamp_ms: int) -> None:
        self.lost_row_count += 1
        self._lost_by_minute[timestamp_ms - timestamp_ms % MINUTE_MS] += 1
