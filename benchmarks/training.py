"""Times `flawgate run` under each preset, beside stock ultralytics on the same split and scorer.

FLAWGATE_TEST_DATA names the folder that holds neu-det/ and bsdata/. Finished runs in --work are reused.
"""

import argparse
import json
import os
import random
import shutil
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from tabulate import tabulate

from benchmarks.figures import percent
from benchmarks.stock_yolo import TIMES_FILE
from flawgate.artifacts.candidates import MODEL_DIRECTORY, EvaluatedCandidate
from flawgate.boxes import Box
from flawgate.dataset.dumping import dump_dataset, file_names
from flawgate.dataset.importing import import_source
from flawgate.dataset.sample import Sample
from flawgate.dataset.versions import open_dataset
from flawgate.evaluation.bootstrap import Bootstrap, Figure, mean_of
from flawgate.evaluation.matching import Matches
from flawgate.evaluation.metrics import Metrics
from flawgate.evaluation.scoring import RESAMPLES, mean_ap50
from flawgate.evaluation.truth import Predictions
from flawgate.gating.evidence import GatedModel, build_ground_truth
from flawgate.settings.data import DataSettings

PRESETS = ("quick", "default", "thorough")
ROWS = (*PRESETS, "retrain", "bsdata")
BSDATA_SPOT = r"^01_\d+_(\d+_\d+)_|^(KGT\d-[SV]-\d+)"


@dataclass
class Run:
    name: str
    seconds: float
    training_seconds: float
    boxes: Predictions
    """On validation and test."""


