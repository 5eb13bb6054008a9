"""Label Studio's JSON: a list of tasks, each with its annotations, in percent of the image."""

import base64
import re
from collections.abc import Collection
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

from flawgate.dataset.formats.mask_pixels import decode_embedded_mask
from flawgate.dataset.formats.run_lengths import decode_brush_runs
from flawgate.dataset.labels import (
    LabelError,
    LabelFile,
    Labels,
    Shape,
    class_name,
    ellipse,
    number,
    points_of,
    rectangle,
    stated_size,
)
from flawgate.dataset.sources import IMAGE_SUFFIXES

_Json = dict[str, Any]

_UPLOAD_PREFIX = re.compile(r"(/upload/\d+/)[0-9a-f]{8}-")
_NON_REGION_TYPES = {"choices", "textarea", "rating", "number", "taxonomy", "datetime", "relation", "labels"}
_JSON_MIN_KEYS = {"annotation_id", "annotator"}


def is_export(document: Any) -> bool:
    first = document[0] if isinstance(document, list) and document else document
    return isinstance(first, dict) and (
        (isinstance(first.get("data"), dict) and "annotations" in first) or first.keys() >= _JSON_MIN_KEYS
    )


def parse_export(file: str, document: Any) -> LabelFile:
    tasks = document if isinstance(document, list) else [document]
    if tasks[0].keys() >= _JSON_MIN_KEYS:
        raise LabelError(
            "it is Label Studio's JSON-MIN, which does not say which annotation is the ground truth. "
            "Export the project as JSON"
        )
    images_by_task = [(task, _get_image_urls(task)) for task in tasks]
    annotated_keys = {
        str(result.get("to_name"))
        for task, images in images_by_task
        if len(images) > 1
        for result in _get_results(task) or ()
    }
    return LabelFile(
        [
            labels
            for task, images in images_by_task
            for labels in _parse_images(file, task, images, annotated_keys or {"image"})
        ]
    )


def read_task(file: str, task: _Json) -> Labels:
    """Return the labels of a task with one image."""
    return _parse_images(file, task, _get_image_urls(task), ())[0]


def _parse_images(
    file: str, task: _Json, images: dict[tuple[str, int], str], annotated_keys: Collection[str]
) -> list[Labels]:
    """An image whose key no annotation of the export addresses may be a reference, so it is unlabelled."""

    def get_target(region: _Json) -> tuple[str, int]:
        if len(images) == 1:
            return next(iter(images))
        keys = list(dict.fromkeys(key for key, _ in images))
        target = (keys[0] if len(keys) == 1 else region.get("to_name", ""), region.get("item_index") or 0)
        if target not in images:
            raise LabelError(f"task {task.get('id')} has to_name {target[0]!r}, expected one of {keys}")
        return target

    def parse_image(target: tuple[str, int], url: str) -> Labels:
        labels = Labels(file, _get_image_paths(url), full_scale=100)

        def parse_annotation() -> Labels:
            if (results := _get_results(task)) is None:
                return labels
            regions = [result for result in results if result["type"] not in _NON_REGION_TYPES]
            if results and not regions:
                raise LabelError("its annotation has answers but no region, so it may not be a good part")
            regions = [region for region in regions if get_target(region) == target]
            if not regions and target[0] not in annotated_keys and any(key != target[0] for key, _ in images):
                return labels
            shapes = tuple(
                shape
                for region in regions
                for name in _get_class_names(region, results)
                for shape in _parse_region(class_name(name), region)
            )
            sized = next((region for region in regions if region.get("original_width")), None)
            size_wh = sized and stated_size(sized["original_width"], sized["original_height"])
            return replace(labels, shapes=shapes, size_wh=size_wh or None)

        return labels.completed(parse_annotation)

    return [parse_image(target, url) for target, url in sorted(images.items())]


