"""The service's one entry point to monitoring: it passes each observation to the observers."""

import os
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from flawgate.inspection.inspector import Inspector
from flawgate.monitoring.alarms import EXPIRY_SECONDS, Alarm, AlarmBoard
from flawgate.monitoring.capture import UNCERTAIN_THRESHOLD_RATIO, FrameCapture
from flawgate.monitoring.drift import MIN_WINDOW_FRAMES, WINDOW_FRAMES, DriftDetector, DriftReference
from flawgate.monitoring.log.writer import LogWriter
from flawgate.monitoring.memory import ImageMemory
from flawgate.monitoring.metrics import Metrics
from flawgate.monitoring.observation import Observation, Observer
from flawgate.settings.service import ServiceCaptureSettings
from flawgate.settings.store import StoreSettings
from flawgate.storage.store import open_store


class Monitor:
    """The observers of one worker."""

    def __init__(
        self,
        capture_settings: ServiceCaptureSettings,
        worker_count: int,
        memory: ImageMemory,
        log_writer: LogWriter | None = None,
    ) -> None:
        self.metrics = Metrics()
        # Each worker sees a fraction of the frames, so together they still detect drift within one window.
        self.drift = DriftDetector(max(MIN_WINDOW_FRAMES, WINDOW_FRAMES // worker_count))
        # BentoML gives the workers of one service this directory, and empties it at the start.
        self._alarms = AlarmBoard(Path(os.environ.get("PROMETHEUS_MULTIPROC_DIR") or tempfile.mkdtemp()))
        self._observers: list[Observer] = [self.metrics, self.drift, self._alarms]
        self._log_writer, self._lost_row_count, self._loss_expiry_time = log_writer, 0, 0.0
        if log_writer:
            self.add_observer(log_writer)
        self._capture: FrameCapture | None = None
        if capture_settings.store:
            store = open_store(StoreSettings(url=capture_settings.store), Path.cwd())
            self._capture = FrameCapture(store, capture_settings, memory)
            self.add_observer(self._capture)

    def add_observer(self, observer: Observer) -> None:
        self._observers.append(observer)

    def compute_min_confidence(self, inspector: Inspector) -> float:
        """Return the confidence down to which the observers need a result's proposals."""
        if not self._capture or not inspector.thresholds:
            return 1.0
        thresholds = {
            label: UNCERTAIN_THRESHOLD_RATIO * value for label, value in inspector.thresholds.items()
        }
        return inspector.detector.compute_min_confidence(thresholds)

    def observe(self, observation: Observation) -> None:
        for observer in self._observers:
            observer.observe(observation)

    def update_state(
        self, version: str, reference: DriftReference, worker_alarms: Sequence[Alarm]
    ) -> dict[str, Any]:
        """Update the gauges, log new alarms, and return the monitor's fields of `/status`."""
        readings = self.drift.compute_readings(reference)
        self.drift.log_new_alarms(readings)
        log_status = self._log_writer.get_status() if self._log_writer else None
        own_alarms = [*worker_alarms, *self._find_log_alarms(log_status)]
        for measure, reading in readings.items():
            if reading.alarm:
                own_alarms.append(Alarm("drift", reading.format_message(measure), measure))
        alarms = self._alarms.update_alarms(own_alarms)
        self._alarms.announce_invalid_runs(alarms)
        self.metrics.set_gauges(version, readings, alarms, log_status)
        return {
            "alarms": [{"kind": alarm.kind, "message": alarm.message} for alarm in alarms],
            "drift": {measure: reading.to_dict() for measure, reading in readings.items()},
            "capture": {"problem": self._capture.problem} if self._capture else None,
            "log": log_status,
        }

    def stop(self) -> None:
        if self._log_writer:
            self._log_writer.stop()
        if self._capture:
            self._capture.stop()

    def _find_log_alarms(self, log_status: dict[str, Any] | None) -> Iterator[Alarm]:
        if not log_status:
            return
        if log_status["problem"]:
            yield Alarm("lost_rows", log_status["problem"], "problem")
        if log_status["lost_rows"] > self._lost_row_count:
            self._lost_row_count = log_status["lost_rows"]
            self._loss_expiry_time = time.monotonic() + EXPIRY_SECONDS
        if time.monotonic() < self._loss_expiry_time:
            yield Alarm("lost_rows", "Inspections of the last hour are missing from the log.")