class Study:
    def __init__(self, source: Path, work: Path, group_by: str | None = None) -> None:
        self.work = work.resolve()
        self._import = ["import", source.resolve()]
        if group_by:
            self._import += ["--unlabelled-is-good", "--group-by", group_by]
        if not (work / "yolo").exists():
            options = {"unlabelled_is_good": bool(group_by), "group_by": group_by}
            import_source(str(source), work / "data", DataSettings(), **options)
            dump_dataset(open_dataset(work / "data"), work / "yolo", "yolo")
        self.dataset = open_dataset(work / "data")
        self.val, self.test = self.dataset.in_split("val"), self.dataset.in_split("test")

    def peer(self, budget: Sequence[object], sizes: Sequence[int]) -> Run:
        """The input size, NMS threshold and padding that validate best. Each size gets a core."""
        folders = {size: self.work / f"peer-{size}" for size in sizes}
        command = [sys.executable, "-m", "benchmarks.stock_yolo", str(self.work / "yolo")]
        running = [
            subprocess.Popen([*command, str(folder), f"--image-size={size}", *map(str, budget)])
            for size, folder in folders.items()
            if not (folder / TIMES_FILE).exists()
        ]
        if any([process.wait() for process in running]):  # noqa: C419  (waits for all)
            raise SystemExit("The peer failed.")
        truth = build_ground_truth(self.val, self.dataset.classes)
        tried = sorted(way for folder in folders.values() for way in (folder / "val").iterdir())
        best = max(tried, key=lambda way: mean_ap50(truth, self._peer_boxes(way, self.val)))
        folder = best.parents[1]
        times = json.loads((folder / TIMES_FILE).read_text())
        # Every epoch at the pace of its fastest, so that no other load can have counted against it.
        epochs = times["epoch_seconds"]
        seconds = times["seconds"] if budget else min(epochs) * (len(epochs) + 1)
        boxes = self._peer_boxes(best, self.val) | self._peer_boxes(folder / "test" / best.name, self.test)
        return Run(f"{folder.name}, NMS and padding {best.name}", seconds, seconds, boxes)

    def _peer_boxes(self, way: Path, samples: Sequence[Sample]) -> dict[str, list[Box]]:
        names = file_names(self.dataset.labelled)
        by_name: dict[str, list[Box]] = {names[sample.id]: [] for sample in samples}
        file = way / "predictions.json"
        for row in json.loads(file.read_text()) if file.exists() else ():
            x, y, width, height = row["bbox"]
            label = self.dataset.classes[row["category_id"] - 1]
            by_name[row["file_name"]].append(Box(label, x, y, x + width, y + height, row["score"]))
        return {sample.id: by_name[names[sample.id]] for sample in samples}

    def ours(self, name: str, seed: int = 0) -> Run:
        """A preset, or `champion` on all but an eleventh of the images, or its `retrain` on all of them."""
        root, timed = self.work / f"{name}-{seed}", self.work / f"{name}-{seed}.seconds"
        if not timed.exists():
            shutil.rmtree(root, ignore_errors=True)
            self._prepare(root, name, seed)
            began = time.monotonic()
            flawgate(root, "run")
            timed.write_text(str(time.monotonic() - began))
        # Removed images count too: they keep their split.
        theirs, ours = self.dataset.entries, open_dataset(root / "data").entries
        if {id_: s.split for id_, s in ours.items()} != {id_: s.split for id_, s in theirs.items()}:
            raise SystemExit(f"{root} has another split than the peer.")
        evaluated = root / "build/evaluated/flawnet"
        model = GatedModel(evaluated / MODEL_DIRECTORY, name)
        boxes = model.predict_samples(self.dataset, [*self.val, *self.test], root / ".flawgate/held-out")
        training_seconds = EvaluatedCandidate.load_from_directory(evaluated).training_seconds
        return Run(name, float(timed.read_text()), training_seconds, boxes.predictions)

    def _prepare(self, root: Path, name: str, seed: int) -> None:
        if name == "retrain":
            self.ours("champion", seed)
            shutil.copytree(self.work / f"champion-{seed}", root, symlinks=True)
        else:
            flawgate(self.work, "init", root)
            settings = root / "params.yaml"
            written = settings.read_text().replace("seed: 0", f"seed: {seed}")
            settings.write_text(
                written.replace("preset: default", f"preset: {name}") if name in PRESETS else written
            )
        flawgate(root, *self._import)
        if name == "champion":
            ids = sorted(sample.id for sample in self.dataset.labelled)
            flawgate(root, "data", "remove", *random.Random(0).sample(ids, len(ids) // 11))

    def map50(self, run: Run, samples: Sequence[Sample]) -> Figure:
        truth = build_ground_truth(samples, self.dataset.classes)
        matches = Matches(truth, {sample.id: run.boxes[sample.id] for sample in samples})
        # The draws are seeded, so differences between runs are paired.
        metrics = Metrics(matches, dict.fromkeys(truth.classes, 0.5), Bootstrap(truth, RESAMPLES))
        return mean_of(list(metrics.ap50.values()))

    def table(self, first: Run, others: Sequence[Run]) -> str:
        rows = [
            {
                "Run": run.name,
                "Seconds": with_ratio(run.seconds, first.seconds),
                "In training": with_ratio(run.training_seconds, first.training_seconds),
                "Test mAP50": percent(self.map50(run, self.test)),
                "Less the first's": percent(self.map50(run, self.test) - self.map50(first, self.test), "+")
                if run is not first
                else "",
                "Validation and test": percent(self.map50(run, [*self.val, *self.test])),
            }
            for run in (first, *others)
        ]
        return tabulate(rows, "keys", "github", disable_numparse=True)

    def retrain_table(self, seeds: Sequence[int]) -> str:
        """Test mAP50. Intervals are over images, so only the rows show how much a seed matters."""
        names, rows, scores = ("champion", "retrain", "default"), [], []

        def cells(champion: Figure, retrain: Figure, full: Figure) -> list[str]:
            return [*map(percent, (champion, retrain, full)), percent(retrain - full, "+")]

        for seed in seeds:
            runs = [self.ours(name, seed) for name in names]
            scores.append([self.map50(run, self.test) for run in runs])
            rows.append([str(seed), *cells(*scores[-1]), with_ratio(runs[1].seconds, runs[2].seconds)])
        means = [
            Figure(np.mean([figure.draws for figure in column], axis=0), column[0].groups)
            for column in zip(*scores, strict=True)
        ]
        headers = ("Seed", "Champion", "Retrain", "Full run", "Retrain less full", "Retrain's seconds")
        return tabulate([*rows, ["Mean", *cells(*means), ""]], headers, "github", disable_numparse=True)


def with_ratio(seconds: float, first: float) -> str:
    return f"{seconds:.0f} ({seconds / first:.2f}×)"


def flawgate(folder: Path, *arguments: object) -> None:
    assert "ultralytics" not in sys.modules, "its import holds every child process to one thread"
    program = Path(sys.executable).with_name("flawgate")
    subprocess.run([program, *map(str, arguments)], cwd=folder, stdout=sys.stderr, check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--only", nargs="+", choices=ROWS, default=ROWS)
    parser.add_argument("--bsdata-peer-sizes", nargs="+", type=int, default=[320], metavar="PX")
    parser.add_argument("--retrain-seeds", nargs="+", type=int, default=range(5), metavar="SEED")
    options = parser.parse_args()
    if "FLAWGATE_TEST_DATA" not in os.environ:
        parser.error("set FLAWGATE_TEST_DATA to the folder that holds neu-det/ and bsdata/")
    data = Path(os.environ["FLAWGATE_TEST_DATA"])

    steel = Study(data / "neu-det", options.work / "neu-det")
    if presets := [steel.ours(name) for name in PRESETS if name in options.only]:
        print(f"NEU-DET:\n\n{steel.table(steel.peer([], [224]), presets)}\n", flush=True)
    if "retrain" in options.only:
        print(f"NEU-DET, after 10% more data:\n\n{steel.retrain_table(options.retrain_seeds)}\n", flush=True)
    if "bsdata" in options.only:
        screws = Study(data / "bsdata", options.work / "bsdata", BSDATA_SPOT)
        ours = screws.ours("default")
        peer = screws.peer(["--seconds", ours.seconds], options.bsdata_peer_sizes)
        print(f"BSData:\n\n{screws.table(peer, [ours])}")


if __name__ == "__main__":
    main()
