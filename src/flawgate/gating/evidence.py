"""The results of exported models on the test images that none of them has seen."""

import statistics
import time
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Literal

from flawgate import __version__
from flawgate.artifacts.digests import compute_file_checksums
from flawgate.artifacts.model_card import CARD_FILE, MIN_CONFIDENCE, WEIGHTS_FILE, ModelCard, Precision
from flawgate.artifacts.provenance import PROVENANCE_FILE, Provenance
from flawgate.boxes import Box
from flawgate.dataset.class_history import count_boxes, find_version_by_digest, trace_classes
from flawgate.dataset.sample import Sample
from flawgate.dataset.versions import Dataset
from flawgate.errors import InvalidFrameError
from flawgate.evaluation.class_mapping import ClassMapping
from flawgate.evaluation.metrics import ModelPredictions
from flawgate.evaluation.truth import Truth
from flawgate.inference.streaming import map_in_parallel
from flawgate.inspection.inspector import Inspector
from flawgate.progress import track
from flawgate.records import Document, Record, compute_digest
from flawgate.registry.version import Lineage
from flawgate.rules import Disposition, Rules
from flawgate.rules.curve import CurvePoint, ImageEvidence, compute_operating_curve

_TIMED_IMAGE_COUNT = 30
_MAX_CACHE_FILES = 12


class ImageResult(Record):
    disposition: Disposition | Literal["invalid"]
    proposals: tuple[Box, ...] = ()
    """Under the model's own class names."""
    anomaly_score: float | None = None


class CachedResults(Document):
    results: dict[str, ImageResult]


