"""COCO: one JSON file of images, categories and annotations, with boxes as x, y, width and height."""

import json
import posixpath
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from flawgate.dataset.formats.run_lengths import decode_coco_runs
from flawgate.dataset.labels import (
    LabelError,
    LabelFile,
    Labels,
    Shape,
    class_name,
    number,
    points_of,
    rectangle,
    stated_size,
)
from flawgate.dataset.sample import Sample
from flawgate.dataset.versions import Dataset
from flawgate.wording import count


def recognises(document: Any) -> bool:
    return isinstance(document, dict) and isinstance(document.get("images"), list)


def read(file: str, document: dict[str, Any]) -> LabelFile:
    if _has_only_captions(file, document):
        return LabelFile([], notes=[f"Skipped {file}, which has captions and no shapes."])
    categories = _by_id(document.get("categories", []), "categories")
    names = {id: class_name(category.get("name"), f"category {id}") for id, category in categories.items()}
    images = _by_id(document["images"], "images")
    annotations = defaultdict(list)
    for annotation in document.get("annotations", []):
        annotations[_id(annotation["image_id"])].append(annotation)
    strays = sum(len(listed) for id, listed in annotations.items() if id not in images)
    if strays and not annotations.keys() & images.keys():
        raise LabelError("no annotation's image_id is the id of one of its images")

    def read_image(id: str, image: dict[str, Any]) -> Labels:
        labels = Labels(file, (str(image["file_name"]),))
        if "annotations" not in document:
            return labels

        def parse_annotations() -> Labels:
            entries = [entry for entry in annotations[id] if not _is_caption(entry)]
            size_wh = stated_size(image.get("width"), image.get("height"))
            for encoding in filter(None, map(_get_run_length_encoding, entries)):
                mask_wh = stated_size(*reversed(encoding["size"]))
                if all(size_wh) and mask_wh != size_wh:
                    raise LabelError(
                        f"a mask has the size {encoding['size']}, expected [height, width] of its image"
                    )
                size_wh = mask_wh
            shapes = tuple(shape for entry in entries for shape in _parse_annotation(entry, names))
            return replace(labels, shapes=shapes, size_wh=size_wh)

        return labels.completed(parse_annotations)

    unmatched = [f"has {count(strays, 'annotation')} for images that it does not list"] if strays else []
    return LabelFile(
        [read_image(*item) for item in images.items()], list(names.values()), unmatched=unmatched
    )


def _is_caption(annotation: dict[str, Any]) -> bool:
    return "caption" in annotation and not annotation.keys() & {"bbox", "segmentation"}


def _has_only_captions(file: str, document: dict[str, Any]) -> bool:
    """Such a file lists every image, and says nothing on whether it is a good part."""
    if annotations := document.get("annotations"):
        return all(map(_is_caption, annotations))
    return posixpath.basename(file).startswith("captions_")


def _get_run_length_encoding(annotation: dict[str, Any]) -> dict[str, Any] | None:
    segmentation = annotation.get("segmentation")
    return segmentation if isinstance(segmentation, dict) and segmentation.get("counts") else None


def _id(value: Any) -> str:
    """Scripts write one id as 7, 7.0 and "7"."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _by_id(entries: list[dict[str, Any]], what: str) -> dict[str, dict[str, Any]]:
    table: dict[str, dict[str, Any]] = {}
    for entry in entries:
        if table.setdefault(_id(entry["id"]), entry) != entry:
            raise LabelError(f"two of its {what} have the id {entry['id']!r}")
    return table


def _parse_annotation(annotation: dict[str, Any], names: Mapping[str, str]) -> list[Shape]:
    where = f"annotation {annotation.get('id', '')}".strip()
    label = names.get(_id(annotation["category_id"]))
    if label is None:
        raise LabelError(f"{where} has category_id {annotation['category_id']!r}, which is not listed")
    if encoding := _get_run_length_encoding(annotation):
        width_px, height_px = map(int, stated_size(*reversed(encoding["size"])))
        if regions := decode_coco_runs(encoding["counts"], width_px, height_px):
            return [rectangle(label, *xyxy) for xyxy in regions]
    box, polygons = annotation.get("bbox") or [], annotation.get("segmentation")
    if not any(box) and polygons and isinstance(polygons, list):
        flat = [value for polygon in polygons for value in polygon]
        return [Shape(label, points_of(zip(flat[::2], flat[1::2], strict=True)))]
    if not isinstance(box, list) or len(box) != 4:
        raise LabelError(f"{where} has neither a bbox of four numbers, a polygon nor a non-empty mask")
    x, y, width, height = (number(value, f"a value in the bbox of {where}") for value in box)
    # CVAT writes a turned box unturned, with its angle among the attributes.
    attributes = annotation.get("attributes")
    angle = attributes.get("rotation") if isinstance(attributes, dict) else None
    return [rectangle(label, x, y, x + width, y + height, number(angle or 0, f"the rotation of {where}"))]


def image_path(sample: Sample, name: str) -> str:
    return f"images/{name}"


def write(dataset: Dataset, names: Mapping[str, str]) -> Iterator[tuple[str, bytes]]:
    category_ids = {name: id for id, name in enumerate(dataset.classes, 1)}
    images: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    for image_id, sample in enumerate(dataset.labelled, 1):
        images.append(
            {
                "id": image_id,
                "file_name": names[sample.id],
                "width": sample.width,
                "height": sample.height,
                "source_name": sample.source_name,
                "group": sample.group,
                **({"split": sample.split} if sample.split and not sample.withheld else {}),
            }
        )
        for box in sample.boxes or ():
            annotations.append(
                {
                    "id": len(annotations) + 1,
                    "image_id": image_id,
                    "category_id": category_ids[box.label],
                    "bbox": [box.x1, box.y1, round(box.width, 8), round(box.height, 8)],
                    "area": round(box.width * box.height, 8),
                    "iscrowd": 0,
                }
            )
    document = {
        "info": {"description": f"flawgate dataset version {dataset.version}"},
        "categories": [{"id": id, "name": name} for name, id in category_ids.items()],
        "images": images,
        "annotations": annotations,
    }
    yield "annotations.json", json.dumps(document).encode() + b"\n"
