"""An ordered parallel map that saturates a detector's device."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from flawgate.inference.detector import Proposer


def map_in_parallel[Item, Result](
    detector: Proposer, function: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Result]:
    """Yield `function(item)` in order, on `detector.concurrency` threads, with a bounded read-ahead."""
    pending: deque[Future[Result]] = deque()
    pool = ThreadPoolExecutor(detector.concurrency)
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 4 * detector.concurrency:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
