"""The state of one worker process: its model, its queue and its monitor."""

import math
import threading
import time
from typing import Any

import cv2
import psutil

from flawgate.errors import ImageError
from flawgate.inference.devices import count_usable_cores, get_cuda_error
from flawgate.inspection.inspector import Inspector
from flawgate.monitoring.alarms import Alarm
from flawgate.monitoring.log.writer import LogWriter
from flawgate.monitoring.memory import MIB, ImageMemory, compute_memory_limits, read_memory_limit
from flawgate.monitoring.monitor import Monitor
from flawgate.monitoring.observation import Observation, Tags
from flawgate.monitoring.shadow.runner import ShadowRunner
from flawgate.serving.admission import InspectionQueue
from flawgate.serving.options import Options, parse_options
from flawgate.serving.reloading import ModelReloader
from flawgate.serving.replies import build_reply, build_response_body
from flawgate.serving.uploads import Upload
from flawgate.serving.watching import DirectoryWatcher
from flawgate.settings.service import ServiceSettings

_POLL_INTERVAL_SECONDS = 0.5
# A worker holds the GIL for up to a quarter of the time that a small image takes.
_CORES_PER_WORKER = 4
_BYTES_PER_WORKER = 1536 * MIB
_GPU_PROCESS_BYTES = 2560 * MIB
_GPU_BUFFER_BYTES = 96 * MIB


def count_workers(settings: ServiceSettings) -> int:
    if settings.workers:
        return settings.workers
    core_count = count_usable_cores()
    # With a GPU, the workers only parse and decode. Two cores are left for its process and for the kernel.
    by_cores = core_count - 2 if _uses_cuda(settings) else round(core_count / _CORES_PER_WORKER)
    return max(1, min(by_cores, _read_worker_memory(settings) // _BYTES_PER_WORKER))


def _uses_cuda(settings: ServiceSettings) -> bool:
    return settings.device != "cpu" and not get_cuda_error()


def _read_worker_memory(settings: ServiceSettings) -> int:
    """Return the bytes that all workers together may use."""
    return read_memory_limit() - (_GPU_PROCESS_BYTES if _uses_cuda(settings) else 0)


def create_reloader(settings: ServiceSettings) -> ModelReloader:
    core_count = math.ceil(count_usable_cores() / count_workers(settings))
    return ModelReloader(settings.registry, settings.device, core_count)


class Worker:
    def __init__(self, settings: ServiceSettings) -> None:
        cv2.setNumThreads(1)  # Images are already processed in parallel.
        self.settings = settings
        self._reloader = create_reloader(settings)
        self.registry = self._reloader.registry
        worker_count, idle_bytes = count_workers(settings), psutil.Process().memory_info().rss
        idle_bytes += _GPU_BUFFER_BYTES if _uses_cuda(settings) else 0
        self.limits = compute_memory_limits(_read_worker_memory(settings), worker_count, idle_bytes)
        self.memory = ImageMemory(self.limits.images)
        self.log_writer = LogWriter(settings.log) if settings.log.is_active else None
        self.monitor = Monitor(settings.capture, worker_count, self.memory, self.log_writer)
        self.shadow: ShadowRunner | None = None
        if self.registry:
            self.shadow = ShadowRunner(
                self.registry, worker_count, lambda: self.inspector.version, self.log_writer
            )
            self.monitor.add_observer(self.shadow)
        self.queue = InspectionQueue(self.inspector.detector.concurrency)
        self._watcher: DirectoryWatcher | None = None
        if self.log_writer and settings.watch.directory:
            self._watcher = DirectoryWatcher(self, self.log_writer, settings.watch.directory)
        self._stop_event = threading.Event()
        self.update_status()
        threading.Thread(target=self._poll_registry, name="reloader", daemon=True).start()

    @property
    def inspector(self) -> Inspector:
        """The model in service. A reload replaces it, so read it once for each request."""
        return self._reloader.model.inspector

    def stop(self) -> None:
        self._stop_event.set()
        if self._watcher:
            self._watcher.stop()
        self.queue.shutdown()
        if self.shadow:
            self.shadow.stop()
        self.monitor.stop()

    async def inspect_upload(self, upload: Upload, start_time: float) -> bytes:
        """Return the JSON response body. One model inspects all the images. Raises HttpError."""
        inspector = self.inspector
        options = parse_options(upload.options, inspector)
        replies = await self.queue.map_images(
            lambda content: build_reply(self._inspect_image(inspector, options, content, start_time)),
            upload.images,
        )
        return build_response_body(replies, upload.is_batch)

    def inspect_frame(self, content: bytes, tags: Tags, source_file: str | None = None) -> Observation:
        """Inspect the image file `content` on the calling thread, and pass it to the observers."""
        return self._inspect_image(
            self.inspector, Options(tags, source_file=source_file), content, time.perf_counter()
        )

    def update_status(self) -> dict[str, Any]:
        """Update the gauges, and return the body of `/status`."""
        # Read first: a reload replaces the model before it clears the problem.
        reload_problem = self._reloader.problem
        inspector, _, reference = self._reloader.model
        problem = reload_problem or inspector.detector.notice
        watch = self._watcher.get_status() if self._watcher else None
        alarms = (
            [Alarm("stale_model", f"Version {inspector.version} is in service. {problem}")] if problem else []
        )
        if watch and watch["problem"]:
            alarms.append(Alarm("watch", watch["problem"]))
        return {
            "model": inspector.version,
            "classes": inspector.detector.card.network.classes,
            "thresholds": inspector.thresholds,
            **inspector.detector.backend._asdict(),
            "problem": problem,
            "watch": watch,
            **self.monitor.update_state(inspector.version, reference, alarms),
        }

    def _inspect_image(
        self, inspector: Inspector, options: Options, content: bytes, start_time: float
    ) -> Observation:
        tags, thresholds, raw_format, source_file = options
        min_confidence = self.monitor.compute_min_confidence(inspector)
        result = error = None
        try:
            image = raw_format.read_array(content) if raw_format else content
            with self.memory.reserve_for_image(content, raw_format, inspector.detector.card.network.framing):
                result = inspector.inspect_image(image, thresholds, min_confidence=min_confidence)
        except ImageError as caught:
            # The frames of a traceback reference the pixels.
            error = caught.with_traceback(None)
            error.__cause__ = error.__context__ = None
        latency_seconds = time.perf_counter() - start_time
        observation = Observation(
            inspector.version, result, error, content, tags, latency_seconds, raw_format, source_file
        )
        self.monitor.observe(observation)
        return observation

    def _poll_registry(self) -> None:
        while not self._stop_event.wait(_POLL_INTERVAL_SECONDS):
            if self._reloader.reload_if_changed():
                self.monitor.drift.clear_predictions()
            self.update_status()
