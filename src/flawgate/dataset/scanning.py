"""Reads, decodes and measures each image of an import once, and stages the new ones."""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from flawgate.dataset.appearance import measure_appearance
from flawgate.dataset.changes import Change
from flawgate.dataset.sample import Appearance, Sample
from flawgate.dataset.sources import SourceFile, UnreadableFileError
from flawgate.dataset.windowing import Levels, choose_window, measure_levels, misfit
from flawgate.dataset.workers import for_each
from flawgate.errors import ImageError
from flawgate.imaging.decode import Orientation, Window, decode, read_frame

MAX_IMAGE_BYTES = 512 * 2**20

_UNMEASURED = Appearance(brightness=0, contrast=0, sharpness=0, fingerprint="")


class Scan(NamedTuple):
    sample: Sample
    """Unlabelled, and under the name that this source gives it."""
    orientation: Orientation
    levels: Levels | None = None
    """Of a deep image that is new to the dataset."""


@dataclass
class Scans:
    images: dict[str, Scan] = field(default_factory=dict)
    faults: dict[str, str] = field(default_factory=dict)
    window: Window | None = None


Scanning = Iterator[tuple[str, Scan | str]]
"""Each image's name, with its scan or its fault."""


@contextmanager
def begin_scan(files: Mapping[str, SourceFile], change: Change) -> Iterator[Scanning]:
    """Works in the background until the results are asked for."""

    def scan(name: str) -> Scan | str:
        try:
            return _scan(name, files[name].read(MAX_IMAGE_BYTES), change)
        except (ImageError, UnreadableFileError) as error:
            return str(error)

    on_disk = all(file.on_disk for file in files.values())
    with for_each(scan, list(files), "Reading images", may_fork=on_disk) as results:
        yield zip(files, results, strict=True)


def scan_images(
    files: Mapping[str, SourceFile], begun: Scanning, change: Change, set_window: Window | None
) -> Scans:
    """`begun` covers some of the files, or none.

    `set_window` is the user's choice. Without it the dataset keeps its window, or these give one.
    """
    scans = Scans(window=set_window or change.before.window)
    results = dict(begun)
    with begin_scan({name: file for name, file in files.items() if name not in results}, change) as rest:
        results.update(rest)
    for name, found in results.items():
        if isinstance(found, str):
            scans.faults[name] = found
        else:
            scans.images[name] = found

    def measure_deep(name: str) -> Scan:
        found = scans.images[name]
        appearance = measure_appearance(decode(change.staged_bytes(found.sample), scans.window))
        return found._replace(sample=found.sample.model_copy(update={"appearance": appearance}))

    deep = _settle_window(scans, set_window is not None)
    with for_each(measure_deep, deep, "Measuring deep images", may_fork=True) as measured:
        scans.images.update(zip(deep, measured, strict=True))
    return scans


def _scan(name: str, content: bytes, change: Change) -> Scan:
    frame = read_frame(content)
    id = hashlib.sha256(content).hexdigest()
    known = change.before.entries.get(id)
    height, width = frame.values.shape[:2]
    sample = Sample(
        id=id,
        suffix=frame.suffix,
        source_name=name,
        width=width,
        height=height,
        boxes=None,
        # A deep image has no appearance until all of them have been seen and the window is known.
        appearance=known.appearance
        if known
        else _UNMEASURED
        if frame.is_deep
        else measure_appearance(frame.values),
        deep=frame.is_deep,
    )
    change.stage(sample, content)
    return Scan(
        sample, frame.orientation, measure_levels(frame.values) if frame.is_deep and not known else None
    )


def _settle_window(scans: Scans, chosen_by_user: bool) -> list[str]:
    """Returns the new deep images that the window suits. The others become faults."""
    deep = {name: scan.levels for name, scan in scans.images.items() if scan.levels}
    if not deep:
        return []
    scans.window = scans.window or choose_window(list(deep.values()))
    for name, levels in deep.items():
        if fault := misfit(levels, scans.window, chosen_by_user):
            scans.faults[name] = fault
            del scans.images[name]
    return [name for name in deep if name in scans.images]