class GatedModel:
    """An exported model in one precision. `name` is its version, or its candidate name.

    A model without a `lineage` is taken to be trained on the current dataset. `precision` defaults to the
    one that a CPU serves.
    """

    def __init__(
        self, directory: Path, name: str, lineage: Lineage | None = None, precision: Precision | None = None
    ) -> None:
        self.directory, self.name, self._lineage = directory, name, lineage
        checksums = compute_file_checksums(directory)
        self.digest = compute_digest(checksums)
        self.card = ModelCard.load(directory / CARD_FILE)
        self.precision = precision or self.card.precision
        self.rules = self.card.get_rules(self.precision)
        provenance = Provenance.load(directory / PROVENANCE_FILE)
        self.seen_images, self._train_box_counts = provenance.seen_images, provenance.statistics.boxes
        weights, interface = checksums.get(WEIGHTS_FILE), self.card.network.model_dump(mode="json")
        self._detector_digest = weights and compute_digest(weights, interface)

    def list_other_precisions(self) -> list["GatedModel"]:
        """Return this model in each other precision that it can serve."""
        precisions = [precision for precision in self.card.precisions or () if precision != self.precision]
        return [GatedModel(self.directory, self.name, self._lineage, precision) for precision in precisions]

    def can_inspect(self, sample: Sample) -> bool:
        """A model without an intensity window refuses high-bit-depth images, here as in the service."""
        return not sample.deep or self.card.network.window is not None

    def get_cache_path(self, cache_directory: Path) -> Path:
        return cache_directory / f"{compute_digest(self.digest, self.precision, __version__)}.json"

    def predict_samples(
        self, dataset: Dataset, samples: Sequence[Sample], cache_directory: Path
    ) -> ModelPredictions:
        """Return the boxes, under the class names that `dataset` uses now, and the dispositions."""
        results = self._inspect_samples(dataset, samples, cache_directory)
        classes, lineage = self.card.network.classes, self._lineage
        earlier = (
            find_version_by_digest(dataset, lineage.data_version, lineage.data_digest) if lineage else None
        )
        names = trace_classes(classes, earlier, dataset)
        mapping = ClassMapping(names, self.rules.thresholds, self.card.nms_iou)
        # A class that had no training boxes then, and has some now, is new to a reference model.
        trainable = count_boxes(dataset.in_split("train")) if lineage else {}
        known = [name for name in classes if self._train_box_counts.get(name) or names[name] not in trainable]
        return ModelPredictions(
            {id_: mapping.map_boxes(result.proposals) for id_, result in results.items()},
            mapping.thresholds,
            [names[name] for name in known],
            renamed_classes={name: names[name] for name in known if names[name] != name},
            dispositions={id_: result.disposition for id_, result in results.items()},
            detector_digest=self._detector_digest,
        )

    def compute_curve(self, dataset: Dataset, ground_truth: Truth, cache_directory: Path) -> list[CurvePoint]:
        """Return the rates on the inspected images of `ground_truth`, as the review band moves."""
        samples = [dataset.entries[id_] for id_ in ground_truth.boxes]
        images = [
            ImageEvidence(
                result.proposals,
                result.anomaly_score,
                ground_truth.is_defective(id_),
                ground_truth.groups[id_],
            )
            for id_, result in self._inspect_samples(dataset, samples, cache_directory).items()
            if result.disposition != "invalid"
        ]
        return compute_operating_curve(images, self.rules)

    def measure_latency_ms(self, dataset: Dataset, samples: Sequence[Sample]) -> float | None:
        """Return the median time from an image's bytes to its result, on this machine."""
        durations_ms = []
        self._inspector.detector.runtime.optimize_for_latency()
        for sample in samples[:_TIMED_IMAGE_COUNT]:
            start_time = time.perf_counter()
            if self._inspect_sample(dataset, sample, min_confidence=1.0).disposition != "invalid":
                durations_ms.append(1000 * (time.perf_counter() - start_time))
        return statistics.median(durations_ms) if durations_ms else None

    def _inspect_samples(
        self, dataset: Dataset, samples: Sequence[Sample], cache_directory: Path
    ) -> dict[str, ImageResult]:
        """Run the model on the samples that have no cached result."""
        cache_path = self.get_cache_path(cache_directory)
        results = CachedResults.load(cache_path).results if cache_path.exists() else {}
        if uncached := [sample for sample in samples if sample.id not in results]:
            inspected = map_in_parallel(
                self._inspector.detector, lambda sample: self._inspect_sample(dataset, sample), uncached
            )
            title = f"version {self.name}" if self.name.isdecimal() else self.name
            tracked = track(inspected, f"Testing {title} in {self.precision}", len(uncached))
            results.update(zip((sample.id for sample in uncached), tracked, strict=True))
            CachedResults(results=results).save(cache_path)
            oldest_first = sorted(cache_directory.iterdir(), key=lambda path: path.stat().st_mtime)
            for stale in oldest_first[:-_MAX_CACHE_FILES]:
                stale.unlink(missing_ok=True)
        return {sample.id: results[sample.id] for sample in samples}

    def _inspect_sample(
        self, dataset: Dataset, sample: Sample, min_confidence: float = MIN_CONFIDENCE
    ) -> ImageResult:
        if not self.can_inspect(sample):
            return ImageResult(disposition="invalid")
        try:
            result = self._inspector.inspect_image(dataset.image_bytes(sample), min_confidence=min_confidence)
        except InvalidFrameError as error:
            # The boxes still count towards mAP50, which measures the detector and not the frame check.
            unchecked = error.result
            return ImageResult(
                disposition="invalid", proposals=tuple(unchecked.proposals) if unchecked else ()
            )
        anomaly_score = result.anomaly.score if result.anomaly else None
        return ImageResult(
            disposition=result.disposition, proposals=tuple(result.proposals), anomaly_score=anomaly_score
        )

    @cached_property
    def _inspector(self) -> Inspector:
        if self.precision == self.card.precision:
            return Inspector.load(self.directory, self.name, "cpu")
        return Inspector.load_precision(self.directory, self.name, self.precision)


def select_unseen_samples(
    samples: Sequence[Sample], dataset: Dataset, models: Sequence[GatedModel]
) -> list[Sample]:
    """Exclude each image that any of `models` was trained on, together with its group."""
    seen_ids = {id_ for model in models for id_ in model.seen_images} & dataset.entries.keys()
    seen_groups = {dataset.entries[id_].group for id_ in seen_ids}
    return [sample for sample in samples if sample.group not in seen_groups]


def build_ground_truth(
    samples: Sequence[Sample], classes: Sequence[str], rules: Rules | None = None
) -> Truth:
    """Return the labels of `samples`. An image whose defects are all within `rules` counts as good."""
    return Truth(
        boxes={sample.id: sample.boxes or () for sample in samples},
        groups={sample.id: sample.group for sample in samples},
        classes=classes,
        tolerated_images={s.id for s in samples if rules and s.boxes and not rules.is_defective(s.boxes)},
    )


def build_test_ground_truth(samples: Sequence[Sample], dataset: Dataset, rules: Rules) -> Truth:
    # An import that renames a class leaves the old name in the list, with no boxes.
    box_counts = count_boxes(dataset.labelled)
    return build_ground_truth(samples, [name for name in dataset.classes if box_counts[name]], rules)
