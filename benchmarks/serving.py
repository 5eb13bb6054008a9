"""Throughput and latency, compared with ultralytics behind BentoML on the same weights. Requires wrk."""

import json
import shlex
import sys
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import cv2
import numpy as np
from tabulate import tabulate

from benchmarks.large_frame import measure_frame
from benchmarks.peer_models import export_peer_models, get_peer_environment
from benchmarks.served import (
    BenchmarkContext,
    LoadResult,
    Server,
    build_flawgate_command,
    create_parser,
    run_server,
)
from flawgate.artifacts.candidates import MODEL_DIRECTORY, EvaluatedCandidate
from flawgate.artifacts.model_card import MIN_CONFIDENCE
from flawgate.artifacts.splits import SplitLists
from flawgate.dataset.versions import open_dataset
from flawgate.evaluation.scoring import mean_ap50
from flawgate.gating.evidence import build_ground_truth
from flawgate.imaging.decode import decode
from flawgate.imaging.tiles import cut_tiles
from flawgate.inference.devices import count_usable_cores
from flawgate.inference.streaming import map_in_parallel
from flawgate.inspection.inspector import Inspector

CLIENT_COUNTS = {"cpu": 8, "cuda": 32}
_FRAME_ROUND_COUNT = 30


class Result(NamedTuple):
    name: str
    concurrent: LoadResult
    single_client: LoadResult
    boxes_per_image: float


def measure_servers(
    context: BenchmarkContext, servers: dict[str, Server], client_count: int, seconds: int, round_count: int
) -> list[Result]:
    """Return medians over interleaved rounds, so that machine noise affects all servers equally."""
    samples: dict[str, list[list[LoadResult]]] = {name: [] for name in servers}
    # First, because a cold server may not complete a request within the timed warm-up.
    box_counts = {name: context.count_mean_boxes(server) for name, server in servers.items()}
    for server in servers.values():
        context.run_load(server, client_count, 1)
    for _ in range(round_count):
        for name, server in servers.items():
            samples[name].append([context.run_load(server, count, seconds) for count in (client_count, 1)])
    return [
        Result(name, *(LoadResult(*row) for row in np.median(rounds, axis=0)), box_counts[name])
        for name, rounds in samples.items()
    ]


def get_title(workspace: Path) -> str:
    return EvaluatedCandidate.load_from_directory(workspace).settings.title


def start_flawgate(
    stack: ExitStack, name: str, command: list[str], workspaces: list[Path], device: str
) -> dict[str, Server]:
    """`command` runs an installation's `flawgate` program."""
    command = [*command, "serve", "--device", device]
    return {
        f"{name}, {get_title(path)}": stack.enter_context(run_server(command, path)) for path in workspaces
    }


