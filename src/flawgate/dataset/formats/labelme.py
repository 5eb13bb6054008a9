"""LabelMe: one JSON file per image, with shapes in pixels and often the image itself."""

import base64
import json
import math
from dataclasses import replace
from typing import Any

from flawgate.dataset.formats.mask_pixels import decode_embedded_mask
from flawgate.dataset.labels import (
    LabelError,
    LabelFile,
    Labels,
    Shape,
    class_name,
    ellipse,
    merge_groups,
    points_of,
    rectangle,
    stated_size,
)
from flawgate.dataset.sources import SourceFile, UnreadableFileError


def recognises(document: Any) -> bool:
    return isinstance(document, dict) and "shapes" in document


def read(file: str, document: dict[str, Any], origin: SourceFile) -> LabelFile:
    path = document.get("imagePath")
    embedded = SourceFile(origin.size, lambda: _embedded_image(origin)) if document.get("imageData") else None
    labels = Labels(file, (str(path),) if path else (), sidecar=True, embedded_image=embedded)

    def read_shapes() -> Labels:
        shapes = _shapes(document["shapes"])
        if not shapes and any((document.get("flags") or {}).values()):
            raise LabelError("it flags the whole image and has no shape, so it may not be a good part")
        size_wh = stated_size(document.get("imageWidth"), document.get("imageHeight"))
        return replace(labels, shapes=shapes, size_wh=size_wh)

    return LabelFile([labels.completed(read_shapes)])


def _shapes(entries: list[dict[str, Any]]) -> tuple[Shape, ...]:
    """Shapes that share a class and a group id are pieces of one defect."""
    if not isinstance(entries, list):
        raise LabelError("its `shapes` is not a list")
    return merge_groups((entry.get("group_id"), shape) for entry in entries for shape in _parse_entry(entry))


def _parse_entry(entry: dict[str, Any]) -> list[Shape]:
    label, points = class_name(entry["label"]), points_of(entry["points"])
    if entry.get("shape_type") == "circle":
        center, perimeter_point = points
        radius = math.dist(center, perimeter_point)
        return [ellipse(label, *center, radius, radius)]
    if entry.get("mask") and (boxes := decode_embedded_mask(entry["mask"])[1]):
        x, y = map(int, points[0])
        return [rectangle(label, x + x1, y + y1, x + x2, y + y2) for x1, y1, x2, y2 in boxes]
    return [Shape(label, points)]


def _embedded_image(origin: SourceFile) -> bytes:
    """Reads the file again, so that no image is held in memory in case it is needed."""
    try:
        return base64.b64decode(json.loads(origin.fetch())["imageData"])
    except (TypeError, ValueError) as error:
        raise UnreadableFileError("its imageData is not base64") from error
