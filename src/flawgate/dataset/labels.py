"""Labels as a file states them, before they meet their image. Every format reads into these."""

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from flawgate.dataset.sources import SourceFile
from flawgate.errors import DatasetError, FlawgateError

Point = tuple[float, float]


class LabelError(DatasetError):
    """A label cannot be trusted. The message leaves out the file's name."""


class Shape(NamedTuple):
    """A defect, whose box is the one that encloses its points."""

    label: str
    points: Sequence[Point]
    degrees: float = 0.0
    """Turned clockwise, in pixels, about `pivot`."""
    pivot: Point = (0.0, 0.0)
    swapped: bool = False
    """The corners were written in the wrong order."""


@dataclass(frozen=True, slots=True)
class Labels:
    """What one file says about one image."""

    file: str
    image_paths: tuple[str, ...] = ()
    """What the file calls the image, the likeliest spelling first."""
    shapes: tuple[Shape, ...] | None = None
    """None where the image is listed but nobody has reviewed it, empty for a good part."""
    size_wh: tuple[float, float] | None = None
    """The size of the image that the labels were drawn on, where the format states one."""
    full_scale: float | None = None
    """The coordinate of the far edge, where coordinates are fractions (1) or percent (100)."""
    sidecar: bool = False
    """The file is for this image alone, and so is named after it."""
    fault: str | None = None
    """Why the image must be set aside."""
    embedded_image: SourceFile | None = None
    is_mask: bool = False
    """The file is a mask image, which may have another resolution and may be one of several."""

    def completed(self, read: Callable[[], "Labels"]) -> "Labels":
        """What `read` returns, or else these labels with its fault: one bad entry spoils only its image."""
        try:
            return read()
        except MALFORMED as error:
            return replace(self, fault=describe(error))


class LabelFile(NamedTuple):
    labels: list[Labels]
    classes: Sequence[str] = ()
    """In the order of the file's own table, where it has one."""
    notes: Sequence[str] = ()
    unmatched: Sequence[str] = ()
    """Descriptions of the annotations that belong to no image entry."""


MALFORMED = (LabelError, KeyError, TypeError, ValueError, AttributeError, IndexError)
"""What reading a document raises when it is not shaped as its format says."""


def describe(error: Exception) -> str:
    if isinstance(error, FlawgateError):
        return str(error)
    if isinstance(error, KeyError):
        return f"an entry has no {error}"
    return f"an entry is not laid out as the format says ({error})"


def number(value: Any, what: str) -> float:
    try:
        parsed = float(value)
    except (TypeError, ValueError, OverflowError):
        parsed = math.nan
    if not math.isfinite(parsed) or isinstance(value, bool):
        raise LabelError(f"{what} is missing" if value is None else f"{what} is {value!r:.40}, not a number")
    return parsed


def class_name(value: Any, owner: str = "a shape") -> str:
    if isinstance(value, bool) or not isinstance(value, str | int):
        raise LabelError(f"{owner} has no class name")
    return str(value)


def stated_size(width: Any, height: Any) -> tuple[float, float]:
    return number(width or 0, "the width"), number(height or 0, "the height")


def points_of(pairs: Iterable[Sequence[Any]]) -> list[Point]:
    points = [(number(x, "a point's x"), number(y, "a point's y")) for x, y in pairs]
    if not points:
        raise LabelError("a shape has no points")
    return points


def rectangle(label: str, x1: float, y1: float, x2: float, y2: float, degrees: float = 0.0) -> Shape:
    """Turned about its centre."""
    corners = ((x1, y1), (x2, y1), (x2, y2), (x1, y2)) if degrees else ((x1, y1), (x2, y2))
    return Shape(label, corners, degrees, ((x1 + x2) / 2, (y1 + y2) / 2), x2 < x1 or y2 < y1)


def rotate_points(points: Sequence[Point], degrees: float, pivot: Point) -> Sequence[Point]:
    """Rotate `points` clockwise about `pivot`."""
    if not degrees:
        return points
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    offsets = [(x - pivot[0], y - pivot[1]) for x, y in points]
    return [(pivot[0] + x * cos - y * sin, pivot[1] + x * sin + y * cos) for x, y in offsets]


def merge_groups(shapes: Iterable[tuple[Hashable, Shape]]) -> tuple[Shape, ...]:
    """Merge the pixel-coordinate shapes that share a class and a group id. The id None means ungrouped."""
    merged: dict[Hashable, Shape] = {}
    for index, (group_id, shape) in enumerate(shapes):
        key = index if group_id is None else (shape.label, group_id)
        if key in merged:
            points = [
                point for s in (merged[key], shape) for point in rotate_points(s.points, s.degrees, s.pivot)
            ]
            shape = Shape(shape.label, points)
        merged[key] = shape
    return tuple(merged.values())


def ellipse(label: str, x: float, y: float, radius_x: float, radius_y: float, degrees: float = 0.0) -> Shape:
    angles = map(math.radians, range(360))
    outline = [(x + radius_x * math.cos(angle), y + radius_y * math.sin(angle)) for angle in angles]
    return Shape(label, outline, degrees, (x, y))
