"""The XML of MIT's LabelMe, which CVAT also exports: one file per image, with polygons in pixels."""

from dataclasses import replace

from lxml import etree

from flawgate.dataset.labels import LabelError, Labels, Shape, points_of, rectangle, stated_size


def is_labelme_root(root: etree._Element) -> bool:
    """Pascal VOC has the same root tag."""
    return (
        root.find("size") is None
        and root.find("object/bndbox") is None
        and (root.find("imagesize") is not None or root.find("object/polygon/pt") is not None)
    )


def parse_labels(file: str, root: etree._Element) -> Labels:
    filename = root.findtext("filename", "").strip()
    labels = Labels(file, (filename,) if filename else (), sidecar=True)

    def parse_objects() -> Labels:
        objects = [
            element for element in root.iter("object") if element.findtext("deleted", "").strip() != "1"
        ]
        width, height = (root.findtext(f"imagesize/{tag}", "").strip() for tag in ("ncols", "nrows"))
        return replace(labels, shapes=tuple(map(_parse_object, objects)), size_wh=stated_size(width, height))

    return labels.completed(parse_objects)


def _parse_object(element: etree._Element) -> Shape:
    name = element.findtext("name", "")
    if (box := element.find("segm/box")) is not None:
        first, second = points_of(
            (box.findtext(f"x{end}"), box.findtext(f"y{end}")) for end in ("min", "max")
        )
        return rectangle(name, *first, *second)
    if not (points := element.findall("polygon/pt")):
        raise LabelError(f"line {element.sourceline}: an <object> needs a <polygon> or a <segm>")
    return Shape(name, points_of((point.findtext("x"), point.findtext("y")) for point in points))
