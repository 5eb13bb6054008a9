"""The tables, as queries see them. The migrations define their keys and indexes."""

import json
from collections.abc import Iterable
from functools import lru_cache

from sqlalchemy import BigInteger, Double, LargeBinary, Text, column, table

SCHEMA_VERSION = 1
VERSION_TABLE = "flawgate_schema_version"

DISPOSITIONS = ("pass", "review", "fail", "invalid")
LOST = "lost"
"""The disposition under which `minute_counts` counts the rows that a writer dropped."""
MINUTE_MS = 60_000

inspections = table(
    "inspections",
    column("sequence", BigInteger),  # Commit order, over all writers.
    column("inspection_id", Text),
    column("timestamp_ms", BigInteger),
    *(column(name, Text) for name in ("serial", "station", "lot", "model", "disposition")),
    *(column(name, Text) for name in ("reasons", "classes")),  # See `encode_names`.
    column("latency_ms", Double),
    column("file", Text),
    column("result", Text),
)

# Updated in the transaction that inserts the rows, so a summary is exact and reads few of them.
minute_counts = table(
    "minute_counts",
    column("timestamp_ms", BigInteger),
    *(column(name, Text) for name in ("station", "model", "disposition", "reasons", "classes")),
    column("frame_count", BigInteger),
)

# Each pool is a ring buffer. `start_offset` is the number of bytes that it had received before the image.
images = table(
    "images",
    column("pool", Text),
    column("start_offset", BigInteger),
    column("inspection_id", Text),
    column("raw_format", Text),
    column("content", LargeBinary),
)

# One row for each request to review an inspection. All rows of an inspection have the same decision.
# `context` is empty, except for a blind review, where it names the shadow trial.
reviews = table(
    "reviews",
    *(column(name, Text) for name in ("inspection_id", "source", "context")),
    column("requested_ms", BigInteger),
    *(column(name, Text) for name in ("decision", "reviewer")),
    column("decided_ms", BigInteger),
)

# Sequence numbers, limits, and the last batch of each writer.
state = table("state", column("kind", Text), column("name", Text), column("value", BigInteger))

# `inspection_id` is null while the file is claimed and not yet logged.
watched_files = table(
    "watched_files",
    column("watch_id", Text),
    column("path", LargeBinary),
    column("size", BigInteger),
    column("modified_ns", BigInteger),
    column("sha256", Text),
    column("claimed_ms", BigInteger),
    column("inspection_id", Text),
)


def encode_names(names: Iterable[str]) -> str:
    r"""Return a set of names as text, in which a substring search for one encoded name is exact.

    >>> encode_names(["pit", "dent", "pit"])
    '\n"dent"\n"pit"\n'
    """
    return _encode_name_set(frozenset(names))


@lru_cache(maxsize=4096)
def _encode_name_set(names: frozenset[str]) -> str:
    lines = [json.dumps(name, ensure_ascii=False) for name in sorted(names)]
    return "\n".join(["", *lines, ""]) if lines else ""


@lru_cache(maxsize=4096)
def decode_names(text: str) -> tuple[str, ...]:
    return tuple(json.loads(line) for line in text.split("\n") if line)
