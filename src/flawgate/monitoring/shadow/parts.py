"""Collects the live frames that wait for the challenger, grouped into parts by their serials."""

import threading
import time
from collections import OrderedDict
from dataclasses import dataclass, field
from typing import NamedTuple

from flawgate.imaging.raw import RawFormat
from flawgate.monitoring.observation import Observation

PART_TIMEOUT_SECONDS = 1.0
"""A part with a serial is complete when no further frame has arrived for this long."""

_MAX_PARTS = 64
_MAX_FRAMES_PER_PART = 32
_MAX_BYTES = 48 * 2**20
_MAX_REMEMBERED_SERIALS = 4096


class LiveFrame(NamedTuple):
    inspection_id: str
    content: bytes
    raw_format: RawFormat | None
    champion_passes: bool


@dataclass
class LivePart:
    serial: str | None
    timestamp_ms: int
    frames: list[LiveFrame] = field(default_factory=list)
    ready_at: float = 0.0


class PartQueue:
    """A bounded, thread-safe queue. Whether it admits a part never depends on the part or on its result."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._parts: dict[str, LivePart] = {}
        self._byte_count = 0
        self._known_serials: OrderedDict[str, None] = OrderedDict()

    def add_frame(self, observation: Observation, champion_passes: bool) -> None:
        serial = observation.tags.serial
        key = f"serial {serial}" if serial else observation.inspection_id
        with self._lock:
            # Half of the bytes are kept for the further frames of the admitted parts.
            has_capacity = len(self._parts) < _MAX_PARTS and self._byte_count < _MAX_BYTES // 2
            # A serial is admitted at its first frame only, so that a part is not compared by its last frames.
            if self._remember_serial(serial) and has_capacity:
                self._parts.setdefault(key, LivePart(serial, observation.timestamp_ms))
            part = self._parts.get(key)
            if part and len(part.frames) < _MAX_FRAMES_PER_PART and self._byte_count < _MAX_BYTES:
                content = observation.content
                part.frames.append(
                    LiveFrame(observation.inspection_id, content, observation.raw_format, champion_passes)
                )
                part.ready_at = time.monotonic() + (PART_TIMEOUT_SECONDS if serial else 0)
                self._byte_count += len(content)

    def pop_part(self) -> LivePart | None:
        """Remove and return the oldest part that is complete."""
        with self._lock:
            now = time.monotonic()
            for key, part in self._parts.items():
                if part.ready_at <= now:
                    self._byte_count -= sum(len(frame.content) for frame in part.frames)
                    return self._parts.pop(key)
        return None

    def _remember_serial(self, serial: str | None) -> bool:
        """Return whether `serial` is new."""
        if serial is None:
            return True
        is_new = serial not in self._known_serials
        self._known_serials[serial] = None
        if len(self._known_serials) > _MAX_REMEMBERED_SERIALS:
            self._known_serials.popitem(last=False)
        return is_new
