"""Whether the champion's heat lies on the defects, on a workspace's test images.

For each image with a true and a served box, it takes the share of a map's heat that lies inside the true
boxes. Chance is the share of the image that they cover. As a control, each map is also laid on the
true boxes of the next image, which shows how much is owed to defects lying in the same place.
"""

import argparse
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageOps
from scipy import stats
from tabulate import tabulate

from flawgate.artifacts.splits import SplitLists
from flawgate.dataset.sample import Sample
from flawgate.dataset.versions import open_dataset
from flawgate.explaining.explainer import Explainer
from flawgate.explaining.formulas import METHODS
from flawgate.inspection.inspector import Inspector
from flawgate.progress import track
from flawgate.workspace.layout import WorkspaceLayout

SHEET_COLUMNS, SHEET_CELL_PX = 6, 300


def true_area(sample: Sample, shape: tuple[int, ...]) -> np.ndarray:
    inside = np.zeros((sample.height, sample.width), np.uint8)
    for box in sample.boxes or ():
        x1, y1, x2, y2 = map(round, box.xyxy)
        inside[y1:y2, x1:x2] = 1
    return cv2.resize(inside, (shape[1], shape[0]), interpolation=cv2.INTER_NEAREST).astype(bool)


def with_interval(values: np.ndarray) -> str:
    low, high = stats.t.interval(0.95, len(values) - 1, values.mean(), stats.sem(values))
    return f"{values.mean():.1%} [{low:.1%}, {high:.1%}]"


def save_sheet(columns: list[list[Image.Image]], path: Path) -> None:
    sheet = Image.new("RGB", (len(columns) * SHEET_CELL_PX, len(METHODS) * SHEET_CELL_PX))
    for x, column in enumerate(columns):
        for y, picture in enumerate(column):
            cell = ImageOps.contain(picture, (SHEET_CELL_PX, SHEET_CELL_PX))
            sheet.paste(cell, (x * SHEET_CELL_PX, y * SHEET_CELL_PX))
    sheet.save(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workspace", type=Path)
    parser.add_argument("--model", type=Path, help="a model's folder, in place of the champion")
    parser.add_argument("--sheet", type=Path, help="saves the first few maps as one picture")
    options = parser.parse_args()

    workspace = WorkspaceLayout(options.workspace)
    folder = options.model or workspace.fetch_model(workspace.registry.get_champion())
    inspector, explainer, dataset = (
        Inspector.load(folder, folder.name),
        Explainer(folder),
        open_dataset(workspace.data),
    )
    test = SplitLists.load(workspace.build / "split.json").get_samples("test", dataset)
    defective = [sample for sample in test if sample.boxes]

    measured: dict[str, list[tuple[float, ...]]] = {method: [] for method in METHODS}
    columns: list[list[Image.Image]] = []
    pairs = zip(defective, defective[1:] + defective[:1], strict=True)
    for sample, following in track(pairs, "Explaining", len(defective)):
        result = inspector.inspect_image(dataset.image_bytes(sample))
        pixels, explanation = result.pixels, explainer.explain(result.pixels, result.detections)
        own, other = true_area(sample, pixels.shape), true_area(following, pixels.shape)
        for method, heat in explanation.maps.items():
            if total := heat.sum():
                peak = own.flat[heat.argmax()]
                measured[method].append(
                    (heat[own].sum() / total, own.mean(), heat[other].sum() / total, peak)
                )
        if explanation.boxes and len(columns) < SHEET_COLUMNS:
            columns.append([explanation.overlay(method) for method in METHODS])

    rows = []
    for method, figures in measured.items():
        inside, chance, control, peak = np.array(figures).T
        shares = (f"{values.mean():.1%}" for values in (inside, chance, control, peak))
        rows.append((method, len(figures), *shares, with_interval(inside - chance)))
    headers = ("Method", "Images", "Heat inside", "Chance", "Control", "Peak inside", "Above chance (95%)")
    print(f"{len(defective)} defective test images. Those with no served box have no map.")
    print(tabulate(rows, headers, "github"))
    if options.sheet:
        save_sheet(columns, options.sheet)


if __name__ == "__main__":
    main()
