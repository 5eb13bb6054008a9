"""The validation limits within which an INT8 network replaces the float32 one."""

from collections.abc import Collection

from flawgate.evaluation.scoring import Score

MAX_MAP50_DROP = 0.005
MAX_CLASS_AP50_DROP = 0.02
MAX_F1_DROP = 0.02
MAX_ERROR_RATE_INCREASE = 0.01

MIN_IMAGE_COUNT = 30
MIN_MAP50 = 0.1


def get_untestable_reason(fp32_score: Score, unused_classes: Collection[str] = ()) -> str | None:
    """Return why validation could not detect a regression, in which case INT8 is skipped, or None."""
    if fp32_score.images < MIN_IMAGE_COUNT:
        return f"{fp32_score.images} validation images are too few to test INT8"
    if (fp32_score.map50 or 0) < MIN_MAP50:
        return f"mAP50 is {fp32_score.map50 or 0:.3f}, and testing INT8 requires at least {MIN_MAP50}"
    classes_without_boxes = [name for name, scores in fp32_score.classes.items() if not scores.boxes]
    if missing_classes := [name for name in classes_without_boxes if name not in unused_classes]:
        return f"validation has no {missing_classes[0]} box to test INT8 on"
    return None


def find_metric_regression(fp32_score: Score, int8_score: Score) -> str | None:
    """Describe the first metric that regresses by more than its limit, or return None."""
    limits = [("mAP50", fp32_score.map50, int8_score.map50, MAX_MAP50_DROP)]
    limits += [
        (f"AP50 of {name}", scores.ap50, int8_score.classes[name].ap50, MAX_CLASS_AP50_DROP)
        for name, scores in fp32_score.classes.items()
    ]
    limits.append(("F1", fp32_score.f1, int8_score.f1, MAX_F1_DROP))
    for metric, before, after, limit in limits:
        if (before or 0) - (after or 0) > limit:
            return f"{metric} falls from {before:.3f} to {after or 0:.3f}"
    for metric, before, after in (
        ("the escape rate", fp32_score.escape_rate, int8_score.escape_rate),
        ("the false-reject rate", fp32_score.false_reject_rate, int8_score.false_reject_rate),
    ):
        if (after or 0) - (before or 0) > MAX_ERROR_RATE_INCREASE:
            return f"{metric} rises from {before or 0:.3f} to {after:.3f}"
    return None
