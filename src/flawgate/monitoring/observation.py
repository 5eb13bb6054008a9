"""One frame that the service received, with its outcome, as the observers get it."""

import os
import time
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import lru_cache
from typing import Literal, NamedTuple, Protocol

from flawgate.errors import ImageError, ImageTooLargeError, InvalidFrameError
from flawgate.imaging.raw import RawFormat
from flawgate.inspection.result import InspectionResult


def get_time_ms() -> int:
    """Return Unix time in milliseconds."""
    return time.time_ns() // 1_000_000


class Tags(NamedTuple):
    """The client's identifiers of a part. Each is printable text of at most 200 characters."""

    serial: str | None = None
    station: str | None = None
    lot: str | None = None


@dataclass(slots=True)
class Observation:
    """Exactly one of `result` and `error` is set.

    An observer that queues work keeps only the fields that it needs, because `result` references the pixels.
    """

    model: str
    result: InspectionResult | None
    error: ImageError | None
    content: bytes = field(repr=False)
    """The bytes as they were received: an image file, unless `raw_format` is set."""
    tags: Tags = field(default_factory=Tags)
    latency_seconds: float = 0.0
    raw_format: RawFormat | None = None
    source_file: str | None = None
    """The name of the file in the watched directory, if the frame came from there."""
    timestamp_ms: int = field(default_factory=get_time_ms)
    """Unix time."""
    inspection_id: str = ""
    """32 hexadecimal digits, which sort by time."""

    def __post_init__(self) -> None:
        self.inspection_id = self.inspection_id or f"{self.timestamp_ms:012x}{os.urandom(10).hex()}"

    @property
    def disposition(self) -> Literal["pass", "review", "fail", "invalid"]:
        return self.result.disposition if self.result else "invalid"

    @property
    def error_reason(self) -> str | None:
        """The code of the reason why the frame was not inspected, or None if it was."""
        match self.error:
            case InvalidFrameError():
                return self.error.reason
            case ImageTooLargeError():
                return "too_large"
        return "unreadable" if self.error else None


class Observer(Protocol):
    def observe(self, observation: Observation) -> None:
        """Record `observation`. This is called from many threads, and must not block."""


def encode_image_file(content: bytes, raw_format: RawFormat | None) -> bytes:
    """Return an observation's frame as an image file. Encoding is slow, so call it off the request's path."""
    if raw_format:
        with suppress(ImageError):  # A malformed buffer is kept as it was received.
            return raw_format.encode_png(content)
    return content


def format_timestamp(timestamp_ms: int) -> str:
    """Return Unix time in milliseconds as RFC 3339 in UTC, such as 2027-01-06T14:03:11.204Z."""
    return f"{_format_second(timestamp_ms // 1000)}.{timestamp_ms % 1000:03d}Z"


@lru_cache(maxsize=2)
def _format_second(second: int) -> str:
    return datetime.fromtimestamp(second, UTC).strftime("%Y-%m-%dT%H:%M:%S")
