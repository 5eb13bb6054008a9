"""Runs one candidate's networks on the training and validation splits."""

import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from flawgate.artifacts.candidates import ExportedCandidate
from flawgate.artifacts.model_card import MIN_CONFIDENCE
from flawgate.artifacts.splits import SplitLists
from flawgate.boxes import Box, intersection
from flawgate.dataset.sample import Sample
from flawgate.dataset.versions import Dataset
from flawgate.evaluation.calibration import calibrate_rules
from flawgate.evaluation.scoring import Score, mean_ap50, score
from flawgate.evaluation.thresholds import choose_thresholds
from flawgate.gating.evidence import build_ground_truth
from flawgate.gating.frame_fit import FrameRecord
from flawgate.imaging.decode import Pixels
from flawgate.imaging.exposure import measure_exposure
from flawgate.imaging.tiles import cut_tiles
from flawgate.inference.anomaly import score_anomaly
from flawgate.inference.detector import Proposer
from flawgate.inference.outputs import TileRuntime
from flawgate.inference.streaming import map_in_parallel
from flawgate.inspection.frame_distances import EMBEDDING_OUTPUT, pool_embedding
from flawgate.progress import track
from flawgate.rules import Outcome, Rules
from flawgate.rules.calibration import Calibration
from flawgate.rules.curve import ImageEvidence
from flawgate.settings.inspection import InspectionSettings

_NMS_TUNING_IMAGE_COUNT = 500
_CALIBRATION_IMAGE_COUNT = 128
_FRAME_FIT_IMAGE_COUNT = 2000
_FRAME_FIT_TILE_COUNT = 20_000


class _SampleResult(NamedTuple):
    boxes: dict[float, list[Box]]
    """By NMS threshold."""
    anomaly_score: float | None
    frame: FrameRecord


class ValidationResult(NamedTuple):
    """The results of one precision. The dictionaries are by sample id."""

    nms_iou: float
    predictions: dict[str, list[Box]]
    anomaly_scores: dict[str, float | None]
    frames: list[FrameRecord]
    calibration: Calibration
    outcomes: dict[str, Outcome]
    detector_score: Score
    """At the thresholds of best F1, with no rules, so that two precisions can be compared."""


