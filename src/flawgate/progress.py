"""Progress with the remaining time, shown where flawgate's logger is enabled for INFO."""

import logging
import sys
from collections.abc import Iterable, Iterator

from tqdm import tqdm

logger = logging.getLogger(__name__)

_LOG_INTERVAL_S = 20


def progress_bar(description: str, total: float, done: float = 0, is_shown: bool = True) -> tqdm:
    """Return a bar on a terminal, and otherwise one that logs periodically. Short work shows nothing."""
    is_enabled = is_shown and logger.isEnabledFor(logging.INFO)
    options = {"desc": description, "total": total, "initial": done, "disable": not is_enabled}
    if sys.stderr.isatty():
        layout = "{desc} {percentage:3.0f}% {bar:24} {remaining} left{postfix}"
        return tqdm(**options, bar_format=layout, delay=1, leave=False, smoothing=0.02)
    return _LoggedProgress(
        **options,
        bar_format="{desc} {percentage:.0f}%, {remaining} left{postfix}",
        delay=_LOG_INTERVAL_S,
        mininterval=_LOG_INTERVAL_S,
        maxinterval=float("inf"),
        smoothing=0,
    )


def track[Item](items: Iterable[Item], description: str, total: int) -> Iterator[Item]:
    with progress_bar(description, total) as bar:
        for item in items:
            yield item
            bar.update()


class _LoggedProgress(tqdm):
    def display(self, msg: str | None = None, pos: int | None = None) -> None:
        logger.info(str(self))

    def close(self) -> None:
        self.disable = True
