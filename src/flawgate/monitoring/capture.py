"""Saves a sample of the service's frames to the store, as the pool for `relabel push`."""

import logging
import random
import threading
import time
from collections import Counter
from collections.abc import Iterable, Mapping
from queue import SimpleQueue
from typing import NamedTuple

import cv2
import numpy as np

from flawgate.boxes import Box
from flawgate.errors import InvalidFrameError, SettingsError
from flawgate.imaging.decode import read_frame
from flawgate.imaging.raw import RawFormat
from flawgate.monitoring.frames import CaptureReason, FrameStore
from flawgate.monitoring.memory import ImageMemory
from flawgate.monitoring.observation import Observation, encode_image_file
from flawgate.settings.relabel import CaptureLimits
from flawgate.storage.store import Store

logger = logging.getLogger(__name__)

UNCERTAIN_THRESHOLD_RATIO = 0.5

# Separate quotas, so that other frames cannot evict the random sample.
_QUOTA_FRACTIONS: dict[CaptureReason, float] = {"uncertain": 0.65, "invalid": 0.1, "random": 0.25}
_MAX_QUEUED_BYTES = 16 * 2**20
"""For each capture reason."""
_FLUSH_TIMEOUT_SECONDS = 5.0
_POSSIBLY_BLANK_REASONS = ("too_dark", "too_bright", "no_part")
_MAX_BLANK_RANGE_RATIO = 0.03


class _QueuedFrame(NamedTuple):
    capture_reason: CaptureReason
    content: bytes
    raw_format: RawFormat | None
    serial: str | None
    error_reason: str | None


def is_uncertain(proposals: Iterable[Box], thresholds: Mapping[str, float]) -> bool:
    """Return whether a box with threshold t has 0.5t ≤ confidence ≤ t + 0.5 min(t, 1 − t)."""
    for box in proposals:
        threshold = thresholds[box.label]
        upper_margin = (1 - UNCERTAIN_THRESHOLD_RATIO) * min(threshold, 1 - threshold)
        if UNCERTAIN_THRESHOLD_RATIO * threshold <= box.confidence <= threshold + upper_margin:
            return True
    return False


def is_blank(content: bytes) -> bool:
    """Return whether an image file shows only a uniform level and sensor noise, as behind a lens cap."""
    thumbnail = cv2.resize(read_frame(content).values, (32, 32), interpolation=cv2.INTER_AREA)
    return bool(np.ptp(thumbnail, axis=(0, 1)).max() <= _MAX_BLANK_RANGE_RATIO * max(255, thumbnail.max()))


class FrameCapture:
    """Writes frames from a background thread. `problem` is the error of the last write, if it failed."""

    def __init__(self, store: Store, limits: CaptureLimits, memory: ImageMemory) -> None:
        self.problem: str | None = None
        self._limits, self._memory = limits, memory
        self._frame_stores = {
            reason: FrameStore(store, reason, fraction * limits.max_mb * 1e6)
            for reason, fraction in _QUOTA_FRACTIONS.items()
        }
        self._rng = random.Random()
        self._lock = threading.Lock()
        self._queue: SimpleQueue[_QueuedFrame | None] = SimpleQueue()
        self._queued_bytes = dict.fromkeys(self._frame_stores, 0)
        self._minute_start = time.monotonic()
        self._minute_counts: Counter[CaptureReason] = Counter()
        self._writer = threading.Thread(target=self._write_queued_frames, name="capture", daemon=True)
        self._writer.start()

    def observe(self, observation: Observation) -> None:
        """A result's `proposals` must extend down to UNCERTAIN_THRESHOLD_RATIO of the model's thresholds."""
        if (result := observation.result) is None:
            is_invalid = isinstance(observation.error, InvalidFrameError)
            if is_invalid and self._acquire_rate_slot("invalid", self._limits.invalid_per_minute):
                self._enqueue_frame("invalid", observation)
        # Sampled first, independently of the result, because these frames can enter validation and test.
        elif self._rng.random() < self._limits.random_share:
            self._enqueue_frame("random", observation)
        elif (
            result.without_overrides.disposition == "review"
            or is_uncertain(result.proposals, result.without_overrides.thresholds)
        ) and self._acquire_rate_slot("uncertain", self._limits.uncertain_per_minute):
            self._enqueue_frame("uncertain", observation)

    def stop(self) -> None:
        """Flush the queued frames, with a timeout."""
        self._queue.put(None)
        self._writer.join(_FLUSH_TIMEOUT_SECONDS)

    def _acquire_rate_slot(self, reason: CaptureReason, limit_per_minute: int) -> bool:
        with self._lock:
            if time.monotonic() - self._minute_start >= 60:
                self._minute_start, self._minute_counts = time.monotonic(), Counter()
            self._minute_counts[reason] += 1
            return self._minute_counts[reason] <= limit_per_minute

    def _enqueue_frame(self, reason: CaptureReason, observation: Observation) -> None:
        content, serial = observation.content, observation.tags.serial
        with self._lock:
            # With a slow store, frames are dropped so that latency and memory stay bounded.
            if self._queued_bytes[reason] >= _MAX_QUEUED_BYTES:
                return
            self._queued_bytes[reason] += len(content)
        self._queue.put(
            _QueuedFrame(reason, content, observation.raw_format, serial, observation.error_reason)
        )

    def _write_queued_frames(self) -> None:
        for frame in iter(self._queue.get, None):
            try:
                self._write_frame(frame)
                self.problem = None
            except Exception as error:
                if self.problem is None:
                    logger.warning("A frame was not captured. %s", error)
                self.problem = str(error)
            with self._lock:
                self._queued_bytes[frame.capture_reason] -= len(frame.content)

    def _write_frame(self, frame: _QueuedFrame) -> None:
        content, frame_store = frame.content, self._frame_stores[frame.capture_reason]
        may_be_blank = frame.error_reason in _POSSIBLY_BLANK_REASONS
        if frame.raw_format or may_be_blank:
            with self._memory.reserve_for_image(content, frame.raw_format):
                content = encode_image_file(content, frame.raw_format)
                if may_be_blank and is_blank(content):
                    return
        if len(content) > frame_store.max_frame_bytes:
            raise SettingsError(
                f"A frame of {len(content) / 1e6:.2g} MB is too large for a limit of "
                f"{self._limits.max_mb:g} MB. Raise capture.max_mb."
            )
        frame_store.put(content, frame.serial)
