"""How many faulty frames pass, and how many sound test frames are refused.

Each workspace needs a finished `evaluate` stage. The other workspaces supply the frames of another product.
"""

import argparse
import itertools
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray
from tabulate import tabulate

from flawgate.artifacts.splits import SplitLists
from flawgate.dataset.versions import open_dataset
from flawgate.errors import InvalidFrameError
from flawgate.inference.streaming import map_in_parallel
from flawgate.inspection.inspector import Inspector

type Fault = Callable[[NDArray], NDArray]


def add_noise(pixels: NDArray) -> NDArray:
    noise = np.random.default_rng(0).standard_normal((*pixels.shape[:2], 1), np.float32)
    return (pixels + 1.5 * noise).clip(0, 255).round().astype(np.uint8)


def blur_frame(pixels: NDArray) -> NDArray:
    return cv2.GaussianBlur(pixels, (0, 0), max(2, min(pixels.shape[:2]) / 100))


def crop_centre(pixels: NDArray) -> NDArray:
    height, width = pixels.shape[:2]
    return pixels[height // 4 : 3 * height // 4, width // 4 : 3 * width // 4]


def resize_like(pixels: NDArray, reference: NDArray) -> NDArray:
    return cv2.resize(pixels, reference.shape[1::-1], interpolation=cv2.INTER_AREA)


def add_blot(pixels: NDArray) -> NDArray:
    """Darken an ellipse of 5% of the frame: a large defect of a new kind, in a sound frame."""
    height, width = pixels.shape[:2]
    mask = np.zeros((height, width), np.uint8)
    cv2.ellipse(mask, (width // 2, height // 2), (width // 8, height // 8), 0, 0, 360, (1,), -1)
    return np.where(mask[..., None], pixels // 3, pixels)


FAULTS: dict[str, Fault] = {
    "Lens cap": lambda pixels: add_noise(np.full_like(pixels, 4)),
    "10% light": lambda pixels: cv2.convertScaleAbs(pixels, alpha=0.1),
    "Saturated, gain 4": lambda pixels: cv2.convertScaleAbs(pixels, alpha=4),
    "Blurred": blur_frame,
    "Cropped to the central half": crop_centre,
    "1×1 px": lambda pixels: pixels[:1, :1, 0],
    "A quarter of the resolution": lambda pixels: cv2.resize(pixels, None, fx=0.25, fy=0.25),
    "16 bits": lambda pixels: pixels.astype(np.uint16) * 257,
    "No part": lambda pixels: add_noise(np.full_like(pixels, pixels.mean())),
}
MILDER_FAULTS: dict[str, Fault] = {
    "Blurred, with sensor noise": lambda pixels: add_noise(blur_frame(pixels)),
    "Motion blur of 9 px": lambda pixels: cv2.blur(pixels, (9, 1)),
    "Lower half black": lambda pixels: pixels * (np.arange(len(pixels)) < len(pixels) / 2)[:, None, None],
    "Cropped, then enlarged": lambda pixels: resize_like(crop_centre(pixels), pixels),
    "30% light": lambda pixels: cv2.convertScaleAbs(pixels, alpha=0.3),
}


def load_test_frames(workspace: Path) -> list[NDArray]:
    dataset = open_dataset(workspace / "data")
    samples = SplitLists.load(workspace / "build/split.json").get_samples("test", dataset)
    return [dataset.pixels(sample) for sample in samples]


def count_outcomes(inspector: Inspector, frames: Sequence[NDArray], fault: Fault) -> Counter[str]:
    def inspect_frame(frame: NDArray) -> str:
        try:
            return inspector.inspect_image(fault(frame)).disposition
        except InvalidFrameError:
            return "refused"

    return Counter(map_in_parallel(inspector.detector, inspect_frame, frames))


def measure_workspace(
    workspace: Path, frames: Sequence[NDArray], other_products: Sequence[NDArray], frame_count: int
) -> dict[str, str]:
    inspector = Inspector.load(min(workspace.glob("build/evaluated/*/model")), "1", "cpu")
    cells = {"Sound, refused": f"{count_outcomes(inspector, frames, np.asarray)['refused']} of {len(frames)}"}
    frames = frames[:frame_count]
    cases = {name: (frames, fault) for name, fault in FAULTS.items()}
    if other_products:
        resized = list(map(resize_like, other_products, frames))
        cases["Another product"] = resized, np.asarray
    cases |= {name: (frames, fault) for name, fault in MILDER_FAULTS.items()}
    cases["Sound, with a large blot"] = frames, add_blot
    cases["Sound, at 80% light"] = frames, lambda pixels: cv2.convertScaleAbs(pixels, alpha=0.8)
    for name, case in cases.items():
        counts = count_outcomes(inspector, *case)
        cells[name] = f"{counts['pass']} ({counts['refused'] / counts.total():.0%})"
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workspaces", nargs="+", type=Path)
    parser.add_argument("--frames", type=int, default=30, help="the number of test frames for each fault")
    options = parser.parse_args()
    frames = {workspace: load_test_frames(workspace) for workspace in options.workspaces}
    columns = {}
    for workspace, own_frames in frames.items():
        others = zip(*(each for each in frames.values() if each is not own_frames), strict=False)
        other_products = list(itertools.chain.from_iterable(others))
        columns[workspace.name] = measure_workspace(workspace, own_frames, other_products, options.frames)
    rows = [[name, *(cells[name] for cells in columns.values())] for name in next(iter(columns.values()))]
    print(tabulate(rows, ["Frames that pass (refused)", *columns], "github"))


if __name__ == "__main__":
    main()
