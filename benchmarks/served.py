"""Shared by the serving benchmarks: model preparation, server processes, and load generation with wrk."""

import argparse
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import psutil
import urllib3

from benchmarks.mosaics import write_mosaics
from flawgate.artifacts.candidates import (
    CANDIDATE_FILE,
    MODEL_DIRECTORY,
    EvaluatedCandidate,
    TrainedCandidate,
)
from flawgate.artifacts.digests import compute_model_digest
from flawgate.artifacts.judgement import Judgement
from flawgate.artifacts.splits import SplitLists
from flawgate.dataset.versions import open_dataset
from flawgate.evaluation.comparison import Comparison
from flawgate.imaging.framing import Framing
from flawgate.registry.registry import open_registry
from flawgate.registry.version import Lineage
from flawgate.settings.inspection import InspectionSettings
from flawgate.settings.store import StoreSettings

STORED_OUTPUTS = {"PYTHONPATH": str(Path(__file__).with_name("stored_outputs"))}
"""The environment in which a server's network returns stored outputs at once."""

_BOUNDARY = "benchmark-7f3a9c"
_WRK_SCRIPT = """
local requests, index = {}, 0
function init(arguments)
  for number = 1, tonumber(arguments[2]) do
    local file = io.open(arguments[1] .. "/" .. number, "rb")
    local headers = {["Content-Type"] = "multipart/form-data; boundary=BOUNDARY"}
    requests[number] = wrk.format("POST", "/predict", headers, file:read("*a"))
    file:close()
  end
end
function request()
  index = index % #requests + 1
  return requests[index]
end
function done(summary, latency)
  local e = summary.errors
  print(string.format("[%d, %f, %f, %f, %d]", summary.requests, summary.duration / 1e6,
    latency:percentile(50) / 1e3, latency:percentile(99) / 1e3,
    e.connect + e.read + e.write + e.status + e.timeout))
end
""".replace("BOUNDARY", _BOUNDARY)


def create_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("trained", type=Path, help="the output of `train`, such as build/trained/yolov8n")
    parser.add_argument("--data", type=Path, default=Path("data"))
    parser.add_argument("--splits", type=Path, default=Path("build/split.json"))
    parser.add_argument("--work", type=Path, help="a directory that caches the exports between runs")
    return parser


class LoadResult(NamedTuple):
    requests: int
    seconds: float
    p50_ms: float
    p99_ms: float
    cpu_ms: float
    """The server's CPU time per request."""
    busiest_process_ms: float
    """The part of `cpu_ms` that falls to the busiest process."""

    @property
    def rate(self) -> float:
        return self.requests / self.seconds


