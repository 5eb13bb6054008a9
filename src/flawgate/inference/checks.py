"""Check images: stored with a model, whose results a back end must reproduce before it serves."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from flawgate.artifacts.anomaly import ANOMALY_MAP
from flawgate.artifacts.check_images import (
    CHECK_ANOMALY_SCORES_FILE,
    CHECK_RESULTS_FILE,
    CHECKS_DIRECTORY,
    CheckAnomalyScores,
    CheckResults,
)
from flawgate.artifacts.model_card import CARD_FILE, ONNX_FILE, ModelCard
from flawgate.artifacts.withheld_precisions import read_withheld_precisions
from flawgate.boxes import Box, iou
from flawgate.errors import FlawgateError, ModelError
from flawgate.inference.anomaly import score_anomaly
from flawgate.inference.cuda.client import GpuRuntime
from flawgate.inference.detector import Analysis, Detector
from flawgate.inference.devices import (
    CPU_FLOAT,
    CUDA,
    Backend,
    get_cuda_error,
    get_requested_device,
    require_cuda,
)

logger = logging.getLogger(__name__)

_BOXES_PER_IMAGE = 5
_CONFIDENCE_TOLERANCE = 0.02
_ANOMALY_TOLERANCE = 0.1
"""Relative to the stored score, or to the default threshold of 1 if that is larger."""
_MIN_IOU = 0.5
_NO_SUPPRESSION = 1.0


class _BackendRejectedError(ModelError):
    pass


def write_check_images(
    model_directory: Path,
    images: Mapping[str, tuple[bytes, Sequence[Box]]],
    float_boxes: Mapping[str, Sequence[Box]] | None = None,
) -> None:
    """`images` holds each file's content and its ranked boxes, by file name."""
    CheckResults(
        boxes=_select_top_boxes({name: boxes for name, (_, boxes) in images.items()}),
        float_boxes=_select_top_boxes(float_boxes) if float_boxes else None,
    ).save(model_directory / CHECK_RESULTS_FILE)
    for name, (content, _) in images.items():
        (model_directory / CHECKS_DIRECTORY / name).write_bytes(content)
    if _has_anomaly_output(model_directory / ONNX_FILE):
        precisions = dict.fromkeys([ModelCard.load(model_directory / CARD_FILE).precision, "float32"])
        scores = {
            precision: _compute_anomaly_scores(Detector(model_directory, Backend("cpu", precision)), images)
            for precision in precisions
        }
        CheckAnomalyScores(scores=scores).save(model_directory / CHECK_ANOMALY_SCORES_FILE)


def load_verified_detector(
    model_directory: Path, version: str, device: str | None = None, core_count: int | None = None
) -> Detector:
    """Use the fastest gated back end that reproduces the stored results, and log each that was skipped."""
    errors, card = [], ModelCard.load(model_directory / CARD_FILE)
    withheld_precisions = read_withheld_precisions(model_directory)
    for backend in _list_backends(card, get_requested_device(device)):
        try:
            _require_gated_precision(card, withheld_precisions, backend.precision)
            detector = Detector(model_directory, backend, core_count)
            verify_detector(detector, model_directory)
        # OpenVINO and PyTorch raise RuntimeError for a network that they cannot load or allocate.
        except (FlawgateError, RuntimeError) as error:
            errors.append(f"{_describe_error(error)} ({backend})")
            continue
        if errors:
            detector.notice = f"Version {version} {', and '.join(errors)}, so it runs on the {backend}."
            logger.warning(detector.notice)
        return detector
    raise ModelError(f"Version {version} {', and '.join(errors)}, so it is not served.")


