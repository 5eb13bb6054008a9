"""The class names of mask regions, from a class table or from directory names."""

import csv
import math
import posixpath
import re
from collections.abc import Mapping
from typing import NamedTuple

from flawgate.dataset.formats.mask_pixels import BINARY_FOREGROUND, Color, Region
from flawgate.dataset.labels import LabelError

DEFAULT_CLASS = "defect"
GOOD_DIRECTORY = re.compile(
    r"(^|[ _-])(good|ok|free|normal|pass|negative|no[n_ -]*defect\w*)$", re.IGNORECASE
)

_BACKGROUND = re.compile(r"_*(background|bg|unlabell?ed|void|ignore)_*", re.IGNORECASE)
_LABELMAP_ROW = re.compile(r"[^:]*:[\d, ]*:|[^:]*:\s*\d+,")
_LIST_FILES = ("class_names.txt", "label_names.txt", "classes.txt", "labels.txt")
_MAX_COLOR_DISTANCE = 48


class MaskClassTable(NamedTuple):
    by_value: dict[int, str]
    by_color: dict[Color, str]

    @property
    def classes(self) -> list[str]:
        return [name for name in self.by_value.values() if name and not _BACKGROUND.fullmatch(name)]

    def find_class(self, region: Region) -> str | None:
        """Return the class of `region`, or None for background. Raises LabelError if it is not listed."""
        name = self.by_color.get(region.color) or self.by_value.get(
            -1 if region.value is None else region.value
        )
        if name is None and region.value == BINARY_FOREGROUND:
            distances = {math.dist(color, region.color): name for color, name in self.by_color.items()}
            if min(distances, default=math.inf) <= _MAX_COLOR_DISTANCE:
                name = distances[min(distances)]
            elif len(self.classes) == 1:
                name = self.classes[0]
        if not name:
            raise LabelError(f"the mask value {region.value or region.color} is not in the class table")
        return None if _BACKGROUND.fullmatch(name) else name


def is_table_file(file: str) -> bool:
    return posixpath.basename(file).lower() in ("labelmap.txt", "_classes.csv", *_LIST_FILES)


def parse_table(file: str, text: str) -> MaskClassTable | None:
    """Parse VOC's labelmap.txt, Roboflow's _classes.csv, or a list of names that starts with the background.

    Returns None for a file of one of these names that does not define mask values.
    """
    lines = [line.strip() for line in text.splitlines() if line.strip() and not line.startswith("#")]
    if file.lower().endswith(".csv"):
        header, *rows = [row for row in csv.reader(lines, skipinitialspace=True) if any(row)] or [[""]]
        if header[0].strip().lower() != "pixel value":
            return None
        return MaskClassTable({int(value): name.strip() for value, name, *_ in rows}, {})
    if file.lower().endswith("labelmap.txt") and any(map(_LABELMAP_ROW.match, lines)):
        fields = [(name.strip(), color) for name, color, *_ in (line.split(":") for line in lines)]
        by_color = {tuple(map(int, color.split(","))): name for name, color in fields if color.strip()}
        # CVAT and Datumaro give the background index 0, whether or not they list it first.
        names = ["background", *(name for name, _ in fields if name.lower() != "background")]
        if _BACKGROUND.fullmatch(fields[0][0]) and "background" not in dict(fields):
            names = [name for name, _ in fields]
        return MaskClassTable(dict(enumerate(names)), by_color)
    names = [line for line in lines if line != "__ignore__"]
    return MaskClassTable(dict(enumerate(names)), {}) if names and _BACKGROUND.fullmatch(names[0]) else None


def format_value_class(region: Region) -> str:
    """Return a placeholder class name, such as `class_2` or `class_255_0_0`."""
    return "class_" + "_".join(map(str, region.color if region.value is None else [region.value]))


def derive_directory_classes(has_regions: Mapping[str, list[bool]], is_mirrored: bool) -> dict[str, str]:
    """Return the class that each directory of photographs names, or nothing if they are lots or shifts.

    `has_regions` holds, by directory name, whether each mask has a region. `is_mirrored` is set if the
    masks have the same subdirectories, as in MVTec. Class directories are not a numbered series, and are
    either beside a directory of good parts or hold few empty masks.
    """
    names = [name for name in has_regions if name]
    others = [name for name in names if not GOOD_DIRECTORY.search(name)]
    patterns = [re.sub(r"\d+", "#", name) for name in others if "class" not in name.lower()]
    flags = [flag for name in others for flag in has_regions[name]]
    is_mixed = others == names and sum(flags) < 0.9 * len(flags)
    if is_mixed or len(set(patterns)) < len(patterns) or (len(names) < 2 and not is_mirrored):
        return {}
    prefix = re.match(r"[A-Z]{1,3}[_-]", posixpath.commonprefix(names))
    return {name: name.removeprefix(prefix[0] if prefix else "") for name in others if any(has_regions[name])}