class Server(NamedTuple):
    url: str
    process: psutil.Process

    def get_cpu_seconds(self) -> dict[int, float]:
        """Return the CPU time of the server and of each descendant, by process id."""
        seconds = {}
        for process in (self.process, *self.process.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                seconds[process.pid] = sum(process.cpu_times()[:2])
        return seconds

    def get_cpu_seconds_since(self, before: dict[int, float]) -> list[float]:
        return [seconds - before.get(pid, 0) for pid, seconds in self.get_cpu_seconds().items()]

    def get_memory_mb(self) -> float:
        return sum(worker.memory_info().rss for worker in self.process.children()) / 1e6


class BenchmarkContext:
    def __init__(self, options: argparse.Namespace) -> None:
        self._temporary_directory = tempfile.TemporaryDirectory()
        self.work = (options.work or Path(self._temporary_directory.name)).resolve()
        self.data, self.splits = options.data.resolve(), options.splits.resolve()
        self.dataset, self.lists = open_dataset(self.data), SplitLists.load(self.splits)
        self.test = self.lists.get_samples("test", self.dataset)

    def prepare_workspace(self, trained: Path, size: int | None = None) -> Path:
        """Return a workspace whose champion is `trained`, exported at `size` or else at its training size."""
        candidate = TrainedCandidate.load_from_directory(trained)
        framing = Framing(width=size, height=size) if size else candidate.network.framing
        root = self.work / f"{candidate.name}-{framing.width}-{compute_model_digest(trained)[:8]}"
        if (root / "dvc.yaml").exists():
            return root
        # Imported late, so that a machine that only serves cached exports needs no OpenVINO.
        from flawgate.steps.evaluate import evaluate_candidate
        from flawgate.steps.export import export_candidate

        shutil.rmtree(root, ignore_errors=True)
        shutil.copytree(trained, root / "trained", copy_function=shutil.copyfile)
        if (tiles_per_side := round(framing.width / candidate.network.framing.width)) > 1:
            write_mosaics(
                self.dataset, self.lists, tiles_per_side, framing.width, root / "data", root / "split.json"
            )
        data, splits = self.get_evaluation_data(root)
        network = candidate.network.model_copy(update={"framing": framing})
        changes = {"network": network} | (
            {"data_digest": open_dataset(data).digest} if tiles_per_side > 1 else {}
        )
        candidate.model_copy(update=changes).save(root / "trained" / CANDIDATE_FILE)
        export_candidate(root / "trained", root / "exported")
        candidate = evaluate_candidate(root / "exported", data, splits, InspectionSettings(), root)
        if not candidate.validation:
            raise SystemExit(f"{candidate.name} failed: {candidate.failure}")
        _register_champion(root, candidate)
        return root

    def get_evaluation_data(self, workspace: Path) -> tuple[Path, Path]:
        """Return the paths of the data and the splits: the workspace's mosaics, if it has any."""
        paths = workspace / "data", workspace / "split.json"
        return paths if paths[1].exists() else (self.data, self.splits)

    @cached_property
    def _body_directory(self) -> Path:
        directory = Path(self._temporary_directory.name) / "bodies"
        directory.mkdir()
        for number, sample in enumerate(self.test, start=1):
            image = (f"part{sample.suffix}", self.dataset.image_bytes(sample))
            (directory / str(number)).write_bytes(
                urllib3.encode_multipart_formdata({"image": image}, _BOUNDARY)[0]
            )
        (directory / "load.lua").write_text(_WRK_SCRIPT)
        return directory

    def run_load(self, server: Server, clients: int, seconds: int) -> LoadResult:
        """Run closed-loop clients that cycle through the test images."""
        settings = [
            "-t1",
            f"-c{clients}",
            f"-d{seconds}s",
            "--timeout=30s",
            f"-s{self._body_directory / 'load.lua'}",
        ]
        before = server.get_cpu_seconds()
        command = ["wrk", *settings, server.url, "--", str(self._body_directory), str(len(self.test))]
        output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        requests, duration, p50_ms, p99_ms, errors = json.loads(output.splitlines()[-1])
        if errors or not requests:
            raise SystemExit(f"{errors} of {requests} requests failed:\n{output}")
        cpu_ms = [1000 * seconds / requests for seconds in server.get_cpu_seconds_since(before)]
        return LoadResult(requests, duration, p50_ms, p99_ms, sum(cpu_ms), max(cpu_ms))

    def count_mean_boxes(self, server: Server) -> float:
        """Return the mean detection count, as a sanity check that the servers do comparable work."""
        files = [(f"part{sample.suffix}", self.dataset.image_bytes(sample)) for sample in self.test[:20]]
        replies = [
            urllib3.request("POST", f"{server.url}/predict", fields={"image": file}, timeout=120).json()
            for file in files
        ]
        return sum(len(reply["detections"]) for reply in replies) / len(replies)


def copy_workspace(workspace: Path, suffix: str, change_model: Callable[[Path], None]) -> Path:
    """Return a workspace whose champion is that of `workspace`, after `change_model` edited its directory."""
    root = workspace.with_name(f"{workspace.name}-{suffix}")
    if not (root / "dvc.yaml").exists():
        shutil.rmtree(root, ignore_errors=True)
        shutil.copytree(workspace / MODEL_DIRECTORY, root / MODEL_DIRECTORY, copy_function=shutil.copyfile)
        change_model(root / MODEL_DIRECTORY)
        _register_champion(root, EvaluatedCandidate.load_from_directory(workspace))
    return root


def build_flawgate_command(*arguments: object) -> list[str]:
    return [str(Path(sys.executable).with_name("flawgate")), *map(str, arguments)]


@contextmanager
def run_server(command: Sequence[str], cwd: Path, **variables: str) -> Iterator[Server]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    address = ["--host", "127.0.0.1", "--port", str(port)]
    log = cwd / f"server-{port}.log"
    with (
        log.open("w") as output,
        subprocess.Popen(
            [*command, *address], cwd=cwd, env=os.environ | variables, stdout=output, stderr=output
        ) as process,
    ):
        try:
            server, deadline = (
                Server(f"http://127.0.0.1:{port}", psutil.Process(process.pid)),
                time.time() + 180,
            )
            while not _is_ready(server):
                if process.poll() is not None or time.time() > deadline:
                    raise SystemExit(f"The server did not start:\n{log.read_text()}")
                time.sleep(0.1)
            yield server
        finally:
            process.terminate()


def _is_ready(server: Server) -> bool:
    """Also require idle workers, because one can respond while the others are still loading."""
    with suppress(urllib3.exceptions.HTTPError):
        if urllib3.request("GET", f"{server.url}/readyz", retries=False, timeout=5).status != 200:
            return False
        before = server.get_cpu_seconds()
        time.sleep(0.3)
        return max(server.get_cpu_seconds_since(before)) < 0.03
    return False


def _register_champion(root: Path, candidate: EvaluatedCandidate) -> None:
    """No Bento is built, because none is served."""
    assert candidate.validation is not None
    registry, reason = open_registry(StoreSettings(), root), "For a benchmark."
    lineage = Lineage(
        candidate=candidate.name,
        architecture=candidate.settings.title,
        data_version=candidate.data_version,
        data_digest=candidate.data_digest,
        recipe=candidate.recipe,
        settings={},
        code_version="",
    )
    comparison = Comparison(verdict="promote", reasons=(reason,))
    judgement = Judgement(
        key="", champion=None, comparison=comparison, test=None, validation=candidate.validation
    )
    registry.register_model(root / MODEL_DIRECTORY, lambda *_: b"", lineage, judgement)
    registry.promote_version("1", expected_generation=0, reason=reason, by_gate=False, sets_new_best=True)
    (root / "params.yaml").write_text("candidates: {served: {}}\n")
    (root / "dvc.yaml").touch()