def verify_detector(detector: Detector, model_directory: Path) -> None:
    """Raise ModelError unless `detector` reproduces the results of the model's check images."""
    results, is_int8 = (
        CheckResults.load(model_directory / CHECK_RESULTS_FILE),
        detector.backend.precision == "int8",
    )
    stored = results.boxes if is_int8 else results.float_boxes or results.boxes
    anomaly_scores: dict[str, float] = {}
    if (scores_path := model_directory / CHECK_ANOMALY_SCORES_FILE).exists():
        anomaly_scores = CheckAnomalyScores.load(scores_path).scores["int8" if is_int8 else "float32"]
    if isinstance(detector.runtime, GpuRuntime):
        # First, so that the stored results are then reproduced with the decoder that will serve.
        paths = (model_directory / CHECKS_DIRECTORY / name for name in stored)
        detector.runtime.verify_jpeg_decoder(path.read_bytes() for path in paths)
    for name, expected in stored.items():
        pixels = detector.decode_image(model_directory / CHECKS_DIRECTORY / name)
        # Rounding decides which of two near-equal boxes suppresses the other, so suppressed ones count too.
        kept, unsuppressed = detector.analyze_at_nms_ious(pixels, [detector.card.nms_iou, _NO_SUPPRESSION])
        if (
            _get_top_confidence(kept.boxes) > _get_top_confidence(expected) + _CONFIDENCE_TOLERANCE
            or not all(_has_match(box, kept.boxes + unsuppressed.boxes) for box in expected)
            or (name in anomaly_scores and not _has_anomaly_score(kept, anomaly_scores[name]))
        ):
            raise _BackendRejectedError(f"does not reproduce its stored result for {name} on this machine")


def _require_gated_precision(card: ModelCard, withheld: Mapping[str, str], precision: str) -> None:
    # A card of format 1 lists no precisions. Its thresholds apply to all, and float32 stands for float16.
    if card.precisions and precision not in card.precisions:
        raise _BackendRejectedError(f"was not evaluated or gated in {precision}")
    gated_as = "float32" if precision == "float16" and not card.precisions else precision
    if gated_as in withheld:
        raise _BackendRejectedError(f"failed the gate in {gated_as}: {withheld[gated_as].rstrip('.')}")


def _has_anomaly_output(onnx_path: Path) -> bool:
    import onnx

    return any(output.name == ANOMALY_MAP for output in onnx.load(onnx_path).graph.output)


def _compute_anomaly_scores(
    detector: Detector, images: Mapping[str, tuple[bytes, Sequence[Box]]]
) -> dict[str, float]:
    return {
        name: anomaly.score
        for name, (content, _) in images.items()
        if (anomaly := score_anomaly(detector.analyze_image(detector.decode_image(content), 1.0)))
    }


def _has_anomaly_score(analysis: Analysis, expected: float) -> bool:
    anomaly = score_anomaly(analysis)
    return anomaly is not None and abs(anomaly.score - expected) <= _ANOMALY_TOLERANCE * max(1, expected)


def _list_backends(card: ModelCard, device: str) -> list[Backend]:
    if device == "cuda":
        require_cuda()
        return [CUDA]
    cpu_backends = list(dict.fromkeys([Backend("cpu", card.precision), CPU_FLOAT]))
    return [CUDA, *cpu_backends] if device == "auto" and not get_cuda_error() else cpu_backends


def _describe_error(error: Exception) -> str:
    last_line = str(error).strip().rpartition("\n")[2].rstrip(".")
    return last_line if isinstance(error, _BackendRejectedError) else f"can't be run: {last_line}"


def _select_top_boxes(boxes: Mapping[str, Sequence[Box]]) -> dict[str, tuple[Box, ...]]:
    return {name: tuple(ranked[:_BOXES_PER_IMAGE]) for name, ranked in boxes.items()}


def _get_top_confidence(boxes: Sequence[Box]) -> float:
    return boxes[0].confidence if boxes else 0.0


def _has_match(box: Box, others: Sequence[Box]) -> bool:
    return box.confidence <= 2 * _CONFIDENCE_TOLERANCE or any(
        box.label == other.label
        and abs(box.confidence - other.confidence) <= _CONFIDENCE_TOLERANCE
        and iou(np.array(box.xyxy), np.array(other.xyxy)) >= _MIN_IOU
        for other in others
    )
