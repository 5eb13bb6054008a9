"""Divides the service's memory limit, and bounds the memory of the images that a worker has decoded."""

import logging
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import psutil

from flawgate.errors import ImageError, ImageTooLargeError
from flawgate.imaging.framing import Framing
from flawgate.imaging.memory import estimate_peak_bytes, read_header
from flawgate.imaging.raw import RawFormat

logger = logging.getLogger(__name__)

MIB = 2**20

MAX_BODY_BYTES = 128 * MIB
_MAX_BUFFERED_BYTES = 4 * MAX_BODY_BYTES
_SUPERVISOR_BYTES = 128 * MIB
_RESERVED_BYTES = 320 * MIB
"""For each worker: a second model during a swap or a shadow trial, and the observers' queues."""
_MIN_AVAILABLE_BYTES = 256 * MIB
_UNCOUNTED_IMAGE_BYTES = 4 * MIB
"""The thread count alone bounds images under this size."""

_CGROUP_ROOT = Path("/sys/fs/cgroup")


class MemoryLimits(NamedTuple):
    """One worker's limits, in bytes."""

    body: int
    buffered_bodies: int
    images: int


def compute_memory_limits(total_bytes: int, worker_count: int, worker_bytes: int) -> MemoryLimits:
    """Divide `total_bytes` among workers that each use `worker_bytes` when idle."""
    available = (total_bytes - _SUPERVISOR_BYTES) // worker_count - worker_bytes - _RESERVED_BYTES
    if available < _MIN_AVAILABLE_BYTES:
        logger.warning(
            "%d MiB of memory are too few for %d workers, and an overload can exhaust them.",
            total_bytes // MIB,
            worker_count,
        )
        available = _MIN_AVAILABLE_BYTES
    body = min(MAX_BODY_BYTES, available // 8)
    buffered_bodies = min(_MAX_BUFFERED_BYTES, available // 4)
    # Parsing makes one more copy of one body at a time.
    return MemoryLimits(body, buffered_bodies, images=available - buffered_bodies - body)


def read_memory_limit() -> int:
    """Return the bytes that this process's cgroup may use, or else the machine's memory."""
    limits = [psutil.virtual_memory().total]
    with suppress(FileNotFoundError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controller, group = line.split(":", 2)
            if name := {"": "memory.max", "memory": "memory.limit_in_bytes"}.get(controller):  # v2, v1
                path = PurePosixPath(group.lstrip("/"))
                for ancestor in (path, *path.parents):
                    with suppress(OSError, ValueError):
                        limits.append(int((_CGROUP_ROOT / controller / ancestor / name).read_text()))
    return min(limits)


class ImageMemory:
    """A semaphore that counts bytes. It is first in, first out, so that a large image is not starved."""

    def __init__(self, limit_bytes: int) -> None:
        self._limit_bytes = self._free_bytes = limit_bytes
        self._waiting: deque[object] = deque()
        self._condition = threading.Condition()

    def reserve_for_image(
        self, content: bytes, raw_format: RawFormat | None = None, framing: Framing | None = None
    ) -> AbstractContextManager[None]:
        """Return a context in which the image may be decoded, and with `framing` also inspected.

        Raises:
            ImageTooLargeError: The image needs more than the whole limit.
        """
        try:
            image = raw_format.read_array(content) if raw_format else content
            size = estimate_peak_bytes(image, framing) if framing else read_header(image).decoding_bytes
        except ImageError:
            size = 0  # Decoding fails in the same way, before it allocates.
        if size > self._limit_bytes:
            raise ImageTooLargeError(
                f"it needs {size // MIB} MiB of memory, and a worker has {self._limit_bytes // MIB} MiB for "
                "images. Raise the service's memory limit, or use fewer workers"
            )
        return self._reserve_bytes(size) if size > _UNCOUNTED_IMAGE_BYTES else nullcontext()

    @contextmanager
    def _reserve_bytes(self, size: int) -> Iterator[None]:
        with self._condition:
            self._waiting.append(ticket := object())
            self._condition.wait_for(lambda: self._waiting[0] is ticket and size <= self._free_bytes)
            self._waiting.popleft()
            self._free_bytes -= size
            self._condition.notify_all()
        try:
            yield
        finally:
            with self._condition:
                self._free_bytes += size
                self._condition.notify_all()
