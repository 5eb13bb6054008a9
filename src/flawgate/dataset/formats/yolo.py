"""YOLO: one text file per image, with class ids and fractions of the image, and a list of class names."""

import json
import posixpath
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import PurePosixPath

from ruamel.yaml import YAML, YAMLError

from flawgate.dataset.classes import fold
from flawgate.dataset.labels import LabelError, Labels, Shape, number, rectangle
from flawgate.dataset.sample import SPLITS, Sample
from flawgate.dataset.versions import Dataset
from flawgate.errors import DatasetError

ClassTable = dict[int, str]

_NAME_LISTS = ("classes.txt", "labels.txt", "_classes.txt", "predefined_classes.txt", "_darknet.labels")
_ROW = re.compile(r"^\s*\d[\d.]*([ \t,;]+[-+.\deE]+){4}", re.MULTILINE)


def may_name_classes(file: str) -> bool:
    name = posixpath.basename(file).lower()
    return name in _NAME_LISTS or name.endswith((".names", ".yaml", ".yml"))


def has_rows(text: str) -> bool:
    return bool(_ROW.search(text[:4096].strip()))


def read_classes(file: str, text: str) -> ClassTable | None:
    """None for a YAML file that is about something else."""
    if not file.lower().endswith((".yaml", ".yml")):
        return dict(enumerate(line.strip() for line in text.splitlines() if line.strip()))
    if "names" not in text:
        return None
    try:
        # The base loader keeps `no` and `010` as the names they are.
        document = YAML(typ="base").load(text)
    except YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        raise LabelError(f"it is not valid YAML{f' at line {mark.line + 1}' if mark else ''}") from error
    if not isinstance(document, dict) or "names" not in document:
        return None
    if "kpt_shape" in document:
        raise LabelError("it describes keypoints, whose rows would be misread as polygons")
    names = document["names"]
    table = dict(enumerate(names)) if isinstance(names, list) else names
    if not isinstance(table, dict) or not all(
        str(id).isdecimal() and isinstance(name, str) for id, name in table.items()
    ):
        raise LabelError("`names` must be a list of class names, or a map from id to name")
    if "nc" in document and document["nc"] != str(len(table)):
        raise LabelError(f"`nc` does not match the {len(table)} entries of `names`")
    return dict(sorted((int(id), name) for id, name in table.items()))


def table_for(directory: str, tables: Mapping[str, ClassTable]) -> ClassTable:
    """From the lists in and above `directory`, or else from all. They must agree: rows have only ids."""
    above = [file for file in tables if PurePosixPath(directory).is_relative_to(posixpath.dirname(file))]
    merged: dict[int, tuple[str, str]] = {}
    for file in above or tables:
        for id, name in tables[file].items():
            first_name, first_file = merged.setdefault(id, (name, file))
            if fold(first_name) != fold(name):
                raise DatasetError(
                    f"Class {id} is {first_name!r} in {first_file} and {name!r} in {file}. "
                    "Remove or mend the list that the labels were not made with."
                )
    return {id: name for id, (name, _) in merged.items()}


def read(file: str, text: str, table: ClassTable) -> Labels:
    labels = Labels(file, full_scale=1, sidecar=True)
    rows = [(f"line {index}", row.split()) for index, row in enumerate(text.splitlines(), 1) if row.strip()]
    return labels.completed(lambda: replace(labels, shapes=tuple(parse_row(*row, table) for row in rows)))


def parse_row(line: str, columns: list[str], table: ClassTable) -> Shape:
    if len(columns) == 6:
        raise LabelError(f"{line} has a sixth column, as a model's predictions do. A label has five")
    if len(columns) < 5 or len(columns) % 2 == 0:
        raise LabelError(
            f"{line} is neither a box (a class id and 4 numbers, with spaces between) nor a polygon"
        )
    id, *values = (number(column, f"{line}: a value") for column in columns)
    if id not in table:
        raise LabelError(f"{line} has class id {columns[0]}, which is not among the {len(table)} class names")
    if len(values) > 4:
        return Shape(table[int(id)], list(zip(values[::2], values[1::2], strict=True)))
    x, y, width, height = values
    return rectangle(table[int(id)], x - width / 2, y - height / 2, x + width / 2, y + height / 2)


def image_path(sample: Sample, name: str) -> str:
    return f"images/{_directory(sample)}/{name}"


def write(dataset: Dataset, names: Mapping[str, str]) -> Iterator[tuple[str, bytes]]:
    for sample in dataset.labelled:
        rows = "".join(
            f"{dataset.classes.index(box.label)} "
            f"{(box.x1 + box.x2) / 2 / sample.width:.12f} {(box.y1 + box.y2) / 2 / sample.height:.12f} "
            f"{box.width / sample.width:.12f} {box.height / sample.height:.12f}\n"
            for box in sample.boxes or ()
        )
        yield f"labels/{_directory(sample)}/{PurePosixPath(names[sample.id]).stem}.txt", rows.encode()
    lines = [f"{split}: images/{split}" for split in SPLITS]
    lines.append(f"names: {json.dumps(dataset.classes, ensure_ascii=False)}\n")
    yield "data.yaml", "\n".join(lines).encode()


def _directory(sample: Sample) -> str:
    return sample.split if sample.split and not sample.withheld else "withheld"
