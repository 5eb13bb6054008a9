"""The latency that a shadow trial adds to the service.

    python -m benchmarks.shadow_latency WORKSPACE

Two services run the workspace's champion, one of them with a challenger of the same network at the default
settings. The load alternates between them, so that a change in the machine's speed affects both.
"""

import argparse
import http.client
import random
import shutil
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import urllib3
from tabulate import tabulate

from benchmarks.served import Server, build_flawgate_command, run_server
from flawgate.artifacts.splits import SplitLists
from flawgate.dataset.versions import open_dataset
from flawgate.inference.devices import count_usable_cores
from flawgate.settings.shadow import ShadowSettings
from flawgate.steps.shadow import start_trial
from flawgate.workspace.layout import WorkspaceLayout

# The client count, and each client's mean pause between requests as a multiple of the idle latency.
LOADS = {"1 client, busy 25%": (1, 3.0), "1 client": (1, 0.0), "4 clients": (4, 0.0)}
_DRAIN_SECONDS = 0.7


def start_challenger(workspace: WorkspaceLayout, directory: Path) -> None:
    registry = workspace.registry
    champion = registry.get_champion()
    registry.download_model(champion, directory)
    (directory / "challenger").touch()  # Another digest, and so another version.
    lineage, judgement = registry.get_version(champion).lineage, registry.list_judgements(champion)[-1]
    version = registry.register_model(directory, lambda *_: b"", lineage, judgement).version
    start_trial(registry, version, workspace.data, ShadowSettings(), workspace.settings.gate)


def measure_latencies(
    server: Server, images: list[bytes], client_count: int, pause_seconds: float, seconds: float
) -> list[float]:
    deadline = time.perf_counter() + seconds

    def run_client(seed: int) -> list[float]:
        connection, rng, latencies = (
            http.client.HTTPConnection(urlsplit(server.url).netloc),
            random.Random(seed),
            [],
        )
        while (start_time := time.perf_counter()) < deadline:
            # Trailing bytes give each frame its own checksum, since a repeated frame is not compared again.
            connection.request("POST", "/predict", rng.choice(images) + start_time.hex().encode())
            response = connection.getresponse()
            body = response.read()
            latencies.append(time.perf_counter() - start_time)
            if response.status != 200:
                raise SystemExit(f"A request got status {response.status}: {body!r}")
            if pause_seconds:
                time.sleep(rng.expovariate(1 / pause_seconds))
        connection.close()
        return latencies

    with ThreadPoolExecutor(client_count) as executor:
        return [
            latency for latencies in executor.map(run_client, range(client_count)) for latency in latencies
        ]


def get_challenger_cpu_seconds(server: Server) -> float:
    children = server.process.children(recursive=True)
    return sum(sum(child.cpu_times()[:2]) for child in children if "serve_parent" in child.cmdline()[-1])


def count_compared(server: Server) -> int:
    evidence = urllib3.request("GET", f"{server.url}/shadow").json()["evidence"]
    return evidence["compared"] if evidence else 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workspace", type=Path, help="a workspace with a local registry, such as the demo's")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=2.5, help="for each round, load and service")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory, ExitStack() as stack:
        directory = Path(temporary_directory)
        plain, shadowed = (
            WorkspaceLayout(shutil.copytree(options.workspace, directory / name))
            for name in ("plain", "shadowed")
        )
        start_challenger(shadowed, directory / "challenger")
        dataset = open_dataset(plain.data)
        samples = SplitLists.load(plain.build / "split.json").get_samples("test", dataset)
        images = list(map(dataset.image_bytes, samples))
        command = build_flawgate_command("serve", "--device", "cpu")
        shadowed_server = stack.enter_context(run_server(command, shadowed.root))
        servers = stack.enter_context(run_server(command, plain.root)), shadowed_server
        idle_latency = float(np.median(measure_latencies(servers[0], images, 1, 0, seconds=1)))
        while not count_compared(shadowed_server):
            measure_latencies(shadowed_server, images, 1, 3 * idle_latency, seconds=1)

        rows = []
        for name, (client_count, pause_ratio) in LOADS.items():
            latencies: tuple[list[float], list[float]] = ([], [])
            cpu_seconds = 0.0
            for _ in range(options.rounds):
                for server, measured in zip(servers, latencies, strict=True):
                    cpu_seconds -= get_challenger_cpu_seconds(server)
                    pause_seconds = pause_ratio * idle_latency
                    measured += measure_latencies(
                        server, images, client_count, pause_seconds, options.seconds
                    )
                    cpu_seconds += get_challenger_cpu_seconds(server)
                time.sleep(_DRAIN_SECONDS)
            (p50, p99), (shadow_p50, shadow_p99) = (
                1000 * np.percentile(each, [50, 99]) for each in latencies
            )
            share = cpu_seconds / (options.rounds * options.seconds * count_usable_cores())
            milliseconds = (f"{value:.2f}" for value in (p50, shadow_p50, p99, shadow_p99))
            rows.append(
                [name, len(latencies[1]), *milliseconds, f"{shadow_p99 / p99 - 1:+.1%}", f"{share:.1%}"]
            )
        headers = (
            "Load",
            "Requests",
            "p50 ms",
            "Shadowed",
            "p99 ms",
            "Shadowed",
            "Change",
            "Challenger's CPU",
        )
        print(tabulate(rows, headers, tablefmt="github", disable_numparse=True))
        print(f"The challenger compared {count_compared(shadowed_server):,} parts.")


if __name__ == "__main__":
    main()
