"""Pascal VOC, as LabelImg writes it: one XML file per image, with corners in pixels."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import PurePosixPath

from lxml import etree

from flawgate.dataset.labels import LabelError, LabelFile, Labels, Shape, number, rectangle, stated_size
from flawgate.dataset.sample import SPLITS, Sample
from flawgate.dataset.versions import Dataset

_CORNERS = ("xmin", "ymin", "xmax", "ymax")


def read(file: str, root: etree._Element) -> LabelFile:
    fields = _children(root)
    paths = tuple(path for key in ("path", "filename") if (path := _text(fields, key)))
    labels = Labels(file, paths, sidecar=True)

    def read_objects() -> Labels:
        shapes = tuple(_shape(element) for element in root.iter("object"))
        if not shapes and any(
            str(element.tag).lower() in ("xmin", "bndbox", "robndbox") for element in root.iter()
        ):
            raise LabelError("it has a box outside any <object>")
        size = _children(fields["size"]) if "size" in fields else {}
        return replace(
            labels, shapes=shapes, size_wh=stated_size(_text(size, "width"), _text(size, "height"))
        )

    return LabelFile([labels.completed(read_objects)])


def _shape(element: etree._Element) -> Shape:
    fields = _children(element)
    line = f"line {element.sourceline}"
    boxes = list(element.iterchildren("bndbox"))
    if not boxes and len(element.findall("robndbox")) == 1:
        return _parse_rotated_box(_text(fields, "name") or "", _children(fields["robndbox"]), line)
    if len(boxes) != 1:
        raise LabelError(f"{line}: an <object> needs one <bndbox>, and this has {len(boxes)}")
    box = _children(boxes[0])
    x1, y1, x2, y2 = (number(_text(box, key), f"{line}: <{key}>") for key in _CORNERS)
    # CVAT writes a turned box unturned, with its angle among the attributes.
    angle = element.findtext("attributes/attribute[name='rotation']/value") if "attributes" in fields else 0
    return rectangle(_text(fields, "name") or "", x1, y1, x2, y2, number(angle or 0, f"{line}: the rotation"))


def _parse_rotated_box(name: str, fields: Mapping[str, etree._Element], line: str) -> Shape:
    """roLabelImg writes the center, the size, and a clockwise angle in radians."""
    keys = ("cx", "cy", "w", "h", "angle")
    x, y, width, height, angle = (number(_text(fields, key), f"{line}: <{key}>") for key in keys)
    return rectangle(name, x - width / 2, y - height / 2, x + width / 2, y + height / 2, math.degrees(angle))


def _children(element: etree._Element) -> dict[str, etree._Element]:
    return {child.tag: child for child in element}


def _text(fields: Mapping[str, etree._Element], key: str) -> str | None:
    return (fields[key].text or "").strip() if key in fields else None


def image_path(sample: Sample, name: str) -> str:
    return f"JPEGImages/{name}"


def write(dataset: Dataset, names: Mapping[str, str]) -> Iterator[tuple[str, bytes]]:
    stems = {id: PurePosixPath(name).stem for id, name in names.items()}
    for sample in dataset.labelled:
        root = etree.Element("annotation")
        _add(root, filename=names[sample.id])
        _add(etree.SubElement(root, "size"), width=sample.width, height=sample.height, depth=3)
        for box in sample.boxes or ():
            element = etree.SubElement(root, "object")
            _add(element, name=box.label, difficult=0)
            # Many readers take only whole numbers, so those are written as such.
            corners = [int(value) if value.is_integer() else value for value in box.xyxy]
            _add(etree.SubElement(element, "bndbox"), **dict(zip(_CORNERS, corners, strict=True)))
        yield f"Annotations/{stems[sample.id]}.xml", etree.tostring(root, encoding="utf-8", pretty_print=True)
    for split in SPLITS:
        listed = "".join(f"{stems[sample.id]}\n" for sample in dataset.in_split(split))
        yield f"ImageSets/Main/{split}.txt", listed.encode()
    yield "classes.txt", "".join(f"{name}\n" for name in dataset.classes).encode()


def _add(parent: etree._Element, **fields: object) -> None:
    for tag, value in fields.items():
        etree.SubElement(parent, tag).text = str(value)
