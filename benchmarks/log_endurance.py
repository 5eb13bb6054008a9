"""Compares the log's rows with the replies of a real service under load, with two workers and a stub model.

The `full-disk` scenario needs `bwrap`.
"""

import argparse
import http.client
import json
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from itertools import count
from pathlib import Path

import psutil

from flawgate.monitoring.log.store import InspectionLog
from flawgate.registry.registry import open_registry
from flawgate.settings.store import StoreSettings
from tests.inference.stand_in import DARK, LIGHT, register, write_stand_in
from tests.postgresql_server import run_postgresql
from tests.registry.publishing import promote_version
from tests.serving.servers import Server, run_server, wait_until
from tests.support import command_environment

_CLIENT_COUNT = 8


class Load:
    """Clients that record each reply: 5% of the frames fail, and 1% are unreadable."""

    def __init__(self, server: Server, failed_image: bytes = DARK) -> None:
        self.replies: dict[str, tuple[str, str | None, float]] = {}
        """The disposition, the model and the time of the reply, by inspection id."""
        self.errors = Counter[str]()
        self._server, self._failed_image = server, failed_image
        self._numbers, self._stop_event = count(), threading.Event()

    @contextmanager
    def run_clients(self) -> Iterator[None]:
        with ThreadPoolExecutor(_CLIENT_COUNT) as pool:
            clients = [pool.submit(self._send_requests) for _ in range(_CLIENT_COUNT)]
            try:
                yield
            finally:
                self._stop_event.set()
        for client in clients:
            client.result()

    def wait_for_replies(self, additional_count: int) -> None:
        target_count = len(self.replies) + additional_count
        wait_until(lambda: self.errors or len(self.replies) >= target_count, timeout_seconds=900)

    def _send_requests(self) -> None:
        with closing(http.client.HTTPConnection(self._server.url.removeprefix("http://"))) as connection:
            while not self._stop_event.is_set():
                number = next(self._numbers)
                body = b"unreadable" if number % 100 == 1 else LIGHT if number % 20 else self._failed_image
                try:
                    connection.request("POST", f"/predict?serial=SN{number}", body)
                    reply = json.load(connection.getresponse())
                    disposition = reply.get("disposition", "invalid")
                    self.replies[reply["inspection_id"]] = disposition, reply.get("model"), time.monotonic()
                except (OSError, http.client.HTTPException, KeyError) as error:
                    self.errors[repr(error)] += 1
                    return


@contextmanager
def run_service(work: Path, url: str, *wrapper: str, **variables: str) -> Iterator[Server]:
    settings = {"FLAWGATE_REGISTRY": "registry", "FLAWGATE_WORKERS": "2", "FLAWGATE_LOG_URL": url}
    environment = command_environment(**{"TMPDIR": str(work), **settings, **variables})
    with run_server([*wrapper, sys.executable, "-m", "flawgate.serving"], work, environment) as server:
        yield server


def find_missing_ids(load: Load, url: str) -> tuple[set[str], int]:
    """Return the replies that have no row with their disposition, and the number of rows."""
    with InspectionLog(url) as log:
        rows = {row["inspection_id"]: row["disposition"] for row in log.iterate_inspections()}
        assert log.summarize_inspections()["total"] == len(rows)
    return {key for key, reply in load.replies.items() if rows.get(key) != reply[0]}, len(rows)


def check_clean_stop(work: Path, url: str, request_count: int, disturb: Callable[[Load], None]) -> str:
    with run_service(work, url) as server, (load := Load(server)).run_clients():
        load.wait_for_replies(request_count // 2)
        disturb(load)
        load.wait_for_replies(request_count // 2)
    missing_ids, row_count = find_missing_ids(load, url)
    models = sorted({model for _, model, _ in load.replies.values() if model})
    return (
        f"{len(load.replies)} replies from versions {models}, {load.errors.total()} failed requests, "
        f"{row_count} rows, {len(missing_ids)} replies without a row"
    )


def check_kill(work: Path, url: str) -> str:
    with run_service(work, url) as server, (load := Load(server)).run_clients():
        load.wait_for_replies(3000)
        supervisor = psutil.Process(server.pid)
        for process in (supervisor, *supervisor.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        kill_time = time.monotonic()
    missing_ids, _ = find_missing_ids(load, url)
    age_seconds = max((kill_time - load.replies[key][2] for key in missing_ids), default=0)
    return f"{len(missing_ids)} rows lost, the oldest {age_seconds:.2f} s before the signal"


def check_full_disk(work: Path) -> str:
    """The log and the service's own files share a file system of 8 MB, which the images fill."""
    (disk := work / "disk").mkdir()
    wrapper = ["bwrap", "--dev-bind", "/", "/", "--unshare-pid", "--proc", "/proc", "--die-with-parent"]
    wrapper += ["--size", "8000000", "--tmpfs", str(disk)]
    with run_service(work, str(disk / "log.sqlite"), *wrapper, TMPDIR=str(disk)) as server:
        with (load := Load(server, DARK + bytes(100_000))).run_clients():
            load.wait_for_replies(8000)
        status = server.get_status()["log"]
    return f"{len(load.replies)} replies, {load.errors.total()} failed requests, {status}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenario", choices=["sqlite", "postgresql", "failures", "full-disk"])
    parser.add_argument("--requests", type=int, default=100_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        registry = open_registry(StoreSettings(), work := Path(directory))
        for name in ("pit", "dent"):
            register(registry, write_stand_in(work / name, name))
        promote_version(registry, "1")

        def swap_model(load: Load) -> None:
            promote_version(registry, "2")

        if options.scenario == "sqlite":
            return print(check_clean_stop(work, str(work / "log.sqlite"), options.requests, swap_model))
        if options.scenario == "full-disk":
            return print(check_full_disk(work))
        with run_postgresql() as database:

            def restart_database(load: Load) -> None:
                database.stop()
                load.wait_for_replies(5000)
                database.start()

            if options.scenario == "postgresql":
                return print(check_clean_stop(work, database.create_database(), options.requests, swap_model))
            print(
                "A stopped PostgreSQL:",
                check_clean_stop(work, database.create_database(), 2000, restart_database),
            )
            print("SIGKILL on PostgreSQL:", check_kill(work, database.create_database()))
            print("SIGKILL on SQLite:", check_kill(work, str(work / "log.sqlite")))
            return None


if __name__ == "__main__":
    main()
