"""The challenger's child process, so that its crash, its memory and its GIL are not the worker's.

The parent sends pickles over a socket pair: a `Setup`, then each `LivePart` or None, which gets a `Reply`.
"""

import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import cv2

from flawgate.errors import ModelError, SettingsError, StorageError
from flawgate.monitoring.shadow.comparer import PartComparer, ReviewRequest
from flawgate.monitoring.shadow.parts import LivePart
from flawgate.monitoring.shadow.status import ShadowStatus
from flawgate.registry.registry import open_registry
from flawgate.registry.shadow_pointer import ShadowEntry
from flawgate.settings.store import StoreSettings

REPLY_TIMEOUT_SECONDS = 300.0
_ENTRY_POINT = f"from {__name__} import serve_parent; serve_parent()"


class Setup(NamedTuple):
    registry_url: str
    entry: ShadowEntry
    cache_directory: Path
    max_image_bytes: int


class Reply(NamedTuple):
    cpu_seconds: float
    """The total of the process so far."""
    is_sampling: bool = False
    status: ShadowStatus | None = None
    """Set whenever it has been computed again."""
    reviews: list[ReviewRequest] | None = None
    """None unless a part was compared."""
    problem: str | None = None


class ChallengerExitedError(ModelError):
    """The process has exited, or was killed because it did not reply."""

    def __init__(self, message: str, is_crash: bool) -> None:
        super().__init__(message)
        self.is_crash = is_crash


class ChallengerProcess:
    def __init__(self, setup: Setup) -> None:
        self._socket, child_socket = socket.socketpair()
        with child_socket:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _ENTRY_POINT],
                stdin=child_socket.fileno(),
                # In a Bento, flawgate is importable only through the worker's own sys.path.
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OMP_NUM_THREADS": "1"},
                process_group=0,  # Ctrl-C reaches only the service, which then kills this process.
            )
        _lower_priority(self._process.pid, setup.entry.trial.idle_priority)
        self._socket.settimeout(REPLY_TIMEOUT_SECONDS)
        self._stream = self._socket.makefile("rwb")
        pickle.dump(setup, self._stream)

    def exchange_message(self, part: LivePart | None) -> Reply:
        """Send `part`, or None to poll the status, and wait for the reply. Raises ChallengerExitedError."""
        try:
            pickle.dump(part, self._stream)
            self._stream.flush()
            return pickle.load(self._stream)
        except TimeoutError:
            message = f"The challenger did not reply within {REPLY_TIMEOUT_SECONDS:g} s."
            raise ChallengerExitedError(message, is_crash=False) from None
        except (OSError, EOFError, pickle.UnpicklingError):
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(REPLY_TIMEOUT_SECONDS)
            status = self._process.returncode
            # These signals come from outside, such as from the kernel when memory runs out.
            is_crash = status not in (None, -signal.SIGKILL, -signal.SIGTERM)
            raise ChallengerExitedError(f"The challenger exited with status {status}.", is_crash) from None

    def kill(self) -> None:
        """Make `exchange_message` raise. Any thread may call this."""
        self._process.kill()

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        with suppress(OSError):
            self._stream.close()
        self._socket.close()


def _lower_priority(pid: int, idle_priority: bool) -> None:
    """The process has one thread at this point, and those that it starts inherit its priority."""
    with suppress(OSError):
        Path(f"/proc/{pid}/oom_score_adj").write_text("1000")
    if idle_priority:
        with suppress(OSError):
            os.setpriority(os.PRIO_PROCESS, pid, 19)
            if hasattr(os, "SCHED_IDLE"):
                os.sched_setscheduler(pid, os.SCHED_IDLE, os.sched_param(0))


def serve_parent() -> None:
    """Answer the parent's messages on standard input, which is a socket, until it is closed."""
    threading.Thread(target=_exit_with_parent, args=(os.getppid(),), daemon=True).start()
    cv2.setNumThreads(1)
    stream = socket.socket(fileno=sys.stdin.fileno()).makefile("rwb")
    with suppress(EOFError, ConnectionError):
        setup: Setup = pickle.load(stream)
        comparer = None
        while True:
            part = pickle.load(stream)
            try:
                comparer = comparer or _load_comparer(setup)
                status = comparer.status if comparer.refresh_status() else None
                reviews = comparer.compare_part(part) if part else None
                reply = Reply(time.process_time(), comparer.is_sampling, status, reviews)
            except (StorageError, SettingsError, OSError, ModelError) as error:
                # A model error on a part, such as NaN in the output, counts as a crash.
                if comparer and isinstance(error, ModelError):
                    sys.exit(f"The challenger failed on a part. {error}")
                reply = Reply(time.process_time(), problem=str(error))
            pickle.dump(reply, stream)
            stream.flush()


def _load_comparer(setup: Setup) -> PartComparer:
    registry = open_registry(StoreSettings(url=setup.registry_url), Path.cwd())
    return PartComparer(registry, setup.entry, setup.cache_directory, setup.max_image_bytes)


def _exit_with_parent(parent_pid: int) -> None:
    """A process that hangs in native code would not notice that its socket is closed."""
    while os.getppid() == parent_pid:
        time.sleep(1)
    os._exit(0)
