"""Escapes of a class that was left out of training, with and without the anomaly model.

python -m benchmarks.unseen_classes WORKSPACE/data WORKSPACE/build/split.json MODELS_DIRECTORY

A detector is trained into MODELS_DIRECTORY/without-CLASS for each class that has none there.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from tabulate import tabulate

from benchmarks.anomaly import DEFAULT_SETTINGS, measure_bundle
from flawgate.artifacts.candidates import CANDIDATE_FILE
from flawgate.artifacts.splits import SplitLists
from flawgate.dataset.sample import Sample
from flawgate.dataset.versions import open_dataset
from flawgate.settings.anomaly import AnomalySettings
from flawgate.settings.candidate import CandidateSettings
from flawgate.steps.export import export_candidate
from flawgate.steps.train import train_candidate

STOP_RATES = (0.05, 0.1)


def count_escapes(scores: NDArray, is_good: NDArray, stop_rate: float) -> int:
    """`scores` has a row for each model, any of which stops an image.

    Each model may stop the same number of good images, the largest at which together they keep `stop_rate`.
    """
    descending = -np.sort(-scores[:, is_good], axis=1)
    decisions = [(scores > thresholds[:, None]).any(axis=0) for thresholds in descending.T]
    is_stopped = [each for each in decisions if each[is_good].mean() <= stop_rate][-1]
    return int((~is_stopped & ~is_good).sum())


def has_class(sample: Sample, label: str) -> bool:
    return any(box.label == label for box in sample.boxes or ())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("data", "splits", "models"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--settings", nargs="+", default=DEFAULT_SETTINGS, help="`anomaly` sections as JSON")
    parser.add_argument("--classes", nargs="+")
    parser.add_argument("--candidate", default="{}", help="the detector's settings as JSON")
    arguments = parser.parse_args()
    dataset, all_splits = open_dataset(arguments.data), SplitLists.load(arguments.splits)

    rows = []
    for label in arguments.classes or dataset.classes:
        remaining = {
            name: tuple(s.id for s in all_splits.get_samples(name, dataset) if not has_class(s, label))
            for name in ("train", "val")
        }
        splits, trained = all_splits.model_copy(update=remaining), arguments.models / f"without-{label}"
        # No image of the class was trained on, so all of them are scored, beside the good test images.
        samples = [sample for sample in dataset.in_split("test") if not sample.boxes]
        samples += [sample for sample in dataset.labelled if has_class(sample, label)]
        is_good = np.array([not sample.boxes for sample in samples])
        with tempfile.TemporaryDirectory() as directory:
            splits_path, exported = Path(directory, "split.json"), Path(directory, "exported")
            if not (trained / CANDIDATE_FILE).exists():
                splits.save(splits_path)
                candidate = CandidateSettings.model_validate_json(arguments.candidate)
                train_candidate("detector", candidate, arguments.data, splits_path, None, trained)
            export_candidate(trained, exported)
            row = {"Class": label, "Images": int((~is_good).sum())}
            for text in arguments.settings:
                result = measure_bundle(
                    exported, dataset, splits, AnomalySettings.model_validate_json(text), samples
                )
                scores = np.array([result.confidences, result.scores])
                for rate in STOP_RATES:
                    row[f"Detector, {rate:.0%}"] = count_escapes(scores[:1], is_good, rate)
                    row[f"{text}, {rate:.0%}"] = count_escapes(scores, is_good, rate)
        rows.append(row)
    print("Escapes, at each rate of stopped good test images")
    print(tabulate(rows, "keys"))


if __name__ == "__main__":
    main()