@dataclass(frozen=True)
class CandidateEvaluator:
    candidate: ExportedCandidate
    dataset: Dataset
    splits: SplitLists
    settings: InspectionSettings

    @cached_property
    def samples(self) -> list[Sample]:
        return self.splits.get_samples("val", self.dataset)

    @cached_property
    def training_samples(self) -> list[Sample]:
        return self.splits.get_samples("train", self.dataset)

    @cached_property
    def _labelling_rules(self) -> Rules:
        return Rules({}, settings=self.settings.rules)

    def is_defective(self, sample: Sample) -> bool:
        return self._labelling_rules.is_defective(sample.boxes or ())

    def evaluate_runtime(self, runtime: TileRuntime, nms_ious: Sequence[float]) -> ValidationResult:
        """Choose the best of `nms_ious`, then the thresholds. Raises LimitOutOfReachError."""
        samples, classes = self.samples, self.dataset.classes
        # The samples are sorted by content hash, so a prefix is a random subset.
        tuning, remaining = samples[:_NMS_TUNING_IMAGE_COUNT], samples[_NMS_TUNING_IMAGE_COUNT:]
        results, tuning_truth = (
            self._run_samples(runtime, tuning, nms_ious),
            build_ground_truth(tuning, classes),
        )
        nms_iou = max(
            nms_ious,
            key=lambda iou: mean_ap50(tuning_truth, {id_: each.boxes[iou] for id_, each in results.items()}),
        )
        results |= self._run_samples(runtime, remaining, [nms_iou])
        predictions = {id_: result.boxes[nms_iou] for id_, result in results.items()}
        anomaly_scores = {id_: result.anomaly_score for id_, result in results.items()}
        ground_truth = build_ground_truth(samples, classes)
        has_detector = bool(self.candidate.network.classes)
        f1_thresholds = choose_thresholds(ground_truth, predictions) if has_detector else {}
        evidence = [
            ImageEvidence(predictions[each.id], anomaly_scores[each.id], self.is_defective(each), each.group)
            for each in samples
        ]
        calibration = calibrate_rules(evidence, f1_thresholds, self.settings.thresholds, self.settings.rules)
        rules = calibration.build_rules(self.settings.rules)
        return ValidationResult(
            nms_iou,
            predictions,
            anomaly_scores,
            [result.frame for result in results.values()],
            calibration,
            {id_: rules.decide_disposition(predictions[id_], anomaly_scores[id_]) for id_ in results},
            score(ground_truth, predictions, f1_thresholds),
        )

    def score_dispositions(self, result: ValidationResult) -> Score:
        ground_truth = build_ground_truth(self.samples, self.dataset.classes, self._labelling_rules)
        dispositions = {id_: outcome.disposition for id_, outcome in result.outcomes.items()}
        return score(ground_truth, result.predictions, result.calibration.thresholds, dispositions)

    def measure_training_frames(self, runtime: TileRuntime) -> list[FrameRecord]:
        """Measure a random subset of the training images, of bounded cost, for the frame check."""
        samples = self.training_samples
        tile_count = len(cut_tiles(self._decode_sample(samples[0]), self.candidate.network.framing))
        subset = samples[: min(_FRAME_FIT_IMAGE_COUNT, max(200, _FRAME_FIT_TILE_COUNT // tile_count))]
        return [result.frame for result in self._run_samples(runtime, subset, [0.5], 1.0).values()]

    def select_calibration_tiles(self) -> list[Pixels]:
        """Return one tile of each sampled training image: for a defective image, one that shows a defect."""
        samples, rng, selected = self.training_samples, random.Random(0), []
        for sample in interleave_classes(rng.sample(samples, len(samples)), _CALIBRATION_IMAGE_COUNT):
            tiles = cut_tiles(self._decode_sample(sample), self.candidate.network.framing)
            index = rng.randrange(len(tiles))
            if sample.boxes:
                visible = intersection(tiles.regions_xyxy, tiles.scale_xyxy * sample.boxes[0].xyxy)
                index = int((visible[:, 2:] - visible[:, :2]).min(axis=1).argmax())
            selected.append(tiles.pixels(index))
        return selected

    def _decode_sample(self, sample: Sample) -> Pixels:
        return self.candidate.network.decode_image(self.dataset.image_bytes(sample))

    def _run_samples(
        self,
        runtime: TileRuntime,
        samples: Sequence[Sample],
        nms_ious: Sequence[float],
        min_confidence: float = MIN_CONFIDENCE,
    ) -> dict[str, _SampleResult]:
        proposer = Proposer(runtime, self.candidate.network)

        def run_sample(sample: Sample) -> _SampleResult:
            pixels = self._decode_sample(sample)
            analyses = proposer.analyze_at_nms_ious(pixels, nms_ious, min_confidence)
            outputs, anomaly = analyses[0].outputs, score_anomaly(analyses[0], self.settings.rules)
            embedding = pool_embedding(outputs) if EMBEDDING_OUTPUT in outputs else None
            return _SampleResult(
                {iou: analysis.boxes for iou, analysis in zip(nms_ious, analyses, strict=True)},
                anomaly.score if anomaly else None,
                FrameRecord(sample.group, measure_exposure(pixels), embedding),
            )

        results = map_in_parallel(proposer, run_sample, samples)
        tracked = track(results, f"Evaluating {self.candidate.name}", len(samples))
        return dict(zip((sample.id for sample in samples), tracked, strict=True))


def interleave_classes(samples: Sequence[Sample], count: int) -> list[Sample]:
    """Return `count` samples, round-robin by class, so that rare classes are included."""
    seen_counts: Counter[str | None] = Counter()

    def get_round(sample: Sample) -> int:
        label = sample.boxes[0].label if sample.boxes else None
        seen_counts[label] += 1
        return seen_counts[label]

    return sorted(samples, key=get_round)[:count]