def start_peers(
    stack: ExitStack,
    context: BenchmarkContext,
    workspace: Path,
    size: int,
    device: str,
    worker_counts: list[int],
) -> dict[str, Server]:
    """By default, start each peer with BentoML's one worker on all cores, and with one worker per core."""
    core_count, servers = count_usable_cores(), {}
    command = [sys.executable, "-m", "bentoml", "serve", "benchmarks.peer_service:Peer"]
    predict = {"imgsz": size, "device": device} | ({"quantize": 16} if device == "cuda" else {})
    models = export_peer_models(workspace, context.data, context.splits, int8=device == "cpu")
    for model_format, weights in models.items():
        for workers in worker_counts or sorted({1, core_count}):
            settings = {"weights": str(weights), "workers": workers, "threads": core_count // workers}
            environment = get_peer_environment(workspace) | {
                "PEER": json.dumps(settings | {"predict": predict}),
                "PYTHONPATH": str(Path(__file__).parents[1]),
                "BENTOML_HOME": str(workspace / "peer/bentoml"),
                "OMP_NUM_THREADS": str(settings["threads"]),
            }
            name = f"ultralytics {model_format}, {workers} worker{'s' * (workers > 1)}"
            servers[name] = stack.enter_context(run_server(command, workspace / "peer", **environment))
    return servers


def measure_runtime_and_accuracy(context: BenchmarkContext, workspace: Path, device: str) -> str:
    """Compare the CPU with float32, and a GPU with the float16 results that the gate computes on the CPU."""
    model_directory, (data, splits) = workspace / MODEL_DIRECTORY, context.get_evaluation_data(workspace)
    dataset = open_dataset(data)
    test = SplitLists.load(splits).get_samples("test", dataset)
    served = Inspector.load(model_directory, "1", device)
    reference = Inspector.load_precision(model_directory, "1", "float16" if device == "cuda" else "float32")
    images = [dataset.pixels(sample) for sample in test]

    def inspect_test_images(inspector: Inspector) -> tuple[list[str], float]:
        inspect = partial(inspector.inspect_image, min_confidence=MIN_CONFIDENCE, check_frame=False)
        results = list(map_in_parallel(inspector.detector, inspect, images))
        predictions = {sample.id: result.proposals for sample, result in zip(test, results, strict=True)}
        ground_truth = build_ground_truth(test, dataset.classes)
        return [result.disposition for result in results], mean_ap50(ground_truth, predictions)

    (dispositions, map50), (expected, expected_map50) = map(inspect_test_images, (served, reference))
    summary = (
        f"{get_title(workspace)}: test mAP50 is {map50:.4f} on the {served.detector.backend}, and "
        f"{expected_map50:.4f} on the {reference.detector.backend}. "
        f"{sum(map(str.__ne__, dispositions, expected))} of {len(test)} dispositions differ."
    )
    if device == "cuda":
        return f"{summary} {compare_decoders(served, [dataset.image_bytes(sample) for sample in test])}"
    tiles = [cut_tiles(pixels, served.detector.card.network.framing).pixels(0) for pixels in images]
    start, count = time.perf_counter(), 0
    while time.perf_counter() - start < 3:
        count += len(served.detector.runtime.run(tiles))
    return f"{summary} The runtime alone processes {count / (time.perf_counter() - start):.0f} images/s."


def compare_decoders(inspector: Inspector, contents: list[bytes]) -> str:
    """Compare nvJPEG with the host's decoder, on files that are normally too small for it."""
    differing_count = max_difference = decoded_count = 0
    with patch("flawgate.inference.cuda.client.MIN_DEVICE_FRAME_PIXELS", 0):
        for content in contents:
            device, host = (inspector.inspect_image(x, check_frame=False) for x in (content, decode(content)))
            decoded_count += inspector.detector.runtime.decode_jpeg(content) is not None
            differing_count += device.disposition != host.disposition
            max_difference = max(max_difference, cv2.absdiff(device.pixels, host.pixels).max())
    return (
        f"nvJPEG took {decoded_count} files. {differing_count} dispositions differ from the host decoder's, "
        f"and a pixel by at most {max_difference} levels."
    )


def format_table(results: list[Result], own_results: list[Result]) -> str:
    rows = [
        {
            "Server": result.name,
            "Requests/s": f"{result.concurrent.rate:.0f}",
            **{
                f"Speed-up of {own.name}": f"{own.concurrent.rate / result.concurrent.rate:.2f}×"
                for own in own_results
            },
            "CPU ms/request": f"{result.concurrent.cpu_ms:.2f}",
            "In the busiest process": f"{result.concurrent.busiest_process_ms:.2f}",
            "One client: p50 ms": f"{result.single_client.p50_ms:.1f}",
            "p99 ms": f"{result.single_client.p99_ms:.1f}",
            "Boxes/image": f"{result.boxes_per_image:.1f}",
        }
        for result in results
    ]
    return tabulate(rows, "keys", "github", disable_numparse=True)


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[224, 640])
    parser.add_argument(
        "--also", type=Path, help="a second trained model, compared with the first size's peers"
    )
    parser.add_argument(
        "--other", type=shlex.split, metavar="COMMAND", help="another installation's `flawgate`"
    )
    parser.add_argument("--no-peers", action="store_true", help="omit ultralytics")
    parser.add_argument("--peer-workers", type=int, nargs="+", default=[], metavar="COUNT")
    parser.add_argument("--device", choices=CLIENT_COUNTS, default="cpu")
    parser.add_argument("--seconds", type=int, default=2, help="of load on each server, in each round")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    context, device = BenchmarkContext(options), options.device
    client_count = CLIENT_COUNTS[device]

    for size in options.sizes:
        workspaces = [context.prepare_workspace(options.trained, size)]
        if options.also and size == options.sizes[0]:
            workspaces.append(context.prepare_workspace(options.also))
        with ExitStack() as stack:
            servers = start_flawgate(stack, "flawgate", build_flawgate_command(), workspaces, device)
            if options.other:
                servers |= start_flawgate(stack, "other flawgate", options.other, workspaces, device)
            if not options.no_peers:
                servers |= start_peers(stack, context, workspaces[0], size, device, options.peer_workers)
            results = measure_servers(context, servers, client_count, options.seconds, options.rounds)
        print(f"\n{size} px, {client_count} clients, {count_usable_cores()} cores\n")
        print(format_table(results, results[: len(workspaces)]), end="\n\n")
        for workspace in workspaces:
            print(measure_runtime_and_accuracy(context, workspace, device), flush=True)
        if device == "cuda" and size == options.sizes[0]:
            print(measure_frame(context, workspaces[-1], device, _FRAME_ROUND_COUNT), flush=True)


if __name__ == "__main__":
    main()
