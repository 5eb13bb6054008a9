"""Builds observations, and logs them as a worker does."""

import time
from contextlib import contextmanager

import numpy as np

from flawgate.boxes import Box
from flawgate.errors import InvalidFrameError
from flawgate.inspection.result import InspectionResult
from flawgate.monitoring.log.writer import LogWriter
from flawgate.monitoring.observation import Observation, Tags
from flawgate.settings.inspection_log import InspectionLogSettings

HOUR_AGO_MS = int(time.time() - 3600) // 600 * 600_000
"""The start of a ten-minute interval."""
PIXELS = np.full((48, 64, 3), 200, np.uint8)


def make_observation(disposition="pass", labels=(), *, offset_ms=0, model="1", content=b"frame", **tags):
    result = error = None
    if disposition == "invalid":
        error = InvalidFrameError("the frame is too dark", "too_dark")
    else:
        boxes = [Box(label, 8.0, 8.0, 24.0, 40.0, 0.75) for label in labels]
        reasons = {"pass": [], "review": ["low_confidence"], "fail": ["detection"]}[disposition]
        detections, review_detections = ([], boxes) if disposition == "review" else (boxes, [])
        result = InspectionResult(
            *(model, disposition, 64, 48, detections, boxes, PIXELS, {}),
            reasons=reasons,
            review_detections=review_detections,
            mm_per_px=0.5,
        )
    return Observation(
        model, result, error, content, Tags(**tags), 0.0025, timestamp_ms=HOUR_AGO_MS + offset_ms
    )


@contextmanager
def run_writer(url, **limits):
    writer = LogWriter(InspectionLogSettings(url=url, **limits))
    try:
        yield writer
    finally:
        writer.stop()


def write_observations(url, observations, **limits):
    with run_writer(url, **limits) as writer:
        for observation in observations:
            writer.observe(observation)
    assert writer.get_status().items() >= {"problem": None, "buffered_rows": 0, "lost_rows": 0}.items()


def get_ids(items):
    return [item["inspection_id"] if isinstance(item, dict) else item.inspection_id for item in items]
