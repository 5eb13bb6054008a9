"""The `evaluate` step: builds one candidate's bundle, and scores it on validation."""

import logging
import shutil
from pathlib import Path

import numpy as np

from flawgate.artifacts.anomaly import MIN_GOOD_IMAGES
from flawgate.artifacts.candidates import (
    CANDIDATE_FILE,
    MODEL_DIRECTORY,
    EvaluatedCandidate,
    ExportedCandidate,
)
from flawgate.artifacts.frame_limits import FrameLimits
from flawgate.artifacts.model_card import CARD_FILE, INT8_FILE, ONNX_FILE, WEIGHTS_FILE, ModelCard, Precision
from flawgate.artifacts.prediction_statistics import PREDICTION_STATISTICS_FILE, PredictionStatistics
from flawgate.artifacts.provenance import PROVENANCE_FILE
from flawgate.artifacts.splits import SplitLists
from flawgate.dataset.versions import open_dataset
from flawgate.errors import CandidateFailedError, ModelError, SettingsError
from flawgate.evaluation.calibration import LimitOutOfReachError
from flawgate.evaluation.scoring import Score
from flawgate.export.anomaly_fit import add_anomaly_model, refit_anomaly_model
from flawgate.export.int8_acceptance import find_metric_regression, get_untestable_reason
from flawgate.export.quantization import generate_quantized_networks
from flawgate.gating.candidate_evaluator import CandidateEvaluator, ValidationResult, interleave_classes
from flawgate.gating.frame_fit import fit_frame_limits
from flawgate.inference.checks import write_check_images
from flawgate.inference.detector import create_runtime
from flawgate.inference.devices import CPU_HALF
from flawgate.inference.runtime import Runtime
from flawgate.records import ReadablePath
from flawgate.rules.regions import is_inspected
from flawgate.settings.inspection import InspectionSettings

logger = logging.getLogger(__name__)

_NMS_IOUS = (0.5, 0.4, 0.6, 0.3, 0.7)  # the first wins a tie
_CHECK_IMAGE_COUNT = 4


def evaluate_candidate(
    exported_directory: Path,
    data: ReadablePath,
    splits_path: Path,
    settings: InspectionSettings,
    output_directory: Path,
) -> EvaluatedCandidate:
    """Write the candidate's record and, unless it failed, the model directory that would be served.

    The frame check, the anomaly model and INT8 are fitted on training images. Thresholds are chosen on
    validation, for each precision.

    Raises:
        SettingsError: The rules name an unknown class, or would accept every defect.
    """
    candidate = EvaluatedCandidate(**dict(ExportedCandidate.load_from_directory(exported_directory)))
    if not candidate.failure:
        dataset = open_dataset(data)
        candidate.require_trained_on(dataset.digest)
        evaluator = CandidateEvaluator(candidate, dataset, SplitLists.load(splits_path), settings)
        _validate_rules(evaluator)
        model_directory = output_directory / MODEL_DIRECTORY
        try:
            validation = _write_model(evaluator, exported_directory, model_directory)
            candidate = candidate.model_copy(update={"validation": validation, "inspection": settings})
        except (LimitOutOfReachError, CandidateFailedError) as error:
            shutil.rmtree(model_directory)
            candidate = candidate.model_copy(update={"failure": str(error)})
    candidate.save(output_directory / CANDIDATE_FILE)
    return candidate


def _validate_rules(evaluator: CandidateEvaluator) -> None:
    """A mistake in the rules also relabels the test images, so the gate could not detect it."""
    rules, classes = evaluator.settings.rules, evaluator.candidate.network.classes
    if classes and (unknown := [name for name in rules.classes if name not in classes]):
        raise SettingsError(
            f"rules.classes names {unknown[0]!r}, and the dataset's classes are {', '.join(classes)}."
        )
    samples = [*evaluator.training_samples, *evaluator.samples]
    for width, height in sorted({(sample.width, sample.height) for sample in samples}):
        if not is_inspected(np.array([0, 0, width, height]), rules):
            raise SettingsError(
                f"rules.inspect_regions and rules.ignore_regions leave nothing of a {width}×{height} px "
                "image to inspect."
            )
    labelled = [sample for sample in samples if sample.boxes]
    accepted_count = sum(not evaluator.is_defective(sample) for sample in labelled)
    if labelled and accepted_count == len(labelled):
        raise SettingsError(
            f"The rules accept all {len(labelled)} images that have a labelled defect. "
            "Check mm_per_px, min_size_mm, max_count and the regions, which are in pixels."
        )
    if accepted_count:
        logger.info("The rules accept %d of %d images with a labelled defect.", accepted_count, len(labelled))


