"""A real MinIO server on loopback."""

import os
import secrets
import shutil
import subprocess
from contextlib import contextmanager
from typing import NamedTuple

import pytest
from minio import Minio

from tests.support import free_port, wait_until_ready


class Bucket(NamedTuple):
    name: str
    endpoint: str
    client: Minio


class MinioServer:
    """Keeps its address, credentials and data across restarts."""

    def __init__(self, data_directory):
        if not shutil.which("minio"):
            pytest.skip("the `minio` server program is not on PATH")
        self.data_directory, self.address = data_directory, f"127.0.0.1:{free_port()}"
        self.user, self.password = secrets.token_hex(8), secrets.token_hex(16)

    def start(self):
        options = {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off"}
        self._process = subprocess.Popen(
            ["minio", "server", self.data_directory, "--address", self.address],
            env={**os.environ, **options, "MINIO_ROOT_USER": self.user, "MINIO_ROOT_PASSWORD": self.password},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        wait_until_ready(f"http://{self.address}/minio/health/cluster", self._process)

    def stop(self):
        self._process.kill()
        self._process.wait()

    @contextmanager
    def run_server(self):
        try:
            self.start()
            yield self
        finally:
            self.stop()


@pytest.fixture(scope="session")
def minio_server(tmp_path_factory):
    with MinioServer(tmp_path_factory.mktemp("minio")).run_server() as server:
        yield server.address, server.user, server.password


@pytest.fixture
def bucket(minio_server, monkeypatch):
    """A new, empty bucket, with its credentials in the environment."""
    address, user, password = minio_server
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", user)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", password)
    client = Minio(endpoint=address, access_key=user, secret_key=password, secure=False)
    name = f"test-{secrets.token_hex(6)}"
    client.make_bucket(bucket_name=name)
    return Bucket(name, f"http://{address}", client)
