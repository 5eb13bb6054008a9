"""CVAT for images 1.1: one XML file for a task, with shapes in pixels."""

from dataclasses import replace

from lxml import etree

from flawgate.dataset.formats.run_lengths import decode_row_runs
from flawgate.dataset.labels import (
    LabelError,
    LabelFile,
    Labels,
    Shape,
    ellipse,
    merge_groups,
    number,
    points_of,
    rectangle,
    stated_size,
)


def read(file: str, root: etree._Element) -> LabelFile:
    if root.find("track") is not None:
        raise LabelError('it holds the tracks of a video. Export the task as "CVAT for images"')
    classes = [name.text or "" for name in root.iterfind("meta//labels/label/name")]
    return LabelFile([_read_image(file, image) for image in root.iterchildren("image")], classes)


def _read_image(file: str, image: etree._Element) -> Labels:
    name = str(image.attrib["name"])
    # An export of a project keeps each subset's images in a directory of that name.
    labels = Labels(file, (f"{image.get('subset', '')}/{name}",))

    def read_shapes() -> Labels:
        shapes = merge_groups(
            (_get_group_id(element), shape)
            for element in image
            if element.tag != "tag"
            for shape in _parse_shapes(element)
        )
        if not shapes and len(image):
            raise LabelError("it tags the whole image and has no shape, so it may not be a good part")
        return replace(labels, shapes=shapes, size_wh=stated_size(image.get("width"), image.get("height")))

    return labels.completed(read_shapes)


def _get_group_id(element: etree._Element) -> str | None:
    group_id = element.get("group_id", "").strip()
    return None if group_id in ("", "0") else group_id


def _parse_shapes(element: etree._Element) -> list[Shape]:
    line, label = f"line {element.sourceline}", element.get("label", "")

    def values(*keys: str) -> list[float]:
        return [number(element.get(key), f"{line}: {key}") for key in keys]

    degrees = number(element.get("rotation", 0), f"{line}: rotation")
    match element.tag:
        case "box":
            x1, y1, x2, y2 = values("xtl", "ytl", "xbr", "ybr")
            return [rectangle(label, x1, y1, x2, y2, degrees)]
        case "ellipse":
            x, y, radius_x, radius_y = values("cx", "cy", "rx", "ry")
            return [ellipse(label, x, y, radius_x, radius_y, degrees)]
        case "mask":
            x, y, width, height = values("left", "top", "width", "height")
            counts = [int(length) for length in element.get("rle", "").split(",")]
            boxes = decode_row_runs(counts, int(width), int(height)) or [(0, 0, 0, 0)]
            return [rectangle(label, x + x1, y + y1, x + x2, y + y2) for x1, y1, x2, y2 in boxes]
        case "polygon" | "polyline":
            return [Shape(label, points_of(pair.split(",") for pair in element.get("points", "").split(";")))]
    raise LabelError(f"{line}: <{element.tag}> does not outline a defect. Draw a box or a polygon")
