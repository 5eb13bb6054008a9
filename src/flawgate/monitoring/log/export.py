"""Inspections as CSV or JSON Lines."""

import codecs
import csv
import io
import re
from collections.abc import Iterable, Iterator
from typing import Any, Literal

from pydantic_core import to_json

from flawgate.errors import SettingsError
from flawgate.monitoring.log.rows import Inspection

type ExportFormat = Literal["csv", "jsonl"]

CSV_COLUMNS = (
    *("inspection_id", "timestamp", "serial", "station", "lot", "model", "disposition", "reasons", "classes"),
    *("anomaly_score", "latency_ms", "decision", "reviewer", "decided_at", "file", "error", "detections"),
)
# A spreadsheet whose locale separates cells with semicolons or tabs also starts a cell after those.
_FORMULA_START = re.compile(r"(?:^|(?<=[;\t\r\n]))(?=[\s\"]*[=+\-@\uff1d\uff0b\uff0d\uff20])|^(?=[\t\r])")


def encode_pages(pages: Iterable[list[Inspection]], export_format: ExportFormat) -> Iterator[bytes]:
    """Yield one chunk of UTF-8 for each page."""
    if export_format not in ("csv", "jsonl"):
        raise SettingsError(f"format must be 'csv' or 'jsonl', got {export_format[:80]!r}.")
    # Without the byte order mark, Excel reads the file in a legacy code page.
    header = codecs.BOM_UTF8 + _encode_csv([CSV_COLUMNS])
    for page in pages:
        if export_format == "csv":
            yield header + _encode_csv(map(_get_cells, page))
            header = b""
        else:
            yield b"".join(to_json(inspection) + b"\n" for inspection in page)


def escape_formula(text: str) -> str:
    """Put an apostrophe wherever a spreadsheet could start a formula."""
    return _FORMULA_START.sub("'", text)


def _get_cells(inspection: Inspection) -> list[Any]:
    detections = inspection["detections"]
    if inspection["disposition"] == "review":
        detections = [*detections, *inspection["review_detections"]]
    values = {
        **inspection,
        **(inspection["review"] or {}),
        "reasons": ", ".join(inspection["reasons"]),
        "classes": ", ".join(dict.fromkeys(detection["label"] for detection in detections)),
        "anomaly_score": (inspection["anomaly"] or {}).get("score"),
        "detections": to_json(detections).decode(),
    }
    return [escape_formula(cell) if isinstance(cell, str) else cell for cell in map(values.get, CSV_COLUMNS)]


def _encode_csv(rows: Iterable[Iterable[Any]]) -> bytes:
    buffer = io.StringIO()
    csv.writer(buffer).writerows(rows)
    return buffer.getvalue().encode()
