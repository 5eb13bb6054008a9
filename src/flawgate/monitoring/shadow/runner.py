"""The worker's side of a shadow trial. A request only adds its frame to a bounded queue."""

import logging
import math
import tempfile
import threading
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from flawgate.errors import FlawgateError, StorageError
from flawgate.inference.devices import count_usable_cores
from flawgate.monitoring.log.writer import LogWriter
from flawgate.monitoring.memory import read_memory_limit
from flawgate.monitoring.observation import Observation
from flawgate.monitoring.shadow.evidence import EvidenceStore, WorkerProgress
from flawgate.monitoring.shadow.parts import LivePart, PartQueue
from flawgate.monitoring.shadow.process import ChallengerExitedError, ChallengerProcess, Reply, Setup
from flawgate.monitoring.shadow.status import ShadowStatus
from flawgate.registry.registry import Registry
from flawgate.registry.shadow_pointer import ShadowEntry, ShadowPointer, Trial

logger = logging.getLogger(__name__)

POINTER_INTERVAL_SECONDS = 2.0
RETRY_DELAY_SECONDS = 5.0
"""It doubles with each consecutive failure."""

_MAX_RETRY_DELAY_SECONDS = 300.0
# The thread polls, because waking it from a request would take the GIL before the reply is sent.
_QUEUE_INTERVAL_SECONDS = 0.1
_IMAGE_MEMORY_FRACTION = 0.125


class ShadowRunner:
    """Follows the shadow pointer from a background thread, and feeds the running trial's challenger."""

    def __init__(
        self,
        registry: Registry,
        worker_count: int,
        get_served_version: Callable[[], str],
        log_writer: LogWriter | None,
    ) -> None:
        self._registry, self._pointer = registry, ShadowPointer(registry.store)
        self._worker_count = worker_count
        self._get_served_version, self._log_writer = get_served_version, log_writer
        self._status = ShadowStatus()
        self._problem: str | None = None
        self._entry: ShadowEntry | None = None
        self._progress: _ProgressWriter | None = None
        self._failure_count = 0
        self._process: ChallengerProcess | None = None
        # The champion's version and the queue, while the challenger accepts parts.
        self._intake: tuple[str, PartQueue] | None = None
        self._stop_event = threading.Event()
        self._thread = threading.Thread(target=self._follow_pointer, name="shadow", daemon=True)
        self._thread.start()

    def observe(self, observation: Observation) -> None:
        intake, result = self._intake, observation.result
        if intake and result and observation.model == intake[0]:
            intake[1].add_frame(observation, result.without_overrides.disposition == "pass")

    def get_status(self) -> ShadowStatus:
        """Return the last known status, without reading the store."""
        return self._status.model_copy(update={"problem": self._problem or self._status.problem})

    def stop(self) -> None:
        self._stop_event.set()
        if process := self._process:
            process.kill()
        self._thread.join(POINTER_INTERVAL_SECONDS)

    def _follow_pointer(self) -> None:
        delay_seconds = 0.0
        while not self._stop_event.wait(delay_seconds):
            try:
                if entry := self._read_runnable_entry():
                    self._run_trial(entry)
                self._problem, self._failure_count = None, 0
                delay_seconds = POINTER_INTERVAL_SECONDS
            except Exception as error:  # No failure of the shadow may reach the service.
                delay_seconds = self._record_failure(str(error))

    def _read_runnable_entry(self) -> ShadowEntry | None:
        """Return the entry of the running trial, if this worker serves its champion."""
        entry = self._pointer.read_latest_entry()
        if entry != self._entry:
            self._entry, self._status = entry, ShadowStatus.from_entry(entry)
            self._progress = None
            if entry and entry.state == "running":
                self._progress = _ProgressWriter(EvidenceStore(self._registry.store, entry.trial.number))
            if self._log_writer:
                # The trial before a running one may have ended since the last poll.
                for ended in self._pointer.list_entries()[-2:]:
                    if ended.state != "running":
                        with suppress(StorageError):
                            self._log_writer.log.cancel_reviews(_get_review_context(ended.trial))
        if entry and entry.state == "running" and entry.trial.champion == self._get_served_version():
            return entry
        return None

    def _run_trial(self, entry: ShadowEntry) -> None:
        """Feed one challenger process until the trial ends, or the service stops."""
        trial, queue, progress = entry.trial, PartQueue(), self._progress
        assert progress is not None
        # This fails if the service may not write evidence, in which case no challenger is loaded.
        progress.write_progress(self._problem)
        core_budget = trial.cpu_share * count_usable_cores() / self._worker_count
        max_image_bytes = int(_IMAGE_MEMORY_FRACTION * read_memory_limit() / self._worker_count)
        with tempfile.TemporaryDirectory(prefix="flawgate-shadow-") as directory:
            setup = Setup(self._registry.url, entry, Path(directory), max_image_bytes)
            process = self._process = ChallengerProcess(setup)
            throttle = _CpuThrottle(core_budget)
            delay_seconds, polled_at, is_poll_due = 0.0, -math.inf, True
            try:
                while not self._stop_event.wait(min(delay_seconds, POINTER_INTERVAL_SECONDS)):
                    if time.monotonic() - polled_at >= POINTER_INTERVAL_SECONDS:
                        polled_at, is_poll_due = time.monotonic(), True
                        if self._read_runnable_entry() != entry:
                            return
                        progress.write_progress(self._problem)
                    if (delay_seconds := throttle.get_delay_seconds()) > 0:
                        continue
                    if (part := queue.pop_part()) or is_poll_due:
                        reply = self._exchange_message(process, part, trial, progress)
                        throttle.record_usage(reply.cpu_seconds)
                        self._intake = (trial.champion, queue) if reply.is_sampling else None
                        is_poll_due = False
                    delay_seconds = 0 if part else _QUEUE_INTERVAL_SECONDS
            finally:
                self._intake = self._process = None
                process.close()

    def _exchange_message(
        self, process: ChallengerProcess, part: LivePart | None, trial: Trial, progress: "_ProgressWriter"
    ) -> Reply:
        try:
            reply = process.exchange_message(part)
        except ChallengerExitedError as error:
            progress.crashes += bool(part and error.is_crash)
            raise
        if reply.problem:
            raise FlawgateError(reply.problem)
        self._status, self._problem = reply.status or self._status, None
        if reply.reviews is not None:
            progress.compared += 1
            self._failure_count = 0
            if self._log_writer:
                for inspection_id, content in reply.reviews:
                    self._log_writer.request_review(inspection_id, content, _get_review_context(trial))
        return reply

    def _record_failure(self, problem: str) -> float:
        """Report `problem`, and return the delay before the next attempt."""
        if self._stop_event.is_set():
            return 0
        if not self._progress:  # The reloader reports a registry that cannot be read.
            self._problem = problem
            return RETRY_DELAY_SECONDS
        if problem != self._problem:
            logger.warning("The shadow trial is interrupted, and replies are not affected. %s", problem)
        self._problem = problem
        with suppress(StorageError, OSError):
            self._progress.write_progress(problem)
        self._failure_count += 1
        return min(_MAX_RETRY_DELAY_SECONDS, RETRY_DELAY_SECONDS * 2 ** min(self._failure_count - 1, 10))


