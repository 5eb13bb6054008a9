"""The Prometheus metrics. BentoML's `/metrics` aggregates them over the workers."""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, get_args

import psutil
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, multiprocess

from flawgate.monitoring.alarms import Alarm, AlarmKind
from flawgate.monitoring.drift import MEASURES, DriftReading
from flawgate.monitoring.observation import Observation

_BUCKETS = (0.001, 0.002, 0.003, 0.005, 0.0075, 0.01, 0.015, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)
_LOG_GAUGES = {
    "buffered_rows": "Inspections that wait for the database.",
    "lost_rows": "Inspections that the running workers could not log.",
    "lost_images": "Images that the running workers could not keep.",
}


class Metrics:
    def __init__(self) -> None:
        _remove_dead_worker_gauges()
        registry = CollectorRegistry()

        def create_counter(name: str, description: str, *labels: str) -> Callable[..., Counter]:
            # Cached, because `labels` validates its arguments and takes a lock on each call.
            return cache(Counter(f"flawgate_{name}", description, labels, registry=registry).labels)

        def create_gauge(name: str, description: str, *labels: str) -> Gauge:
            return Gauge(
                f"flawgate_{name}", description, labels, registry=registry, multiprocess_mode="livemax"
            )

        self._requests = create_counter("requests", "Requests to /predict, by HTTP status.", "status")
        self._images = create_counter("images", "Images inspected.", "model", "verdict")
        self._reviews = create_counter("reviews", "Images whose disposition is review.", "model")
        self._invalid_frames = create_counter("invalid_frames", "Frames not inspected.", "model", "reason")
        self._detections = create_counter("detections", "Detections returned.", "model", "label")
        self._latency = Histogram(
            "flawgate_request_seconds", "Latency of successful requests.", buckets=_BUCKETS, registry=registry
        )
        self._version = create_gauge("model_version", "The version in service.")
        self._problem = create_gauge("problem", "1 while the champion is not served as it was gated.")
        self._drift = create_gauge("drift", "Distance of recent frames from the reference data.", "measure")
        self._drift_alarm = create_gauge("drift_alarm", "1 while that distance is over its limit.", "measure")
        self._alarms = create_gauge("alarm", "1 while /status has an alarm of this kind.", "kind")
        self._log_gauges = {
            name: Gauge(f"flawgate_log_{name}", description, registry=registry, multiprocess_mode="livesum")
            for name, description in _LOG_GAUGES.items()
        }

    def observe(self, observation: Observation) -> None:
        if not (result := observation.result):
            self._invalid_frames(observation.model, observation.error_reason).inc()
            return
        if result.disposition == "review":
            self._reviews(result.model).inc()
        self._images(result.model, result.verdict).inc()
        for box in result.detections:
            self._detections(result.model, box.label).inc()

    def count_request(self, status: int, latency_seconds: float) -> None:
        self._requests(status).inc()
        if status == 200:
            self._latency.observe(latency_seconds)

    def set_gauges(
        self,
        version: str,
        readings: Mapping[str, DriftReading],
        alarms: Sequence[Alarm],
        log_status: Mapping[str, Any] | None,
    ) -> None:
        kinds = {alarm.kind for alarm in alarms}
        self._version.set(int(version))
        self._problem.set("stale_model" in kinds)
        for kind in get_args(AlarmKind.__value__):
            self._alarms.labels(kind).set(kind in kinds)
        for name, gauge in self._log_gauges.items():
            gauge.set(log_status[name] if log_status else 0)
        for measure in MEASURES:
            reading = readings.get(measure)
            self._drift.labels(measure).set(reading.distance if reading else 0)
            self._drift_alarm.labels(measure).set(reading.alarm if reading else 0)


def _remove_dead_worker_gauges() -> None:
    """A killed worker's gauges would otherwise keep their last values."""
    if directory := os.environ.get("PROMETHEUS_MULTIPROC_DIR"):
        for file in Path(directory).glob("gauge_live*.db"):
            if not psutil.pid_exists(pid := int(file.stem.rpartition("_")[2])):
                multiprocess.mark_process_dead(pid)
