"""Fits stated labels to their image: repairs what is safe to repair, and refuses the rest."""

from typing import NamedTuple

from flawgate.boxes import Box
from flawgate.dataset.classes import tidy_name
from flawgate.dataset.labels import LabelError, Labels, Shape, rotate_points
from flawgate.imaging.decode import Orientation

_DECIMALS = 4
"""Finer than any hand, and coarse enough that a trip through fractions or percent gives the same box."""
_SLIGHT_SHARE, _SLIGHT_PX, _ROUNDING_PX = 0.05, 2, 0.05
_NON_CLASS_LABELS = ("__ignore__", "_background_")
"""LabelMe's reserved labels, which converters copy into other formats."""


class Fitted(NamedTuple):
    boxes: tuple[Box, ...] | None
    repairs: list[str]


def fit_labels(labels: Labels, width: int, height: int, orientation: Orientation) -> Fitted:
    """Boxes on the upright image of that size. Raises LabelError where the image must be set aside."""
    if labels.fault:
        raise LabelError(labels.fault)
    if labels.shapes is None:
        return Fitted(None, [])
    repairs: list[str] = []
    shapes = labels.shapes
    drawn_wh, unturned = (width, height), False
    stated_wh = labels.size_wh if labels.size_wh and all(labels.size_wh) else None
    if labels.size_wh and not stated_wh:
        repairs.append("no size in the label; took the image's")
    if stated_wh and labels.is_mask:
        sizes = [(width, height), (height, width)] if orientation.transpose else [(width, height)]
        shapes, stated_wh = _rescale_mask(shapes, stated_wh, sizes, repairs)
    if stated_wh and stated_wh != drawn_wh:
        if not (orientation.transpose and stated_wh == (height, width)):
            raise LabelError(
                f"it was drawn on an image of size {stated_wh[0]:g}×{stated_wh[1]:g}, "
                f"and this one is {width}×{height}"
            )
        drawn_wh, unturned = (height, width), True
        repairs.append("drawn before the EXIF rotation; turned the boxes with the image")
    elif labels.shapes and any(orientation) and not (stated_wh and orientation.transpose and width != height):
        repairs.append("turned by EXIF, and the label does not show which way up it was drawn; took upright")
    boxes = []
    for shape in shapes:
        if shape.label in _NON_CLASS_LABELS:
            continue
        box = _enclose(shape, labels.full_scale, *drawn_wh)
        if shape.swapped:
            repairs.append("corners in the wrong order; reordered")
        boxes.append(
            _clip(_turn(box, orientation, width, height) if unturned else box, width, height, repairs)
        )
    if len(set(boxes)) < len(boxes):
        repairs.append("a box was repeated; kept one")
    return Fitted(tuple(sorted(set(boxes))), list(dict.fromkeys(repairs)))


def _rescale_mask(
    shapes: tuple[Shape, ...], mask_wh: tuple[float, float], sizes: list[tuple[int, int]], repairs: list[str]
) -> tuple[tuple[Shape, ...], tuple[float, float]]:
    """Scale `shapes` to the first of `sizes` that has the aspect ratio of `mask_wh`, to within rounding."""
    for width, height in sizes if mask_wh not in sizes else ():
        x_scale, y_scale = width / mask_wh[0], height / mask_wh[1]
        if abs(x_scale / y_scale - 1) <= 1 / min(*mask_wh, width, height):
            repairs.append("the mask has another resolution; scaled its boxes")
            scaled = (Shape(s.label, [(x * x_scale, y * y_scale) for x, y in s.points]) for s in shapes)
            return tuple(scaled), (width, height)
    return shapes, mask_wh


def _enclose(shape: Shape, full_scale: float | None, width: int, height: int) -> Box:
    scale_x, scale_y = (width / full_scale, height / full_scale) if full_scale else (1, 1)
    points = [(x * scale_x, y * scale_y) for x, y in shape.points]
    pivot = (shape.pivot[0] * scale_x, shape.pivot[1] * scale_y)
    xs, ys = zip(*rotate_points(points, shape.degrees, pivot), strict=True)
    box = Box(tidy_name(shape.label), min(xs), min(ys), max(xs), max(ys))
    if not full_scale and box.x2 <= 1 and box.y2 <= 1 and 0 < box.width * box.height < 1:
        raise LabelError(f"{_describe(box)} is in fractions of the image, and this format takes pixels")
    return box


def _turn(box: Box, orientation: Orientation, width: int, height: int) -> Box:
    x1, y1, x2, y2 = box.y1, box.x1, box.y2, box.x2
    if orientation.flip_x:
        x1, x2 = width - x2, width - x1
    if orientation.flip_y:
        y1, y2 = height - y2, height - y1
    return Box(box.label, x1, y1, x2, y2)


def _clip(box: Box, width: int, height: int, repairs: list[str]) -> Box:
    for over, side in ((max(-box.x1, box.x2 - width), width), (max(-box.y1, box.y2 - height), height)):
        if not over <= max(_SLIGHT_PX, _SLIGHT_SHARE * side):
            raise LabelError(f"{_describe(box)} reaches far outside the {width}×{height} image")
        if over > _ROUNDING_PX:
            repairs.append("a box slightly over the edge; clipped")
    x1, x2 = (round(min(float(width), max(0.0, x)), _DECIMALS) for x in (box.x1, box.x2))
    y1, y2 = (round(min(float(height), max(0.0, y)), _DECIMALS) for y in (box.y1, box.y2))
    if x1 == x2 or y1 == y2:
        raise LabelError(f"{_describe(box)} has no area in the image")
    return Box(box.label, x1, y1, x2, y2)


def _describe(box: Box) -> str:
    return f"the {box.label} box ({box.x1:g}, {box.y1:g}, {box.x2:g}, {box.y2:g})"
