"""A real PostgreSQL server on loopback."""

import os
import secrets
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import psycopg
import pytest

from tests.serving.servers import wait_until
from tests.support import free_port


class PostgresqlServer:
    """Keeps its address, password and data across restarts."""

    def __init__(self, directory, options):
        self.port, self.password = free_port(), secrets.token_hex(16)
        self._directory, self._options, self._account = directory, options, {}
        self._programs = Path(shutil.which("postgres")).resolve().parent
        if os.geteuid() == 0:
            # PostgreSQL requires an unprivileged user, who cannot read an installation in root's home.
            self._account = {"user": 65534, "group": 65534, "extra_groups": []}
            os.chown(directory, 65534, 65534)
            if self._programs.is_relative_to(Path.home()):
                ignored = shutil.ignore_patterns("include", "doc", "man", "terminfo", "locale", "*.a")
                shutil.copytree(self._programs.parent, directory / "programs", symlinks=True, ignore=ignored)
                self._programs = directory / "programs/bin"
        (directory / "password").write_text(self.password)
        options = ["--username=flawgate", "--pwfile=password", "--auth=password", "--encoding=UTF8"]
        assert self._start_program("initdb", "--no-locale", "--no-sync", *options).wait() == 0

    def get_url(self, database="postgres"):
        return f"postgresql://flawgate:{self.password}@127.0.0.1:{self.port}/{database}"

    def create_database(self):
        """Return the URL of a new, empty database."""
        name = f"test_{secrets.token_hex(6)}"
        with psycopg.connect(self.get_url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.get_url(name)

    def start(self):
        options = ["-h", "127.0.0.1", "-p", str(self.port), "-k", "", *self._options]
        self._process = self._start_program("postgres", *options)
        wait_until(self._accepts_connections)

    def stop(self):
        self._process.send_signal(signal.SIGQUIT)
        self._process.wait()

    def _accepts_connections(self):
        assert self._process.poll() is None, (self._directory / "server.log").read_text()
        try:
            psycopg.connect(self.get_url()).close()
        except psycopg.OperationalError:
            return False
        return True

    def _start_program(self, name, *arguments):
        with (self._directory / "server.log").open("a") as log:
            command = [self._programs / name, "-D", "data", *arguments]
            return subprocess.Popen(command, cwd=self._directory, stdout=log, stderr=log, **self._account)


@contextmanager
def run_postgresql(*options):
    with tempfile.TemporaryDirectory(prefix="flawgate-postgresql-") as directory:
        server = PostgresqlServer(Path(directory), options)
        try:
            server.start()
            yield server
        finally:
            server.stop()


@pytest.fixture(scope="session")
def postgresql_server():
    if not shutil.which("postgres"):
        pytest.skip("the `postgres` server program is not on PATH")
    with run_postgresql("-c", "fsync=off") as server:
        yield server


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.end_to_end)])
def database_url(request, tmp_path):
    """An empty database of each kind."""
    if request.param == "sqlite":
        return str(tmp_path / "inspections.sqlite")
    return request.getfixturevalue("postgresql_server").create_database()
