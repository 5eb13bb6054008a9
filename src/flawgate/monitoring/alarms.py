"""The service's alarms, over all its workers, which share their state through files."""

import logging
import os
import threading
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

import psutil
from filelock import FileLock
from pydantic import TypeAdapter

from flawgate.monitoring.observation import Observation
from flawgate.monitoring.webhook import send_event

logger = logging.getLogger(__name__)

INVALID_RUN_LENGTH = 5
"""This many consecutive frames of one station that were not inspected raise an alarm."""
EXPIRY_SECONDS = 3600
"""An alarm about past frames or rows ends after this time."""

_MAX_STATIONS = 256
_NO_STATION = ""

type AlarmKind = Literal["invalid_frames", "drift", "stale_model", "lost_rows", "watch"]


class Alarm(NamedTuple):
    kind: AlarmKind
    message: str
    subject: str = ""
    """Distinguishes alarms of one kind: a station, or a drift measure."""


class _WorkerState(NamedTuple):
    alarms: Sequence[Alarm]
    last_valid_ms: dict[str, int]
    invalid_frames: dict[str, list[tuple[int, str]]]
    """The time and the reason of each station's latest invalid frames."""


_STATE_ADAPTER = TypeAdapter(_WorkerState)


class AlarmBoard:
    def __init__(self, shared_directory: Path) -> None:
        self._directory = shared_directory / "alarms"
        self._directory.mkdir(parents=True, exist_ok=True)
        self._path = self._directory / f"{os.getpid()}.json"
        self._last_valid_ms: dict[str, int] = {}
        self._invalid_frames: dict[str, deque[tuple[int, str]]] = {}
        self._written_state: _WorkerState | None = None
        self._lock = threading.Lock()

    def observe(self, observation: Observation) -> None:
        station = observation.tags.station or _NO_STATION
        if station not in self._last_valid_ms and len(self._last_valid_ms) >= _MAX_STATIONS:
            station = _NO_STATION
        if observation.error is None:
            self._last_valid_ms[station] = observation.timestamp_ms
        else:
            self._last_valid_ms.setdefault(station, 0)
            frames = self._invalid_frames.setdefault(station, deque(maxlen=INVALID_RUN_LENGTH))
            frames.append((observation.timestamp_ms, str(observation.error)))

    def update_alarms(self, own_alarms: Sequence[Alarm]) -> list[Alarm]:
        """Publish this worker's state, and return the alarms of the whole service."""
        invalid_frames = {station: list(run.copy()) for station, run in self._invalid_frames.copy().items()}
        own_state = _WorkerState(own_alarms, self._last_valid_ms.copy(), invalid_frames)
        # With a full disk, each worker still reports its own alarms.
        with self._lock, suppress(OSError):
            if own_state != self._written_state:
                partial = self._path.with_suffix(".partial")
                partial.write_bytes(_STATE_ADAPTER.dump_json(own_state))
                partial.replace(self._path)
                self._written_state = own_state
        states = [own_state, *self._read_other_states()]
        alarms = [*_find_invalid_runs(states), *(alarm for state in states for alarm in state.alarms)]
        return list({(alarm.kind, alarm.subject): alarm for alarm in alarms}.values())

    def announce_invalid_runs(self, alarms: Sequence[Alarm]) -> None:
        """Log each new run of invalid frames and send it to the webhook, once for the whole service."""
        runs = {alarm.subject: alarm for alarm in alarms if alarm.kind == "invalid_frames"}
        path = self._directory / "announced"
        if not runs and not path.exists():
            return
        with suppress(OSError), FileLock(self._directory / "lock"):
            announced = path.read_text().split("\n") if path.exists() else []
            for station in runs.keys() - announced:
                logger.warning("%s", runs[station].message)
                lines = [f"flawgate: {runs[station].message}"]
                # In a thread, because a slow webhook must not delay a model swap.
                fields = {"station": station or None}
                threading.Thread(target=send_event, args=("invalid_frames", lines), kwargs=fields).start()
            if not runs:
                path.unlink()
            elif runs.keys() != set(announced):
                path.write_text("\n".join(runs))

    def _read_other_states(self) -> list[_WorkerState]:
        paths = (path for path in self._directory.glob("*.json") if path != self._path)
        return [_STATE_ADAPTER.validate_json(p.read_bytes()) for p in paths if psutil.pid_exists(int(p.stem))]


def _find_invalid_runs(states: Sequence[_WorkerState]) -> list[Alarm]:
    alarms, expiry_ms = [], 1000 * (time.time() - EXPIRY_SECONDS)
    for station in sorted({station for state in states for station in state.invalid_frames}):
        last_valid_ms = max(state.last_valid_ms.get(station, 0) for state in states)
        frames = (frame for state in states for frame in state.invalid_frames.get(station, ()))
        run = sorted(frame for frame in frames if frame[0] > last_valid_ms)
        if len(run) >= INVALID_RUN_LENGTH and run[-1][0] > expiry_ms:
            source = f" of station {station}" if station else ""
            message = f"The last {INVALID_RUN_LENGTH} frames{source} were not inspected: {run[-1][1]}"
            alarms.append(Alarm("invalid_frames", message.rstrip(".") + ".", station))
    return alarms
