"""DOTA: one text file per image. A row has four corners in pixels, a class name and a difficulty flag."""

import re
from dataclasses import replace

from flawgate.dataset.labels import LabelError, Labels, Shape, points_of

_HEADER = re.compile(r"\s*(imagesource|gsd):")
_ROW = re.compile(
    r"\s*((?:[-+]?[\d.]+(?:[eE][-+]?\d+)?[\s,]+){8})((?![-+.\d]+[\s,]+\S+[\s,]+\S)[^\s,].*?)(?:[\s,]+[012])?\s*"
)


def is_dota_file(file: str, text: str) -> bool:
    """A row with a numeric class name resembles a YOLO polygon, so it counts only under `labelTxt`."""
    first_row = text.lstrip().partition("\n")[0]
    match = _ROW.fullmatch(first_row)
    has_class_name = match and re.search(r"[^-+.,\d\seE]", match[2])
    return bool(_HEADER.match(first_row) or has_class_name or (match and "labeltxt/" in file.lower()))


def parse_labels(file: str, text: str) -> Labels:
    labels = Labels(file, sidecar=True)
    rows = [
        (index, row)
        for index, row in enumerate(text.splitlines(), 1)
        if row.strip() and not _HEADER.match(row)
    ]
    return labels.completed(lambda: replace(labels, shapes=tuple(_parse_row(*row) for row in rows)))


def _parse_row(line_number: int, row: str) -> Shape:
    if not (match := _ROW.fullmatch(row)):
        raise LabelError(f"line {line_number} must have 8 coordinates and a class name")
    values = match[1].replace(",", " ").split()
    return Shape(match[2], points_of(zip(values[::2], values[1::2], strict=True)))
