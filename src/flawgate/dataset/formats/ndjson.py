"""Ultralytics NDJSON: a dataset record, then one record per image with YOLO rows."""

from dataclasses import replace
from typing import Any

from flawgate.dataset.formats.yolo import ClassTable, parse_row
from flawgate.dataset.labels import LabelError, LabelFile, Labels, class_name, stated_size


def is_dataset_record(record: Any) -> bool:
    return isinstance(record, dict) and record.get("type") == "dataset" and "class_names" in record


def parse_records(file: str, records: list[Any]) -> LabelFile:
    names = records[0]["class_names"]
    items = enumerate(names) if isinstance(names, list) else names.items()
    table = dict(sorted((int(id), class_name(name, f"class {id}")) for id, name in items))
    return LabelFile([_parse_image(file, record, table) for record in records[1:]], list(table.values()))


def _parse_image(file: str, record: dict[str, Any], table: ClassTable) -> Labels:
    labels = Labels(file, (f"{record.get('split') or ''}/{record['file']}",), full_scale=1)
    if record.get("annotations") is None:
        return labels

    def parse_annotations() -> Labels:
        shapes = []
        for key, rows in record["annotations"].items():
            if rows != [] and key not in ("boxes", "bboxes", "segments", "obb"):
                raise LabelError(f"it has {key!r} annotations, expected boxes, segments or obb")
            shapes += [parse_row(f"row {index} of {key}", row, table) for index, row in enumerate(rows, 1)]
        return replace(
            labels, shapes=tuple(shapes), size_wh=stated_size(record.get("width"), record.get("height"))
        )

    return labels.completed(parse_annotations)
