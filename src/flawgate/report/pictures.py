"""Crops around the defects and false alarms on which the candidate and the champion differ."""

import base64
import io
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from flawgate.boxes import Box, Region, iou
from flawgate.dataset.sample import Sample
from flawgate.dataset.versions import Dataset
from flawgate.evaluation.comparison import ModelPredictions
from flawgate.evaluation.matching import HIT_IOU
from flawgate.evaluation.scoring import found_boxes
from flawgate.evaluation.truth import Truth
from flawgate.imaging.decode import Pixels

MOST_PICTURES = 8
# Decoding is most of the report's time, so a gallery of large frames shows fewer.
_PIXEL_BUDGET = 12_000_000
_MIN_CROP_PX = 48
_MAX_STORED_PX = 256
_MAX_LOSSLESS_PX = 96
_CONTEXT = 2.2
_NEARBY_IOU = 0.1


class Picture(NamedTuple):
    sample: Sample
    title: str
    data_url: str
    region: Region
    outlines: dict[str, Box]
    """By whose box it is: truth, candidate or champion."""
    remarks: dict[str, str]
    """By whom it is about: candidate or champion."""


class Gallery(NamedTuple):
    """One picture section of the page."""

    title: str
    total: int
    pictures: list[Picture]


class _Case(NamedTuple):
    image: str
    box: Box


def build_galleries(
    dataset: Dataset,
    truth: Truth,
    candidate: ModelPredictions,
    champion: ModelPredictions | None,
    subject: str = "it",
) -> list[Gallery]:
    """A kind of mistake that the test images could not show has no gallery.

    `subject` names `candidate` in the titles.
    """
    if not candidate.has_detector:
        return []
    models = {"candidate": candidate} | ({"champion": champion} if champion else {})
    defects = [_Case(image, box) for image, boxes in truth.boxes.items() for box in boxes]
    good = [image for image in truth.boxes if not truth.is_defective(image)]
    ours = _list_found_flags(truth, candidate)
    theirs = _list_found_flags(truth, champion) if champion else [True] * len(defects)
    compared = list(zip(defects, ours, theirs, strict=True))
    newly = "newly " if champion else ""

    sections: dict[str, list[_Case]] = {}
    if defects:
        sections[f"Defects {subject} {newly}misses"] = [
            case for case, now, was in compared if was and not now
        ]
    if defects and champion:
        sections[f"Defects {subject} newly finds"] = [case for case, now, was in compared if now and not was]
    if good:
        sections[f"Good parts {subject} {newly}fails"] = [
            _Case(image, max(alarms, key=lambda box: box.confidence))
            for image in good
            if _is_failed(candidate, image)
            and (alarms := _filter_served_boxes(candidate, image))
            and not (champion and _is_failed(champion, image))
        ]
    return [
        Gallery(
            title,
            len(cases),
            [_build_picture(case, dataset, models) for case in _select_cases(cases, dataset)],
        )
        for title, cases in sections.items()
    ]


def region_around(box: Box, width: int, height: int) -> Region:
    """A square with the box and its surroundings, moved and cut to lie inside the image."""
    side = round(max(_CONTEXT * max(box.width, box.height), _MIN_CROP_PX))

    def span(centre: float, extent: int) -> tuple[int, int]:
        length = min(side, extent)
        return min(max(round(centre - length / 2), 0), extent - length), length

    (x, crop_width), (y, crop_height) = (
        span((box.x1 + box.x2) / 2, width),
        span((box.y1 + box.y2) / 2, height),
    )
    return Region(x, y, crop_width, crop_height)


def data_url(pixels: Pixels) -> str:
    """Small crops are enlarged on the page, where JPEG's artefacts would pass for defects."""
    image, file = Image.fromarray(pixels), io.BytesIO()
    kind = "png" if max(image.size) <= _MAX_LOSSLESS_PX else "jpeg"
    image.thumbnail((_MAX_STORED_PX, _MAX_STORED_PX))
    image.save(file, kind, quality=80)
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"


def _list_found_flags(truth: Truth, model: ModelPredictions) -> list[bool]:
    return [hit for hits in found_boxes(truth, model.predictions, model.thresholds).values() for hit in hits]


def _filter_served_boxes(model: ModelPredictions, image: str) -> list[Box]:
    return [box for box in model.predictions.get(image, ()) if box.confidence >= model.thresholds[box.label]]


def _is_failed(model: ModelPredictions, image: str) -> bool:
    return (
        model.dispositions[image] == "fail"
        if model.dispositions
        else bool(_filter_served_boxes(model, image))
    )


def _select_cases(cases: Sequence[_Case], dataset: Dataset) -> list[_Case]:
    """Select round-robin by class, so that a common one does not fill the gallery."""
    seen: Counter[str] = Counter()
    rounds = []
    for case in cases:
        rounds.append((seen[case.box.label], case))
        seen[case.box.label] += 1
    rounds.sort(key=lambda entry: (entry[0], -seen[entry[1].box.label]))
    chosen, pixels = [], 0
    for _, case in rounds[:MOST_PICTURES]:
        if pixels < _PIXEL_BUDGET:
            chosen.append(case)
            pixels += dataset.entries[case.image].width * dataset.entries[case.image].height
    return chosen


def _build_picture(case: _Case, dataset: Dataset, models: dict[str, ModelPredictions]) -> Picture:
    sample = dataset.entries[case.image]
    region = region_around(case.box, sample.width, sample.height)
    crop = dataset.pixels(sample)[region.slices]
    outlines, remarks = {"truth": case.box} if sample.boxes else {}, {}
    for role, model in models.items():
        box, remarks[role] = _describe_prediction(model, case)
        if box:
            outlines[role] = box
    title = case.box.label if sample.boxes else f"Taken for {case.box.label}"
    return Picture(sample, title, data_url(crop), region, outlines, remarks)


def _describe_prediction(model: ModelPredictions, case: _Case) -> tuple[Box | None, str]:
    """The model's served box at the case's location, if any, and a caption for its prediction there."""
    boxes, label = model.predictions.get(case.image, ()), case.box.label
    overlaps = iou(np.array([box.xyxy for box in boxes]).reshape(-1, 4), np.array(case.box.xyxy))
    nearby = [(box, overlap) for box, overlap in zip(boxes, overlaps, strict=True) if overlap >= _NEARBY_IOU]
    nearby.sort(key=lambda near: (near[0].label != label, near[1] < HIT_IOU, -near[0].confidence))
    served = _filter_served_boxes(model, case.image)
    for box, overlap in nearby:
        if box in served:
            if box.label != label:
                return box, f"took it for {box.label}, {box.confidence:.2f}"
            fit = f", but its IoU is only {overlap:.2f}" if overlap < HIT_IOU else ""
            return box, f"{box.confidence:.2f}{fit}"
    if nearby and nearby[0][0].label == label:
        return None, f"{nearby[0][0].confidence:.3f}, needs {model.thresholds[label]:.3f}"
    return None, "nothing here"