def _write_model(evaluator: CandidateEvaluator, exported_directory: Path, model_directory: Path) -> Score:
    candidate, onnx_path = evaluator.candidate, model_directory / ONNX_FILE
    anomaly = add_anomaly_model(
        exported_directory / ONNX_FILE,
        candidate.network,
        evaluator.dataset,
        evaluator.splits,
        evaluator.settings.anomaly,
        onnx_path,
    )
    if not anomaly and not candidate.network.classes:
        raise CandidateFailedError(
            "With no labelled defect a version needs an anomaly model, which needs anomaly.enabled and at "
            f"least {MIN_GOOD_IMAGES['train']} good training and {MIN_GOOD_IMAGES['val']} validation images."
        )
    for name in (WEIGHTS_FILE, PROVENANCE_FILE):
        shutil.copyfile(exported_directory / name, model_directory / name)
    fp32_runtime = Runtime(onnx_path, candidate.network.framing)
    fp32_result = evaluator.evaluate_runtime(fp32_runtime, _NMS_IOUS)
    int8_result, reason = _try_int8(evaluator, onnx_path, fp32_result, model_directory / INT8_FILE)
    attempts: dict[Precision, ValidationResult | None] = {
        "int8": int8_result,
        "float32": fp32_result,
        "float16": _try_float16(evaluator, onnx_path, fp32_result),
    }
    results = {precision: result for precision, result in attempts.items() if result}
    result = int8_result or fp32_result
    card = ModelCard(
        network=candidate.network,
        nms_iou=result.nms_iou,
        thresholds=result.calibration.thresholds,
        precision="int8" if int8_result else "float32",
        precision_reason=reason,
        calibrations={precision: each.calibration for precision, each in results.items()},
        rules=evaluator.settings.rules,
        anomaly=anomaly,
        frame_check=_fit_frame_check(evaluator, fp32_runtime, list(results.values()), model_directory),
    )
    card.save(model_directory / CARD_FILE)
    logger.info("%s runs in %s: %s.", candidate.name, card.precision, reason)
    for note in result.calibration.notes:
        logger.warning("%s: %s", candidate.name, note)
    statistics = PredictionStatistics.from_outcomes(list(result.outcomes.values()))
    statistics.save(model_directory / PREDICTION_STATISTICS_FILE)

    defective = [sample for sample in evaluator.samples if sample.boxes]
    selected = interleave_classes(defective or evaluator.samples, _CHECK_IMAGE_COUNT)
    checks = {f"{number}{sample.suffix}": sample for number, sample in enumerate(selected, start=1)}
    write_check_images(
        model_directory,
        {name: (evaluator.dataset.image_bytes(s), result.predictions[s.id]) for name, s in checks.items()},
        {name: fp32_result.predictions[s.id] for name, s in checks.items()} if int8_result else None,
    )
    return evaluator.score_dispositions(result)


def _fit_frame_check(
    evaluator: CandidateEvaluator, runtime: Runtime, results: list[ValidationResult], model_directory: Path
) -> FrameLimits:
    if not (settings := evaluator.settings.frame_check).enabled:
        return FrameLimits()
    limits, arrays = fit_frame_limits(
        [*evaluator.training_samples, *evaluator.samples],
        evaluator.measure_training_frames(runtime),
        [result.frames for result in results],
        settings,
    )
    for name, array in arrays.items():
        np.save(model_directory / name, array)
    return limits


def _try_int8(
    evaluator: CandidateEvaluator, onnx_path: Path, fp32_result: ValidationResult, int8_path: Path
) -> tuple[ValidationResult | None, str]:
    """Save the first INT8 network that scores as float32 does, if any. Also return the reason."""
    # A class that a rename has emptied stays in the class list.
    unused_classes = [name for name, count in evaluator.splits.counts["train"].boxes.items() if not count]
    fp32_score = fp32_result.detector_score
    if reason := get_untestable_reason(fp32_score, unused_classes):
        return None, reason
    framing, tiles = evaluator.candidate.network.framing, evaluator.select_calibration_tiles()
    for attempt in generate_quantized_networks(onnx_path, framing, tiles):
        # Scorers that were fitted on float32 features would score INT8's rounding error as an anomaly.
        sources = evaluator.candidate.network, evaluator.dataset, evaluator.splits
        quantized = attempt._replace(network=refit_anomaly_model(attempt.network, *sources))
        try:
            result = evaluator.evaluate_runtime(Runtime(quantized.network, framing), [fp32_result.nms_iou])
        except LimitOutOfReachError:
            reason = "the limits in the thresholds settings are out of reach"
            continue
        if not (reason := find_metric_regression(fp32_score, result.detector_score)):
            quantized.save(int8_path)
            layers = f", with {quantized.float_layer_count} of {quantized.layer_count} layers left in float"
            scores = f"mAP50 is {result.detector_score.map50:.3f} against {fp32_score.map50:.3f} in float32"
            return result, scores + (layers if quantized.float_layer_count else "")
    return None, f"in INT8 {reason}"


def _try_float16(
    evaluator: CandidateEvaluator, onnx_path: Path, fp32_result: ValidationResult
) -> ValidationResult | None:
    """Evaluate the GPU's precision, emulated on the CPU."""
    try:
        runtime = create_runtime(onnx_path, evaluator.candidate.network.framing, CPU_HALF)
        return evaluator.evaluate_runtime(runtime, [fp32_result.nms_iou])
    except (ModelError, LimitOutOfReachError) as error:
        logger.warning("%s cannot be served on a GPU, in float16: %s", evaluator.candidate.name, error)
        return None
