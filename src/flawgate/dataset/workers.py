"""Spreads work on single images over the cores."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from typing import Any

from flawgate.errors import FlawgateError
from flawgate.progress import track

_WORKERS = min(4, os.cpu_count() or 1)  # Each may hold a whole frame several times over.
_ITEMS_PER_TASK = 32

_work: Callable[[Any], Any]


@contextmanager
def for_each[Item, Result](
    work: Callable[[Item], Result], items: Sequence[Item], description: str, *, may_fork: bool
) -> Iterator[Iterator[Result]]:
    """Starts at once, and gives the results in order. `may_fork`: `work` shares no open file or connection.

    Small images cost mostly Python's own time, which threads can't share out. Large ones don't.
    """
    pool: Executor
    if may_fork and sys.platform == "linux" and len(items) >= 4 * _WORKERS * _ITEMS_PER_TASK:
        pool = ProcessPoolExecutor(_WORKERS, multiprocessing.get_context("fork"), _start_worker, (work,))
        work = _do_work
    else:
        pool = ThreadPoolExecutor(_WORKERS)
    try:
        yield track(pool.map(work, items, chunksize=_ITEMS_PER_TASK), description, len(items))
    except BrokenProcessPool:
        raise FlawgateError(
            "A worker was killed, perhaps for want of memory. Nothing was imported."
        ) from None
    finally:
        pool.shutdown(cancel_futures=True)


def _start_worker(work: Callable[[Any], Any]) -> None:
    global _work
    _work = work
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _do_work(item: Any) -> Any:
    return _work(item)


def _end_with_parent() -> None:
    """A worker that outlived a killed import would hold the workspace's lock for ever."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
