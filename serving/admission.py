"""Admission control: a thread pool whose backlog is bounded in length and in estimated waiting time."""

import asyncio
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from queue import SimpleQueue
from typing import Any

from flawgate.serving.http_error import OverloadedError

MAX_QUEUED_IMAGES = 128
MAX_WAIT_SECONDS = 2.0

_SMOOTHING_FACTOR = 0.2


class InspectionQueue:
    """Call its methods from the event loop only.

    ThreadPoolExecutor would take several locks for each image, and wake the loop for each result.
    """

    def __init__(self, thread_count: int) -> None:
        self._pending_count = 0
        self._seconds_per_image = 0.0
        self._jobs: SimpleQueue[tuple[asyncio.Future, Callable[[bytes], Any], bytes] | None] = SimpleQueue()
        self._finished: deque[tuple[asyncio.Future, Any, float]] = deque()
        self._is_wakeup_pending = False
        self._threads = [
            threading.Thread(target=self._run_jobs, name="inspection", daemon=True)
            for _ in range(thread_count)
        ]
        for thread in self._threads:
            thread.start()

    def check_capacity(self) -> None:
        queued_count = self._pending_count - len(self._threads)
        wait_seconds = queued_count * self._seconds_per_image / len(self._threads)
        if queued_count >= MAX_QUEUED_IMAGES or wait_seconds > MAX_WAIT_SECONDS:
            raise OverloadedError

    async def map_images[T](self, inspect: Callable[[bytes], T], images: Sequence[bytes]) -> list[T]:
        """Run `inspect` on each image in the pool, and return the results in order."""
        self.check_capacity()
        loop = asyncio.get_running_loop()
        self._pending_count += len(images)
        futures = [loop.create_future() for _ in images]
        for future, image in zip(futures, images, strict=True):
            self._jobs.put((future, inspect, image))
        # Every job is awaited, so that the request's bytes stay counted while any job holds them.
        results = [await future for future in futures]
        for result in results:
            if isinstance(result, Exception):
                raise result
        return results

    def shutdown(self) -> None:
        """Finish the queued jobs, and end the threads."""
        for _ in self._threads:
            self._jobs.put(None)
        for thread in self._threads:
            thread.join()

    def _run_jobs(self) -> None:
        while self._run_next_job():
            pass

    def _run_next_job(self) -> bool:
        """Return False at shutdown. It is a method of its own, so that an idle thread references no image."""
        if not (job := self._jobs.get()):
            return False
        future, inspect, image = job
        start = time.perf_counter()
        try:
            result = inspect(image)
        except Exception as error:
            result = error
        self._finished.append((future, result, time.perf_counter() - start))
        if not self._is_wakeup_pending:
            self._is_wakeup_pending = True
            future.get_loop().call_soon_threadsafe(self._deliver_results)
        return True

    def _deliver_results(self) -> None:
        self._is_wakeup_pending = False  # Cleared first, so that no result is left behind.
        while self._finished:
            future, result, seconds = self._finished.popleft()
            self._pending_count -= 1
            self._seconds_per_image += _SMOOTHING_FACTOR * (seconds - self._seconds_per_image)
            if not future.cancelled():
                future.set_result(result)
