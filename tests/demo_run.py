"""One real run of `flawgate demo`, shared by the tests that need trained models."""

import os
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

import pytest
from filelock import FileLock

from flawgate.workspace.layout import WorkspaceLayout
from tests.support import SCRIPTS


class DemoRun(NamedTuple):
    root: Path
    output: str
    network_log: list[str]


def guarded_environment(directory):
    """A new user's: an empty home, no switch against telemetry, and the network guard in every process."""
    shutil.copy(Path(__file__).with_name("network_guard.py"), directory / "sitecustomize.py")
    kept = {name: os.environ[name] for name in ("OMP_NUM_THREADS",) if name in os.environ}
    kept["PATH"] = os.pathsep.join(entry for entry in os.get_exec_path() if entry != str(SCRIPTS))
    return {
        **kept,
        "HOME": str(directory),
        "PYTHONPATH": str(directory),
        "NETWORK_LOG": str(directory / "network.log"),
    }


@pytest.fixture(scope="session")
def demo_run(tmp_path_factory):
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    directory = Path(os.environ.get("FLAWGATE_TEST_DEMO") or shared / "demo")
    home, root, output = directory / "home", directory / "brake pipes", directory / "output.txt"
    with FileLock(directory / "lock"):
        if not output.exists():
            home.mkdir(exist_ok=True)
            output.write_text(run_demo(root, home))
    return DemoRun(root, output.read_text(), (home / "network.log").read_text().splitlines())


def run_demo(root, home):
    result = subprocess.run(
        [SCRIPTS / "flawgate", "demo", root],
        env=guarded_environment(home),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert result.returncode == 0, result.stdout
    return result.stdout


@pytest.fixture
def workspace(demo_run, tmp_path):
    """A copy of the demo's workspace, whose champion is version 1."""
    return WorkspaceLayout(shutil.copytree(demo_run.root, tmp_path / "workspace"))
