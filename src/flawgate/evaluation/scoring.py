"""One model's scores on labelled images."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray
from tabulate import tabulate

from flawgate.evaluation.bootstrap import Bootstrap, Figure, mean_of
from flawgate.evaluation.checks import METRIC_TITLES
from flawgate.evaluation.matching import UNMATCHED, Matches, Overlaps
from flawgate.evaluation.metrics import (
    IOU_STEPS,
    RECALL_STEPS,
    Metrics,
    average_precision,
    select_ranked_detections,
)
from flawgate.evaluation.part_rates import Dispositions
from flawgate.evaluation.truth import Predictions, Truth
from flawgate.records import Record

RESAMPLES = 1000
BOUND_CONFIDENCE = 0.975  # on each side, for a 95% interval
HEADINGS = {
    "map50": "mAP50",
    "map50_95": "mAP50-95",
    "precision": "Precision",
    "recall": "Recall",
    "f1": "F1",
    "escape_rate": "Escape rate",
    "false_reject_rate": "False-reject rate",
}

Interval = tuple[float, float]


class ClassScore(Record):
    """Figures run from 0 to 1, and are None when not measured."""

    boxes: int
    threshold: float | None
    ap50: float | None
    ap50_95: float | None
    precision: float | None
    recall: float | None
    f1: float | None
    # 95% intervals, by the name of each measured figure.
    intervals: dict[str, Interval]
    # The best precision at recalls of 0, 0.01, … 1, at IoU 0.5. Empty when the class has no true box.
    pr_curve: tuple[float, ...]


class Confusion(Record):
    """Served boxes, as counts[true][predicted]. A last row holds false alarms, a last column misses."""

    classes: tuple[str, ...]
    counts: tuple[tuple[int, ...], ...]


class Score(Record):
    """Figures run from 0 to 1, and are None when not measured."""

    images: int
    good_images: int
    groups: int
    map50: float | None
    map50_95: float | None
    precision: float | None
    recall: float | None
    f1: float | None
    escape_rate: float | None
    false_reject_rate: float | None
    # 95% intervals, by the name of each measured figure.
    intervals: dict[str, Interval]
    classes: dict[str, ClassScore]
    confusion: Confusion
    review_rate: float | None = None
    """None also where only boxes were scored, with no dispositions. So is `refusal_rate`."""
    refusal_rate: float | None = None
    defective_parts: int | None = None
    good_parts: int | None = None
    """The number of groups with a good image. A group may also count in `defective_parts`."""

    @property
    def has_detector(self) -> bool:
        return any(score.threshold is not None for score in self.classes.values())

    def summary(self) -> str:
        overall = [
            (heading, _format_estimate(self, name)) for name, heading in select_headings([self]).items()
        ]
        columns = ("ap50", "precision", "recall", "f1")
        by_class = [
            (name, of.boxes, of.threshold, *(_format_estimate(of, column) for column in columns))
            for name, of in self.classes.items()
        ]
        headers = ("Class", "Boxes", "Threshold", "AP50", "Precision", "Recall", "F1")
        return "\n\n".join(
            [
                f"{self.images} images ({self.good_images} good) in {self.groups} groups. "
                "95% intervals are in brackets.",
                tabulate(overall, tablefmt="plain"),
                tabulate(by_class, headers, disable_numparse=True),
            ]
        )


def score(
    truth: Truth,
    predictions: Predictions,
    thresholds: Mapping[str, float],
    dispositions: Dispositions | None = None,
) -> Score:
    """AP is over all predictions. Precision, recall and F1 are over those at or above `thresholds`.

    The rates come from `dispositions`. Without them, an image fails if any of its boxes is served.
    """
    matches = Matches(truth, predictions)
    bootstrap = Bootstrap(truth, RESAMPLES)
    metrics = Metrics(matches, thresholds, bootstrap, dispositions)
    hits_by_iou = [matches.overlaps.assign(min_iou) != UNMATCHED for min_iou in IOU_STEPS]
    ap50_95 = {name: _compute_ap50_95(matches, bootstrap, name, hits_by_iou) for name in matches.classes}

    def served(classes: list[str]) -> dict[str, Figure | None]:
        return {
            "precision": metrics.precision(classes),
            "recall": metrics.recall(classes),
            "f1": metrics.f1(classes),
        }

    boxes = np.bincount(matches.true.label, minlength=len(matches.classes)).tolist()
    return Score(
        images=matches.images,
        good_images=int((~matches.is_defective).sum()),
        defective_parts=bootstrap.count_groups(matches.is_defective),
        good_parts=bootstrap.count_groups(~matches.is_defective),
        groups=bootstrap.groups,
        **_build_score_fields(
            map50=mean_of(list(metrics.ap50.values())),
            map50_95=mean_of(list(ap50_95.values())),
            **served(matches.classes),
            escape_rate=metrics.rates.estimate_rate("escape_rate"),
            false_reject_rate=metrics.rates.estimate_rate("false_reject_rate"),
            review_rate=None if dispositions is None else metrics.rates.estimate_rate("review_rate"),
            refusal_rate=None if dispositions is None else metrics.rates.estimate_rate("refusal_rate"),
        ),
        classes={
            name: ClassScore(
                boxes=count,
                threshold=thresholds.get(name),
                **_build_score_fields(ap50=metrics.ap50[name], ap50_95=ap50_95[name], **served([name])),
                pr_curve=_compute_pr_curve(matches.is_hit[select_ranked_detections(matches, name)], count),
            )
            for name, count in zip(matches.classes, boxes, strict=True)
        },
        confusion=_compute_confusion(matches, metrics.is_served),
    )


def select_headings(scores: Sequence[Score | None]) -> dict[str, str]:
    """Return the column title of each metric. Reviews and refusals have a column only if there were any."""
    optional = [
        name for name in ("review_rate", "refusal_rate") if any(getattr(s, name, None) for s in scores)
    ]
    return HEADINGS | {name: METRIC_TITLES[name] for name in optional}


def mean_ap50(truth: Truth, predictions: Predictions) -> float:
    """mAP50 alone, for ranking. It is 0 when there is no true box."""
    matches, once = Matches(truth, predictions), Bootstrap(truth, resamples=0)
    mean = mean_of([average_precision(matches, once, name, matches.is_hit) for name in matches.classes])
    return mean.value if mean else 0.0


def found_boxes(
    truth: Truth, predictions: Predictions, thresholds: Mapping[str, float]
) -> dict[str, list[bool]]:
    """For each image's true boxes, in their order, whether a served box of the same class hits them."""
    matches = Matches(truth, predictions)
    found = iter(matches.is_found(matches.is_served(thresholds)).tolist())
    return {image: [next(found) for _ in boxes] for image, boxes in truth.boxes.items()}


