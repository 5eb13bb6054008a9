"""Opens the source of an import, and divides its files into images and label files."""

import posixpath
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from flawgate.dataset.findings import Finding, finding
from flawgate.dataset.pairing import stem_key
from flawgate.dataset.reading import read_labels
from flawgate.dataset.sources import IMAGE_SUFFIXES, Source, SourceFile, list_directory, open_source
from flawgate.errors import DatasetError
from flawgate.wording import printable

_EXPORT_SUFFIXES = (".json", ".xml", ".ndjson", ".jsonl")
_ZIP_CODE_PAGES = ("gbk", "cp932", "cp949", "cp950", "cp866", "cp850", "cp852", "cp1252")


class Inputs(NamedTuple):
    source: Source
    image_source: Source
    """The listing of `--images`, or of an export file's directory. Otherwise it is `source`."""
    label_images: dict[str, SourceFile]
    """The image files of `source` outside `--images`, which are used only if they are masks."""
    is_export_file: bool

    def find_skipped_files(self) -> list[Finding]:
        """Return the non-image files of `--images`, except those that the source contains too."""
        if self.is_export_file or self.image_source is self.source:
            return []
        source_files = {(posixpath.basename(name), file.size) for name, file in self.source.files.items()}
        return [
            finding(name, "in --images, from which only images are read")
            for name, file in self.image_source.non_images.items()
            if (posixpath.basename(name), file.size) not in source_files
        ]


@contextmanager
def open_inputs(
    location: str,
    image_directory: Path | None,
    dataset_directory: Path,
    endpoint: str | None,
    exclude: Sequence[str],
) -> Iterator[Inputs]:
    """List `location` and `image_directory`, without the files that match a glob pattern of `exclude`."""
    path, is_single_file = Path(location), False
    if not location.startswith("s3://"):
        if not location or not path.exists():
            raise DatasetError(f"There is no file or folder {location!r}. Check the path.")
        if path.is_file() and path.suffix.lower() in (".yaml", ".yml"):
            path = path.parent  # YOLO's data.yaml represents its directory.
        is_single_file = path.is_file() and path.suffix.lower() != ".zip"
        location = str(path)
        if dataset_directory.is_relative_to(path.resolve()) or path.resolve().is_relative_to(
            dataset_directory
        ):
            raise DatasetError(
                f"{location} and the dataset directory {dataset_directory} lie one inside the other. "
                "Keep the files to import in a separate directory."
            )
    is_export_file = is_single_file and path.suffix.lower() in _EXPORT_SUFFIXES
    with ExitStack() as stack:
        if not is_single_file:
            source = stack.enter_context(open_source(location, endpoint)).exclude_files(exclude)
            if encoding := _find_name_encoding(source):
                source = stack.enter_context(open_source(location, endpoint, encoding)).exclude_files(exclude)
        elif is_export_file or path.suffix.lower() in IMAGE_SUFFIXES:
            source = Source({printable(path.name): SourceFile(path.stat().st_size, path.read_bytes)})
        else:
            raise DatasetError(
                f"Cannot import {location}. Give a folder, a .zip, a .json, .ndjson or .xml export, "
                "or an s3:// prefix."
            )
        image_directory = image_directory or (path.parent if is_export_file else None)
        image_source, label_images = source, {}
        if image_directory:
            image_source = list_directory(image_directory, leave_out=dataset_directory).exclude_files(exclude)
            image_root, root, names = image_directory.resolve(), path.resolve(), image_source.files
            # A mask may have the same relative path as its photograph, so its key gets a prefix.
            label_images = {
                f"./{name}" if name in names else name: file
                for name, file in source.images.items()
                if not (file.on_disk and (root / name).is_relative_to(image_root))
            }
        yield Inputs(source, image_source, label_images, is_export_file)


def _find_name_encoding(source: Source) -> str | None:
    """Return the code page in which a zip's non-UTF-8 names match the most names that its labels state.

    Windows writes names in the local code page, and the zip format does not record which one that is.
    """
    if not source.legacy_names:
        return None
    entries = read_labels(source.non_images, source.images).labels.values()
    stated = {stem_key(path.replace("\\", "/")) for group in entries for e in group for path in e.image_paths}

    def count_matches(encoding: str) -> int:
        try:
            return sum(stem_key(name.decode(encoding)) in stated for name in source.legacy_names)
        except UnicodeDecodeError:
            return 0

    encoding = max(("cp437", *_ZIP_CODE_PAGES), key=count_matches)
    return None if encoding == "cp437" else encoding
