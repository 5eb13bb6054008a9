"""Starts and calls the real BentoML server."""

import subprocess
import time
from contextlib import contextmanager
from typing import NamedTuple

import urllib3
from prometheus_client.parser import text_string_to_metric_families

from tests.support import free_port, wait_until_ready

_POOL = urllib3.PoolManager(maxsize=16, retries=False, timeout=60)


class Server(NamedTuple):
    url: str
    pid: int
    api_key: str | None

    def request(self, method, path, headers=(), **request):
        authorization = {"Authorization": f"Bearer {self.api_key}"} if self.api_key else {}
        return _POOL.request(method, self.url + path, headers=authorization | dict(headers), **request)

    def post(self, body=None, query="", **request):
        return self.request("POST", f"/predict{query}", **({} if body is None else {"body": body}), **request)

    def reconnect(self):
        _POOL.clear()

    def get_status(self):
        return self.request("GET", "/status").json()

    def get_metric(self, name, **labels):
        families = text_string_to_metric_families(self.request("GET", "/metrics").data.decode())
        samples = (sample for family in families for sample in family.samples if sample.name == name)
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())


@contextmanager
def run_server(command, cwd, environment, stderr=None):
    port = free_port()
    with subprocess.Popen([*command, "--port", str(port)], cwd=cwd, env=environment, stderr=stderr) as server:
        try:
            wait_until_ready(f"http://127.0.0.1:{port}/readyz", server)
            yield Server(f"http://127.0.0.1:{port}", server.pid, environment.get("FLAWGATE_API_KEY"))
        finally:
            server.terminate()


def wait_until(predicate, timeout_seconds=90):
    deadline = time.monotonic() + timeout_seconds
    while not (value := predicate()):
        assert time.monotonic() < deadline, f"the predicate was still false after {timeout_seconds} s"
        time.sleep(0.05)
    return value
