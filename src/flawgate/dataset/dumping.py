"""Writes the labelled images out again, so that importing the result gives the same images and boxes."""

import re
import shutil
import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from flawgate.dataset.formats import coco, voc, yolo
from flawgate.dataset.pairing import stem_key
from flawgate.dataset.sample import SPLITS, Sample
from flawgate.dataset.versions import Dataset
from flawgate.errors import DatasetError
from flawgate.imaging.decode import Window
from flawgate.progress import track
from flawgate.records import Record
from flawgate.wording import count

_WRITERS = {"coco": coco, "yolo": yolo, "voc": voc}
_MAX_STEM_BYTES = 200
# The formats' own files, and Windows' devices.
_RESERVED = re.compile(
    rf"{'|'.join(SPLITS)}|labels|_?(predefined_)?classes|annotations|(con|prn|aux|nul|com\d|lpt\d)(\..*)?"
)


class DumpResult(Record):
    folder: Path  # a key of `data dump --json`
    format: str
    version: int
    images: int
    boxes: int
    window: Window | None

    def summary(self) -> str:
        text = (
            f"Wrote {count(self.images, 'image')} and {count(self.boxes, 'box')} "
            f"of dataset version {self.version} to {self.folder}.\n"
            "Labels are boxes: an imported mask or polygon was kept only as the box of each region."
        )
        if self.window:
            text += f"\nDeep images keep their raw values. Their window is {list(self.window)}."
        return text


def dump_dataset(dataset: Dataset, out: Path, format: str) -> DumpResult:
    """`format` is coco, yolo or voc. `out` must be new or empty, and stays so until all is written."""
    if not dataset.labelled:
        raise DatasetError("The dataset has no labelled images. Add some with `flawgate import`.")
    target = out.resolve()
    if isinstance(dataset.directory, Path) and target.is_relative_to(dataset.directory.resolve()):
        raise DatasetError(f"{out} is inside the dataset's own folder. Choose another.")
    for left_by_a_killed_dump in target.glob(".flawgate-*.partial"):
        shutil.rmtree(left_by_a_killed_dump)
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise DatasetError(f"{out} already exists and is not an empty folder. Choose a new one.")
    writer, names = _WRITERS[format], file_names(dataset.labelled)
    # An existing directory may be a mount point, which can be filled but not replaced.
    beside = target if target.exists() else target.parent
    beside.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=beside, prefix=".flawgate-", suffix=".partial") as scratch:
        partial = Path(scratch) / "dump"
        for sample in track(dataset.labelled, "Writing images", len(dataset.labelled)):
            _write(partial / writer.image_path(sample, names[sample.id]), dataset.image_bytes(sample))
        for name, content in writer.write(dataset, names):
            _write(partial / name, content)
        target.mkdir(exist_ok=True)
        for entry in list(partial.iterdir()):
            entry.rename(target / entry.name)
    return DumpResult(
        folder=out,
        format=format,
        version=dataset.version,
        images=len(dataset.labelled),
        boxes=sum(len(sample.boxes or ()) for sample in dataset.labelled),
        window=dataset.window,
    )


def file_names(samples: Sequence[Sample]) -> dict[str, str]:
    """By id: the source's own file name where that is safe on every system and has a stem to itself."""
    stems = {sample.id: _safe_stem(sample.source_name) for sample in samples}
    keys = {id: stem_key(f"{stem}.txt") for id, stem in stems.items()}
    uses = Counter(keys.values())
    names = {}
    for sample in samples:
        stem, key = stems[sample.id], keys[sample.id]
        while uses[key] > 1 or _RESERVED.fullmatch(key) or (stem != stems[sample.id] and key in uses):
            stem = f"{stem.replace('.', '_')}-{sample.id[:12]}"
            key = stem_key(f"{stem}.txt")
        names[sample.id] = stem + sample.suffix
    return names


def _safe_stem(source_name: str) -> str:
    stem = re.sub(r'[<>:"\\|?*]', "_", PurePosixPath(source_name).stem)
    return stem.encode()[:_MAX_STEM_BYTES].decode(errors="ignore").strip().strip(". ") or "image"


def _write(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("xb") as file:
        file.write(content)
