"""How soon a change of light or focus raises the drift alarm, and whether the test images ever do."""

import argparse
import itertools
import random
from pathlib import Path

import cv2
from tabulate import tabulate

from flawgate.dataset.validation.statistics import compute_data_statistics
from flawgate.dataset.versions import open_dataset
from flawgate.monitoring.drift import WINDOW_FRAMES, DriftDetector, DriftReference

CHANGES = {
    "None": lambda pixels: pixels,
    **{
        f"Light ×{gain}": lambda pixels, gain=gain: cv2.convertScaleAbs(pixels, alpha=gain)
        for gain in (0.6, 0.7, 0.8, 0.9, 1.1, 1.2, 1.3)
    },
    **{
        f"Blur of {sigma} px": lambda pixels, sigma=sigma: cv2.GaussianBlur(pixels, (0, 0), sigma)
        for sigma in (0.5, 1, 2)
    },
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    dataset = open_dataset(parser.parse_args().data)
    reference = DriftReference(compute_data_statistics(dataset.in_split("train")).distributions, None)
    by_name = [dataset.pixels(s) for s in sorted(dataset.in_split("test"), key=lambda s: s.source_name)]
    shuffled = random.Random(0).sample(by_name, len(by_name))
    cases = [(name, change, shuffled) for name, change in CHANGES.items()]
    rows = []
    for name, change, order in [("None, in order of file name", CHANGES["None"], by_name), *cases]:
        drift, frames = DriftDetector(), itertools.cycle(order)
        for pixels in itertools.islice(frames, WINDOW_FRAMES):
            drift.observe_pixels(pixels)
        alarms, largest = [], 0.0
        for number, pixels in enumerate(itertools.islice(frames, 2 * WINDOW_FRAMES), start=1):
            drift.observe_pixels(change(pixels))
            readings = drift.compute_readings(reference).values()
            largest = max(largest, *(reading.distance for reading in readings))
            alarms += [number] * any(reading.alarm for reading in readings)
        rows.append((name, f"{largest:.2f}", alarms[0] if alarms else "never"))
    print(tabulate(rows, ("Change", "Largest distance", "Frames to the alarm"), "github"))


if __name__ == "__main__":
    main()
