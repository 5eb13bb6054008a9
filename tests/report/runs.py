"""The arguments of `write_report`, from generated images and the real scorer and gate."""

import io

from PIL import Image

from flawgate.artifacts.candidates import EvaluatedCandidate
from flawgate.artifacts.decision import Decision
from flawgate.artifacts.judgement import Judgement
from flawgate.artifacts.model_card import NetworkInterface
from flawgate.artifacts.splits import SplitCounts, SplitLists
from flawgate.artifacts.validation import ValidationReport
from flawgate.boxes import Box
from flawgate.dataset.validation.checks import Finding
from flawgate.dataset.versions import Dataset
from flawgate.evaluation.comparison import ModelPredictions, compare
from flawgate.evaluation.scoring import score
from flawgate.evaluation.truth import Truth
from flawgate.imaging.framing import Framing
from flawgate.settings.candidate import CandidateSettings
from flawgate.settings.gate import GateSettings
from tests.dataset.frames import sample_of


def dataset_of(directory, boxes_by_name, size=(96, 64), notes=()):
    """Light grey images, black inside each box."""
    entries = {}
    for name, boxes in boxes_by_name.items():
        image, file = Image.new("L", size, 200), io.BytesIO()
        for box in boxes:
            image.paste(0, tuple(map(int, box.xyxy)))
        image.save(file, "PNG")
        file.write(name.encode())  # images with the same boxes need different ids
        sample = sample_of(file.getvalue(), name, tuple(boxes), group=name, split="test")
        (directory / sample.file).parent.mkdir(parents=True, exist_ok=True)
        (directory / sample.file).write_bytes(file.getvalue())
        entries[sample.id] = sample
    classes = tuple(dict.fromkeys(box.label for boxes in boxes_by_name.values() for box in boxes))
    return Dataset(directory, 1, classes, entries=entries, notes=notes)


def parts(classes=("dent", "scratch"), defective=12, good=4, name="{}.png"):
    labels = [classes[number % len(classes)] for number in range(defective)] + [None] * good
    return {name.format(n): [Box(label, 20, 20, 40, 36)] if label else [] for n, label in enumerate(labels)}


def model(dataset, misses=(), fails=()):
    """Finds every defect, but is under its threshold on the images `misses` and sees one on `fails`."""
    predictions = {}
    for number, sample in enumerate(dataset.samples):
        found = [box._replace(confidence=0.2 if number in misses else 0.9) for box in sample.boxes]
        alarms = [Box(dataset.classes[0], 50, 10, 70, 30, 0.7)] if number in fails else []
        predictions[sample.id] = found + alarms
    return ModelPredictions(predictions, dict.fromkeys(dataset.classes, 0.5), dataset.classes)


def run_of(dataset, candidate, champion=None, *, name="small", files=(), tested=True, serving_as=None):
    boxes = {sample.id: sample.boxes for sample in dataset.samples}
    groups = {image: image for image in boxes}
    scored = score(
        Truth(boxes, groups, dataset.classes),
        candidate.predictions,
        candidate.thresholds,
        candidate.dispositions,
    )
    truth = Truth(boxes if tested else {}, groups if tested else {}, dataset.classes)
    winner = EvaluatedCandidate(
        name=name,
        settings=CandidateSettings(architecture="yolov8n"),
        network=NetworkInterface(classes=dataset.classes, framing=Framing(width=96, height=64), window=None),
        data_version=dataset.version,
        data_digest=dataset.digest,
        start_digest=None,
        training_seconds=310,
        parameters=3_010_000,
        validation=scored,
    )
    failed = {"name": "large", "validation": None, "parameters": None, "failure": "The loss diverged."}
    comparison = compare(truth, candidate, champion, GateSettings(resamples=200))
    decision = Decision(
        candidates=(winner, winner.model_copy(update=failed)),
        model_digest="0123456789abcdef",
        judgement=Judgement(
            key="key",
            champion="1" if champion else None,
            comparison=comparison,
            test=scored if tested else None,
            validation=scored,
        ),
        champion_test=champion and score(truth, champion.predictions, champion.thresholds)
        if tested
        else None,
        left_out=len(boxes) - len(truth.boxes),
        generation=1,
        serving_as=serving_as,
    )
    finding = Finding(severity="warning", check="min_box_px", message="Some boxes are thin.", files=files)
    by_class = {label: of.boxes for label, of in scored.classes.items()}
    counts = SplitCounts(images=len(boxes), groups=len(boxes), good_parts=scored.good_images, boxes=by_class)
    return {
        "decision": decision,
        "dataset": dataset,
        "validation": ValidationReport(
            images=len(boxes), boxes=sum(by_class.values()), findings=(finding,) if files else ()
        ),
        "split_lists": SplitLists(
            data_digest=dataset.digest,
            train=(),
            val=(),
            test=tuple(boxes),
            counts=dict.fromkeys(("train", "val", "test"), counts),
            notes=("The shares are uneven.",),
        ),
        "ground_truth": truth,
        "candidate": candidate,
        "champion": champion,
    }
