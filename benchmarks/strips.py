"""Whether 4 px defects on line-scan strips survive the whole pipeline.

Trains on generated 8192×512 strips, then runs `flawgate predict` on new ones.
Usage: python -m benchmarks.strips FOLDER [--epochs N]
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np

from flawgate.boxes import iou

STRIP, DEFECT_PX = (8192, 512), 4
PITS, SCRATCHES = 10, 2
CLASSES = ("pit", "scratch")


def write_strip(
    path: Path, seed: int, size: tuple[int, int] = STRIP, defect_px: int = DEFECT_PX
) -> list[tuple[str, np.ndarray]]:
    """Brushed metal under uneven light, with square pits, and scratches as wide that cross tile seams."""
    chance, (width, height) = np.random.default_rng(seed), size
    lane_px = width // (PITS + SCRATCHES)

    def texture(rows: int, columns: int, spread: float) -> np.ndarray:
        return cv2.resize(chance.normal(0, spread, (rows, columns)), size)

    steel = 140 + texture(3, 12, 15) + texture(height, 64, 5) + texture(height, width, 5)
    defects = []
    # One defect to a lane, so that none overlap.
    for number, lane in enumerate(chance.permutation(PITS + SCRATCHES)):
        label = "pit" if number < PITS else "scratch"
        length = defect_px if label == "pit" else chance.integers(60, min(600, lane_px))
        x, y = lane * lane_px + chance.integers(lane_px - length), chance.integers(height - defect_px)
        steel[y : y + defect_px, x : x + length] += chance.uniform(45, 80) * (-1 if label == "pit" else 1)
        defects.append((label, np.array([x, y, x + length, y + defect_px])))
    path.parent.mkdir(parents=True, exist_ok=True)
    cv2.imwrite(str(path), steel.clip(0, 255).astype(np.uint8))
    return defects


def write_labelled_strips(
    folder: Path, count: int, size: tuple[int, int] = STRIP, defect_px: int = DEFECT_PX, suffix: str = ".bmp"
) -> None:
    for seed in range(count):
        rows = [
            (CLASSES.index(label), *(box[:2] + box[2:]) / 2 / size, *(box[2:] - box[:2]) / size)
            for label, box in write_strip(folder / f"{seed}{suffix}", seed, size, defect_px)
        ]
        (folder / f"{seed}.txt").write_text("".join(" ".join(map(str, row)) + "\n" for row in rows))
    (folder / "classes.txt").write_text("\n".join(CLASSES))


def flawgate(workspace: Path, *arguments: object) -> str:
    command = [Path(sys.executable).with_name("flawgate"), *map(str, arguments)]
    return subprocess.run(command, cwd=workspace, check=True, stdout=subprocess.PIPE, text=True).stdout


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--epochs", default="auto")
    options = parser.parse_args()
    folder = options.folder.resolve()
    workspace = folder / "workspace"
    write_labelled_strips(folder / "labelled", 40)
    flawgate(folder, "init", workspace)
    (workspace / "params.yaml").write_text(
        f"candidates:\n  yolov8n:\n    architecture: yolov8n\n    epochs: {options.epochs}\n"
    )
    print(flawgate(workspace, "import", folder / "labelled"), flawgate(workspace, "run"))

    new = {path: write_strip(path, 2000 + n) for n in range(20) for path in [folder / "new" / f"{n}.bmp"]}
    counts = {label: np.zeros(3, int) for label in CLASSES}
    stray = 0
    for reply in json.loads(flawgate(workspace, "predict", folder / "new", "--json")):
        boxes = np.array([box["box_xyxy"] for box in reply["detections"]]).reshape(-1, 4)
        labels = np.array([box["label"] for box in reply["detections"]], str)
        touching = np.zeros(len(boxes), bool)
        for label, defect in new[Path(reply["image"])]:
            overlap = iou(boxes, defect)
            counts[label] += [1, ((overlap >= 0.5) & (labels == label)).any(), (overlap > 0).sum() > 1]
            touching |= overlap > 0
        stray += (~touching).sum()
    for label, (defects, found, doubled) in counts.items():
        print(
            f"{label}: recall {found / defects:.3f} of {defects} at IoU 0.5; {doubled} with more than one box"
        )
    print(f"{stray} boxes on no defect, on {len(new)} strips")


if __name__ == "__main__":
    main()