def _get_review_context(trial: Trial) -> str:
    return f"shadow-{trial.number}"


class _CpuThrottle:
    """Limits the child process and the calling thread together to `core_budget` cores on average."""

    def __init__(self, core_budget: float) -> None:
        self._core_budget, self._cpu_seconds = core_budget, time.thread_time()
        self._resume_at = self._started_at = time.monotonic()

    def get_delay_seconds(self) -> float:
        self._started_at = time.monotonic()
        return max(0.0, self._resume_at - self._started_at)

    def record_usage(self, child_cpu_seconds: float) -> None:
        total = child_cpu_seconds + time.thread_time()
        # Counted from the start of the work, so that idle time earns no credit for a later burst.
        self._resume_at = self._started_at + (total - self._cpu_seconds) / self._core_budget
        self._cpu_seconds = total


class _ProgressWriter:
    def __init__(self, evidence_store: EvidenceStore) -> None:
        self.compared = self.crashes = 0
        self._evidence_store, self._worker_id = evidence_store, uuid.uuid4().hex
        self._written: tuple[int, int, str | None] | None = None

    def write_progress(self, problem: str | None) -> None:
        """Store the totals if they have changed."""
        if (state := (self.compared, self.crashes, problem)) != self._written:
            progress = WorkerProgress(
                updated_at=datetime.now(UTC), compared=self.compared, crashes=self.crashes, problem=problem
            )
            self._evidence_store.write_progress(self._worker_id, progress)
            self._written = state
