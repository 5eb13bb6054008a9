"""Image AUROC and CPU time of the anomaly model from good parts alone, beside anomalib's PatchCore.

python -m benchmarks.anomaly WORKSPACE/data WORKSPACE/build/split.json --peer ANOMALIB_ENVIRONMENT/bin/python
"""

import argparse
import json
import subprocess
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sklearn.metrics import roc_auc_score
from tabulate import tabulate

from flawgate.artifacts.candidates import ExportedCandidate
from flawgate.artifacts.model_card import ONNX_FILE
from flawgate.artifacts.splits import SplitLists
from flawgate.dataset.sample import Sample
from flawgate.dataset.versions import Dataset, open_dataset
from flawgate.export.anomaly_fit import add_anomaly_model
from flawgate.inference.anomaly import score_anomaly
from flawgate.inference.detector import Proposer
from flawgate.inference.runtime import Runtime
from flawgate.settings.anomaly import AnomalySettings
from flawgate.settings.candidate import CandidateSettings
from flawgate.steps.export import export_candidate
from flawgate.training.backbone_only import save_backbone_only

DEFAULT_SETTINGS = ["{}", '{"backbone": "dinov2"}']


class Measurement(NamedTuple):
    scores: Sequence[float]
    fit_seconds: float
    image_seconds: float
    confidences: Sequence[float] = ()
    """Of each image's most confident box."""


def measure_bundle(
    exported_directory: Path,
    dataset: Dataset,
    splits: SplitLists,
    settings: AnomalySettings,
    samples: Sequence[Sample],
) -> Measurement:
    """Add an anomaly model to an exported candidate, and run the result on `samples` in float32."""
    interface = ExportedCandidate.load_from_directory(exported_directory).network
    with tempfile.TemporaryDirectory() as directory:
        start, path = time.process_time(), Path(directory, ONNX_FILE)
        add_anomaly_model(exported_directory / ONNX_FILE, interface, dataset, splits, settings, path)
        fit_seconds = time.process_time() - start
        proposer = Proposer(Runtime(path, interface.framing), interface)
    start, scores, confidences = time.process_time(), [], []
    for sample in samples:
        [analysis] = proposer.analyze_at_nms_ious(proposer.decode_image(dataset.image_bytes(sample)), [0.5])
        scores.append(score_anomaly(analysis).score)
        confidences.append(analysis.boxes[0].confidence if analysis.boxes else 0.0)
    return Measurement(scores, fit_seconds, (time.process_time() - start) / len(samples), confidences)


def measure_patchcore(
    python: str, dataset: Dataset, splits: SplitLists, samples: Sequence[Sample], coreset_ratio: float
) -> Measurement:
    train, test = (
        [str(dataset.directory / sample.file) for sample in each]
        for each in (splits.get_samples("train", dataset), samples)
    )
    job = json.dumps({"train": train, "test": test, "coreset_ratio": coreset_ratio})
    command = [python, "-m", "benchmarks.peer_patchcore"]
    output = subprocess.run(command, input=job, text=True, stdout=subprocess.PIPE, check=True).stdout
    return Measurement(**json.loads(output.splitlines()[-1]))


def format_row(name: str, measurement: Measurement, samples: Sequence[Sample]) -> dict[str, object]:
    scores = np.array(measurement.scores)
    labels = np.array([sample.boxes[0].label if sample.boxes else "" for sample in samples])

    def compute_auroc(is_included: np.ndarray) -> float:
        return 100 * roc_auc_score(labels[is_included] != "", scores[is_included])

    return {
        "Model": name,
        "AUROC": compute_auroc(np.ones(len(labels), bool)),
        **{label: compute_auroc(np.isin(labels, ["", label])) for label in sorted(set(labels) - {""})},
        "Fit, CPU s": measurement.fit_seconds,
        "Image, CPU ms": 1000 * measurement.image_seconds,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("splits", type=Path)
    parser.add_argument("--settings", nargs="*", default=DEFAULT_SETTINGS, help="`anomaly` sections as JSON")
    parser.add_argument("--split", choices=["val", "test"], default="test")
    parser.add_argument("--train-images", type=int, help="the number of good images; the default is all")
    parser.add_argument("--test-images", type=int)
    parser.add_argument("--peer", help="the Python of an environment that has anomalib")
    parser.add_argument("--coreset-ratio", type=float, default=0.1, help="PatchCore's default is 0.1")
    arguments = parser.parse_args()

    dataset, splits = open_dataset(arguments.data.resolve()), SplitLists.load(arguments.splits)
    samples = splits.get_samples(arguments.split, dataset)[: arguments.test_images]
    train_ids, val_ids = (
        tuple(sample.id for sample in splits.get_samples(name, dataset) if not sample.boxes)
        for name in ("train", "val")
    )
    if count := arguments.train_images:
        train_ids, val_ids = train_ids[:count], val_ids[: max(5, count * len(val_ids) // len(train_ids))]
    splits = splits.model_copy(update={"train": train_ids, "val": val_ids})
    rows = []
    with tempfile.TemporaryDirectory() as directory:
        trained, exported = Path(directory, "trained"), Path(directory, "exported")
        save_backbone_only("good-parts", CandidateSettings(), dataset, splits, trained)
        export_candidate(trained, exported)
        for text in arguments.settings:
            settings = AnomalySettings.model_validate_json(text)
            rows.append(
                format_row(text, measure_bundle(exported, dataset, splits, settings, samples), samples)
            )
    if arguments.peer:
        measurement = measure_patchcore(arguments.peer, dataset, splits, samples, arguments.coreset_ratio)
        rows.append(format_row("PatchCore", measurement, samples))
    print(f"{len(train_ids)} good training images, {len(samples)} {arguments.split} images")
    print(tabulate(rows, "keys", floatfmt=".1f"))


if __name__ == "__main__":
    main()
