"""What tests in several directories need."""

import os
import socket
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

SCRIPTS = Path(sys.executable).parent


def command_environment(**extra):
    return {**os.environ, "PATH": f"{SCRIPTS}{os.pathsep}{os.environ['PATH']}", **extra}


def run(program, *arguments, cwd=None, status=0, **environment):
    """Runs `flawgate`, `dvc` or `git` as a user would, and checks how it ended."""
    result = subprocess.run(
        [program, *map(str, arguments)],
        cwd=cwd,
        env=command_environment(**environment),
        capture_output=True,
        text=True,
    )
    assert result.returncode == status, result.stdout + result.stderr
    assert "Traceback" not in result.stderr, result.stderr
    return result


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def wait_until_ready(url, process, seconds=90):
    deadline = time.monotonic() + seconds
    while process.poll() is None and time.monotonic() < deadline:
        try:
            urllib.request.urlopen(url, timeout=2).close()
        except OSError:
            time.sleep(0.1)
        else:
            return
    raise AssertionError(f"{url} did not answer; the server's exit status is {process.poll()}")