def _compute_ap50_95(
    matches: Matches, bootstrap: Bootstrap, name: str, hits_by_iou: list[NDArray]
) -> Figure | None:
    steps = [ap for is_hit in hits_by_iou if (ap := average_precision(matches, bootstrap, name, is_hit))]
    return Figure(np.mean([ap.draws for ap in steps], axis=0), steps[0].groups) if steps else None


def _build_score_fields(**figures: Figure | None) -> dict:
    values = {name: figure.value if figure else None for name, figure in figures.items()}
    intervals = {name: figure.bounds(BOUND_CONFIDENCE) for name, figure in figures.items() if figure}
    return {**values, "intervals": intervals}


def _compute_pr_curve(is_hit: NDArray, true_boxes: int) -> tuple[float, ...]:
    if not true_boxes:
        return ()
    found = is_hit.cumsum()
    precision = np.append(found / np.arange(1, len(found) + 1), 0)
    best_precision = np.maximum.accumulate(precision[::-1])[::-1]
    return tuple(best_precision[np.searchsorted(found / true_boxes, RECALL_STEPS)].round(3).tolist())


def _compute_confusion(matches: Matches, is_served: NDArray) -> Confusion:
    """Hits are paired first, so that the diagonal agrees with precision and recall."""
    background_index = len(matches.classes)
    is_found = matches.is_found(is_served)
    found, missed = matches.true[is_found], matches.true[~is_found]
    wrong = matches.detected[is_served & ~matches.is_hit]
    confused_targets = Overlaps(wrong, missed, same_class=False).assign()
    counts = np.zeros((background_index + 1, background_index + 1), dtype=int)
    np.add.at(counts, (found.label, found.label), 1)
    np.add.at(counts, (np.append(missed.label, background_index)[confused_targets], wrong.label), 1)
    np.add.at(
        counts[:, background_index],
        np.delete(missed.label, confused_targets[confused_targets != UNMATCHED]),
        1,
    )
    return Confusion(classes=tuple(matches.classes), counts=counts.tolist())


def _format_estimate(scores: Score | ClassScore, name: str) -> str:
    if name not in scores.intervals:
        return "not measured"
    low, high = scores.intervals[name]
    return f"{getattr(scores, name):.3f} [{low:.2f}, {high:.2f}]"
