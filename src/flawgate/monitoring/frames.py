"""Captured frames in the store: the camera's original files, addressed by their SHA-256."""

import hashlib
import re
from datetime import UTC, datetime
from heapq import heappop, heappush
from typing import Literal, NamedTuple, get_args

from flawgate.errors import UnsupportedFormatError
from flawgate.records import Document
from flawgate.storage.store import Store

CaptureReason = Literal["uncertain", "invalid", "reviewed", "random"]
CAPTURE_REASONS: tuple[CaptureReason, ...] = get_args(CaptureReason)

_ROOT, _NEXT_FORMAT_ROOT = "captured/format-1", "captured/format-2"
_FRAME_NAME = re.compile(r"[0-9a-f]{64}")
_TAGS_SUFFIX = ".json"
# A writer frees 10% of the limit before each 1% that it writes, so ten writers need no coordination.
_HEADROOM_FRACTION, _ALLOWANCE_FRACTION = 0.1, 0.01


class FrameTags(Document):
    """The sidecar file of a frame that was sent with a serial."""

    serial: str


class CapturedFrame(NamedTuple):
    id: str
    capture_reason: CaptureReason | Literal["shadow"]
    size: int
    captured_at: float
    key: str
    has_tags: bool = False
    is_reviewed: bool = False
    """True also for a reviewed frame that is listed as random."""

    @property
    def name(self) -> str:
        timestamp = datetime.fromtimestamp(self.captured_at, UTC)
        return f"captured/{timestamp:%Y-%m-%dT%H-%M-%SZ}-{self.id[:8]}"


def list_captured_frames(store: Store) -> list[CapturedFrame]:
    """List each frame once. One that was captured for several reasons has the last of CAPTURE_REASONS."""
    if any(store.list_files(f"{_NEXT_FORMAT_ROOT}/{reason}") for reason in CAPTURE_REASONS):
        raise UnsupportedFormatError(
            f"A newer release has captured frames in {_NEXT_FORMAT_ROOT}. Upgrade flawgate."
        )
    frames: dict[str, CapturedFrame] = {}
    for reason in CAPTURE_REASONS:
        files = store.list_files(prefix := f"{_ROOT}/{reason}")
        names = {file.name for file in files}
        for name, size, modified_at in files:
            if _FRAME_NAME.fullmatch(name):
                key, has_tags = f"{prefix}/{name}", name + _TAGS_SUFFIX in names
                is_reviewed = reason == "reviewed" or (name in frames and frames[name].is_reviewed)
                frames[name] = CapturedFrame(name, reason, size, modified_at, key, has_tags, is_reviewed)
    return list(frames.values())


def get_sent_frame_key(image_id: str) -> str:
    """Return the key of a frame that was sent to Label Studio. Such frames are never evicted."""
    return f"{_ROOT}/sent/{image_id}"


def write_frame(store: Store, key: str, content: bytes, serial: str | None) -> None:
    # The sidecar comes first, so that a frame is never visible without its serial.
    if serial:
        store.write(key + _TAGS_SUFFIX, FrameTags(serial=serial).to_bytes())
    store.write(key, content)


def read_serial(store: Store, frame_key: str) -> str | None:
    content = store.read(key := frame_key + _TAGS_SUFFIX)
    return None if content is None else FrameTags.parse(content, f"{store.url}/{key}").serial


class FrameStore:
    """The frames of one capture reason, within a size limit. Several instances can share a store."""

    def __init__(self, store: Store, reason: CaptureReason, limit_bytes: float) -> None:
        self._store, self._prefix, self._limit_bytes = store, f"{_ROOT}/{reason}", limit_bytes
        self._allowance_bytes = 0.0
        self.max_frame_bytes = _HEADROOM_FRACTION * limit_bytes

    def put(self, content: bytes, serial: str | None = None) -> None:
        size = len(content) + (len(FrameTags(serial=serial).to_bytes()) if serial else 0)
        if size > self._allowance_bytes:
            self._evict_oldest(target_bytes=(1 - _HEADROOM_FRACTION) * self._limit_bytes)
            self._allowance_bytes = _ALLOWANCE_FRACTION * self._limit_bytes
        self._allowance_bytes -= size
        write_frame(self._store, f"{self._prefix}/{hashlib.sha256(content).hexdigest()}", content, serial)

    def _evict_oldest(self, target_bytes: float) -> None:
        files = {file.name: file for file in self._store.list_files(self._prefix)}
        # A heap, because sorting many files would hold the GIL and delay requests.
        heap: list[tuple[float, str]] = []
        excess_bytes = -target_bytes
        for name, size, modified_at in files.values():
            stem = name.removesuffix(_TAGS_SUFFIX)
            # An old partial file, or a sidecar without its frame, was left by a killed writer.
            if _FRAME_NAME.fullmatch(stem) or name.endswith(".partial"):
                excess_bytes += size
                if stem == name or stem not in files:
                    heappush(heap, (modified_at, name))
        while excess_bytes > 0:
            _, name = heappop(heap)
            for file in filter(None, (files[name], files.get(name + _TAGS_SUFFIX))):
                self._store.delete(f"{self._prefix}/{file.name}")
                excess_bytes -= file.size