def _get_results(task: _Json) -> list[_Json] | None:
    """Take the ground truth, else the latest annotation. Skips, drafts and predictions are not labels."""
    submitted = [entry for entry in task.get("annotations") or [] if not entry.get("was_cancelled")]
    return list(max(submitted, key=_get_precedence)["result"]) if submitted else None


def _get_precedence(annotation: _Json) -> tuple[bool, datetime, int]:
    time = datetime.fromisoformat(
        annotation.get("updated_at") or annotation.get("created_at") or "1970-01-01"
    )
    aware_time = time.replace(tzinfo=time.tzinfo or UTC)
    return bool(annotation.get("ground_truth")), aware_time, annotation.get("id") or 0


def _get_class_names(region: _Json, results: list[_Json]) -> list[str]:
    """A <Rectangle> with separate <Labels> stores its class in a second result with the same id."""
    names = region["value"].get(region["type"]) or [
        name
        for result in results
        if result["type"] == "labels" and result["id"] == region["id"]
        for name in result["value"]["labels"]
    ]
    if not names or not isinstance(names, list):
        raise LabelError("a region has no class")
    return names


def _parse_region(label: str, region: _Json) -> list[Shape]:
    value = region["value"]

    def parse_numbers(*keys: str) -> list[float]:
        return [number(value.get(key), f"a region's {key}") for key in keys]

    degrees = number(value.get("rotation") or 0, "a region's rotation")
    match region["type"].removesuffix("labels"):
        case "rectangle":
            x, y, width, height = parse_numbers("x", "y", "width", "height")
            return [rectangle(label, x, y, x + width, y + height, degrees)._replace(pivot=(x, y))]
        case "ellipse":
            x, y, radius_x, radius_y = parse_numbers("x", "y", "radiusX", "radiusY")
            return [ellipse(label, x, y, radius_x, radius_y, degrees)]
        case "polygon":
            return [Shape(label, points_of(value["points"]))]
        case "brush" | "magicwand" | "bitmask":
            return _parse_mask_region(label, region)
    raise LabelError(
        f"a region has the type {region['type']!r}, expected a rectangle, ellipse, polygon or mask"
    )


def _parse_mask_region(label: str, region: _Json) -> list[Shape]:
    if "imageDataURL" in region["value"]:
        (width, height), boxes = decode_embedded_mask(region["value"]["imageDataURL"].rpartition(",")[2])
    else:
        width, height = map(int, stated_size(region["original_width"], region["original_height"]))
        boxes = decode_brush_runs(region["value"]["rle"], width, height)
    if not boxes:
        raise LabelError(f"a {label} mask region has no pixels, so it may not be a good part")
    x_scale, y_scale = 100 / width, 100 / height
    return [
        rectangle(label, x1 * x_scale, y1 * y_scale, x2 * x_scale, y2 * y_scale) for x1, y1, x2, y2 in boxes
    ]


def _get_image_urls(task: _Json) -> dict[tuple[str, int], str]:
    """Return the URLs by data key and list index. The labelling config chooses the keys."""
    urls = {
        (key, index): url
        for key, value in task["data"].items()
        for index, url in enumerate(value if isinstance(value, list) else [value])
        if isinstance(url, str) and (key == "image" or _extract_path(url).lower().endswith(IMAGE_SUFFIXES))
    }
    if not urls:
        raise LabelError(f"task {task.get('id')} names no image")
    return urls


def _get_image_paths(url: str) -> tuple[str, ...]:
    path = _extract_path(url)
    return tuple(dict.fromkeys([path, unquote(path), _UPLOAD_PREFIX.sub(r"\1", unquote(path))]))


def _extract_path(url: str) -> str:
    if not url.startswith(("/data/", "/tasks/", "http://", "https://")):
        return url
    parts = urlsplit(url)
    # Label Studio does not encode a space as a plus sign.
    query = parse_qs(parts.query.replace("+", "%2B"))
    if "fileuri" in query:
        return base64.urlsafe_b64decode(query["fileuri"][0]).decode()
    return query["d"][0] if "d" in query else parts.path
