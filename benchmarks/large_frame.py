"""The time of one 20-megapixel JPEG through the service, and the part that is not decoding or the network."""

import time
from collections.abc import Callable
from functools import partial
from itertools import cycle
from pathlib import Path

import cv2
import numpy as np
import urllib3

from benchmarks.served import (
    STORED_OUTPUTS,
    BenchmarkContext,
    Server,
    build_flawgate_command,
    copy_workspace,
    create_parser,
    run_server,
)
from flawgate.artifacts.check_images import CHECKS_DIRECTORY
from flawgate.artifacts.model_card import CARD_FILE, ModelCard
from flawgate.imaging.decode import decode
from flawgate.imaging.framing import Tiling
from flawgate.inference.checks import write_check_images
from flawgate.inference.detector import Detector
from flawgate.inference.devices import CPU_FLOAT

WIDTH, HEIGHT = 5400, 3600
_TILING = Tiling(scale=1, overlap_px=32)


def create_frame(context: BenchmarkContext) -> bytes:
    """Return a mosaic of the test images. With NEU-DET every tile shows a defect, which is the worst case."""
    images = [context.dataset.pixels(sample) for sample in context.test]
    height, width = images[0].shape[:2]
    parts = cycle(cv2.resize(pixels, (width, height)) for pixels in images)
    rows = [np.hstack([next(parts) for _ in range(0, WIDTH, width)]) for _ in range(0, HEIGHT, height)]
    return cv2.imencode(".jpg", np.vstack(rows)[:HEIGHT, :WIDTH, ::-1])[1].tobytes()


def convert_to_tiling(model_directory: Path) -> None:
    """Make the model take the mosaic in tiles. The frame check keeps its other limits."""
    card = ModelCard.load(model_directory / CARD_FILE)
    framing = card.network.framing.model_copy(update={"tiling": _TILING})
    changes = {
        "network": card.network.model_copy(update={"framing": framing}),
        "frame_check": card.frame_check.model_copy(update={"sizes": ((WIDTH, HEIGHT),)}),
    }
    card.model_copy(update=changes).save(model_directory / CARD_FILE)
    contents = {path.name: path.read_bytes() for path in (model_directory / CHECKS_DIRECTORY).glob("[0-9]*")}
    boxes, float_boxes = (
        {name: detector.rank_boxes(decode(content)) for name, content in contents.items()}
        for detector in (Detector(model_directory), Detector(model_directory, CPU_FLOAT))
    )
    write_check_images(
        model_directory, {name: (contents[name], boxes[name]) for name in contents}, float_boxes
    )


def prepare_tiled_workspace(workspace: Path) -> Path:
    return copy_workspace(workspace, "tiled", convert_to_tiling)


def measure_median_ms(functions: list[Callable[[], object]], round_count: int) -> list[float]:
    """Time the functions in interleaved rounds, after two rounds of warm-up."""
    milliseconds = np.empty((round_count + 2, len(functions)))
    for row, column in np.ndindex(milliseconds.shape):
        start = time.perf_counter()
        functions[column]()
        milliseconds[row, column] = 1000 * (time.perf_counter() - start)
    return np.median(milliseconds[2:], axis=0).tolist()


def post_frame(server: Server, content: bytes) -> dict:
    response = urllib3.request("POST", f"{server.url}/predict", body=content, timeout=120)
    if response.status != 200:
        raise SystemExit(f"Status {response.status}: {response.data.decode()}")
    return response.json()


def measure_frame(context: BenchmarkContext, workspace: Path, device: str, round_count: int) -> str:
    content, tiled = create_frame(context), prepare_tiled_workspace(workspace)
    command = build_flawgate_command("serve", "--device", device)
    with run_server(command, tiled) as server:
        box_count = len(post_frame(server, content)["detections"])
        subject = f"A {WIDTH}×{HEIGHT} JPEG of {len(content) / 1e6:.1f} MB with {box_count} detections"
        if device == "cuda":
            (total_ms,) = measure_median_ms([partial(post_frame, server, content)], round_count)
            return f"{subject} takes {total_ms:.1f} ms."
        with run_server(command, tiled, **STORED_OUTPUTS) as stored:
            posts = [partial(post_frame, each, content) for each in (server, stored)]
            total_ms, stored_ms, decoding_ms = measure_median_ms(
                [*posts, partial(decode, content)], round_count
            )
    other_ms = stored_ms - decoding_ms
    return (
        f"{subject} takes {total_ms:.0f} ms. Decoding takes {decoding_ms:.0f} ms, and everything but "
        f"decoding and the network {other_ms:.0f} ms, or {other_ms / total_ms:.1%}."
    )


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    context = BenchmarkContext(options)
    print(measure_frame(context, context.prepare_workspace(options.trained), "cpu", options.rounds))


if __name__ == "__main__":
    main()
