"""Separates the masks of a source from its photographs, and converts them to labels."""

import posixpath
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath

import numpy as np

from flawgate.dataset.findings import Finding, by_reason, finding
from flawgate.dataset.formats.mask_classes import (
    DEFAULT_CLASS,
    GOOD_DIRECTORY,
    MaskClassTable,
    derive_directory_classes,
    format_value_class,
)
from flawgate.dataset.formats.mask_pixels import BINARY_FOREGROUND, Mask, Region, decode_mask
from flawgate.dataset.labels import LabelError, Labels, Shape, rectangle
from flawgate.dataset.mask_pairing import MaskCandidate, Series, get_class_directory
from flawgate.dataset.pairing import Pair, stem_key
from flawgate.dataset.reading import Reading
from flawgate.dataset.scanning import MAX_IMAGE_BYTES
from flawgate.dataset.sources import SourceFile, UnreadableFileError
from flawgate.dataset.workers import for_each
from flawgate.errors import ImageError
from flawgate.wording import count, some_of

_Content = Mask | str | None
"""A decoded mask, the error message for an unreadable file, or None for a photograph."""


@dataclass
class MaskLabels:
    file_names: set[str] = field(default_factory=set)
    """The image files that are not photographs."""
    pairs: list[Pair] = field(default_factory=list)
    unmatched: list[Finding] = field(default_factory=list)
    uncertain: list[Finding] = field(default_factory=list)
    """Files that are imported as photographs, but may be masks or may lack one."""
    notes: list[str] = field(default_factory=list)


def read_masks(
    candidates: Sequence[MaskCandidate],
    files: Mapping[str, SourceFile],
    image_names: Collection[str],
    reading: Reading,
) -> MaskLabels:
    """Decode `candidates` from `files`, and return the labels of those that are masks."""
    result = MaskLabels()
    candidates = _exclude_labelled_images(candidates, reading)
    if not candidates:
        return result
    names = [candidate.name for candidate in candidates]
    with for_each(lambda name: _decode_file(files[name]), names, "Reading masks", may_fork=False) as decoded:
        contents = dict(zip(names, decoded, strict=True))
    masks = _select_masks(candidates, contents, result.uncertain)
    result.file_names = {mask.name for mask in masks}
    has_class_mask = {
        mask.photographs for mask in masks if mask.series.is_voc and not mask.series.is_voc_derivative
    }
    paired = []
    for mask in masks:
        photographs = tuple(name for name in mask.photographs if name in image_names)
        if not photographs:
            result.unmatched.append(finding(mask.name, "a mask with no photograph"))
        elif mask.photographs not in has_class_mask or not mask.series.is_voc_derivative:
            paired.append(mask._replace(photographs=photographs))
    photograph_names = set(image_names) - result.file_names
    namer = _RegionNamer(paired, contents, reading.mask_tables, photograph_names)
    result.pairs = [Pair(namer.create_labels(mask, contents[mask.name]), mask.photographs) for mask in paired]
    result.uncertain += _find_missing_masks(paired, namer.directory_classes, photograph_names)
    result.notes = _create_notes(result, namer.directory_classes)
    return result


def _create_notes(masks: MaskLabels, class_directories: Collection[str]) -> list[str]:
    notes = [line.strip() + "." for line in by_reason(masks.uncertain)]
    if masks.pairs:
        notes.append(
            f"Read {count(len(masks.pairs), 'mask')}. Each connected region is stored as its bounding box; "
            "the masks are not stored."
        )
    empty = [
        pair.labels.file
        for pair in masks.pairs
        if pair.labels.shapes == () and get_class_directory(pair.images[0]) in class_directories
    ]
    if empty:
        notes.append(
            f"Check {count(len(empty), 'empty mask')} in a defect class's directory: {some_of(empty)}."
        )
    return notes


def _decode_file(file: SourceFile) -> _Content:
    try:
        return decode_mask(file.read(MAX_IMAGE_BYTES))
    except (ImageError, UnreadableFileError, LabelError) as error:
        return str(error)


def _exclude_labelled_images(candidates: Sequence[MaskCandidate], reading: Reading) -> list[MaskCandidate]:
    """An image that a label file describes is a photograph, however binary it looks."""
    entries = [labels for group in reading.labels.values() for labels in group] if candidates else []
    paths = [path.replace("\\", "/") for labels in entries for path in labels.image_paths]
    stated_names = {posixpath.basename(path).casefold() for path in paths}
    stems = {stem_key(path) for path in (*paths, *(labels.file for labels in entries if labels.sidecar))}

    paired_series = {candidate.series for candidate in candidates if candidate.photographs}

    def is_labelled(candidate: MaskCandidate) -> bool:
        if not candidate.series.marker_count:
            return posixpath.basename(candidate.name).casefold() in stated_names
        return candidate.series not in paired_series and stem_key(candidate.name) in stems

    return [candidate for candidate in candidates if not is_labelled(candidate)]


def _select_masks(
    candidates: Sequence[MaskCandidate], contents: Mapping[str, _Content], uncertain: list[Finding]
) -> list[MaskCandidate]:
    """Decide by the majority of each series, so that one black frame among photographs is not a mask."""
    votes: Counter[Series] = Counter()
    paired_votes: Counter[Series] = Counter()
    for name, series, photographs, _ in candidates:
        vote = isinstance(contents[name], Mask) - (contents[name] is None)
        votes[series] += vote
        if photographs:
            paired_votes[series] += vote
    series_by_name = {candidate.name: candidate.series for candidate in candidates}
    described = {n for c in candidates if c.series.marker_count and contents[c.name] for n in c.photographs}

    def rank_series(series: Series) -> tuple[int, bool, bool, bool]:
        """Of two files with one stem, only the one in the higher-ranked series can be the mask."""
        has_masks = paired_votes[series] > 0 or (paired_votes[series] == 0 and series.suffix != "jpg")
        return series.marker_count, has_masks, series.suffix != "jpg", series.suffix == "png"

    masks = []
    for candidate in candidates:
        name, series, photographs, _ = candidate
        content = contents[name]
        siblings = [other for other in photographs if series_by_name.get(other, ())[:2] == series[:2]]
        if any(rank_series(series_by_name[other]) >= rank_series(series) for other in siblings):
            continue
        if any(votes[series_by_name[n]] > 0 and _has_same_regions(content, contents[n]) for n in siblings):
            continue
        is_in_majority = votes[series] >= 0 and (series in paired_votes or series.has_strong_marker)
        has_regions = isinstance(content, Mask) and bool(content.regions)
        if series.is_voc or (series.has_strong_marker and votes[series] > 0 and name not in described):
            masks.append(candidate)
        elif name in described:
            continue
        elif content is None:
            if photographs and (series.has_strong_marker or votes[series] > 0):
                uncertain.append(finding(name, "named like a mask, but not piecewise constant"))
        elif not (series.marker_count or rank_series(series)[1]):
            continue
        elif is_in_majority or (has_regions and photographs and paired_votes[series] >= 0):
            masks.append(candidate)
        elif isinstance(content, Mask) and (photographs or votes[series] > 0):
            uncertain.append(finding(name, "may be a mask, and is imported as a photograph"))
    return masks


def _has_same_regions(first: _Content, second: _Content) -> bool:
    """Return whether both have the same boxes to within 2 pixels, as one silhouette in two formats has."""
    if not (isinstance(first, Mask) and isinstance(second, Mask)):
        return False
    first_boxes, second_boxes = (np.array(sorted(r.xyxy for r in mask.regions)) for mask in (first, second))
    return len(first_boxes) == len(second_boxes) and np.allclose(first_boxes, second_boxes, rtol=0, atol=2)


def _is_mirrored(mask: MaskCandidate) -> bool:
    """Return whether `mask.class_name` is also the directory of its photograph."""
    return bool(mask.class_name) and mask.class_name == get_class_directory(mask.photographs[0])


class _RegionNamer:
    """Takes a region's class from a class table, else the mask's path, else the photograph's directory."""

    def __init__(
        self,
        masks: Sequence[MaskCandidate],
        contents: Mapping[str, _Content],
        tables: Mapping[str, MaskClassTable],
        photograph_names: Collection[str],
    ) -> None:
        self._tables = sorted(tables.items(), key=lambda item: -item[0].count("/"))
        directories = filter(GOOD_DIRECTORY.search, set(map(get_class_directory, photograph_names)))
        has_regions: dict[str, list[bool]] = defaultdict(list, {name: [] for name in directories})
        values = set()
        for mask in masks:
            if isinstance(content := contents[mask.name], Mask):
                has_regions[get_class_directory(mask.photographs[0])].append(bool(content.regions))
                if not mask.series.is_voc_derivative:
                    values |= {region.value or region.color for region in content.regions}
        self.directory_classes = derive_directory_classes(has_regions, any(map(_is_mirrored, masks)))
        self._is_binary = len(values) == 1 or values <= {1, BINARY_FOREGROUND}

    def create_labels(self, mask: MaskCandidate, content: _Content) -> Labels:
        labels = Labels(mask.name, sidecar=True, is_mask=True)
        if not isinstance(content, Mask):
            return replace(labels, fault=content or "it is not piecewise constant, so it is not a valid mask")
        return labels.completed(
            lambda: replace(labels, shapes=self._create_shapes(mask, content), size_wh=content.size_wh)
        )

    def _create_shapes(self, mask: MaskCandidate, content: Mask) -> tuple[Shape, ...]:
        shapes = []
        for region in content.regions:
            if name := self._find_class(mask, region):
                if region.fills_image:
                    raise LabelError(
                        "its foreground fills the image, so it may be inverted. Use 0 as background"
                    )
                shapes.append(rectangle(name, *region.xyxy))
        return tuple(shapes)

    def _find_class(self, mask: MaskCandidate, region: Region) -> str | None:
        if mask.series.is_voc_derivative:
            return DEFAULT_CLASS
        path_class = "" if _is_mirrored(mask) or GOOD_DIRECTORY.search(mask.class_name) else mask.class_name
        path_class = path_class or self.directory_classes.get(get_class_directory(mask.photographs[0]), "")
        for file, table in self._tables:
            is_above = PurePosixPath(mask.name).is_relative_to(posixpath.dirname(file))
            if (is_above or len(self._tables) == 1) and not (self._is_binary and path_class in table.classes):
                return table.find_class(region)
        return path_class or (DEFAULT_CLASS if self._is_binary else format_value_class(region))


def _find_missing_masks(
    masks: Sequence[MaskCandidate], class_directories: Collection[str], names: set[str]
) -> list[Finding]:
    """Return the photographs with no mask in a directory that names a defect class, or in one beside it."""
    class_parents = set()
    for mask in masks:
        directory = get_class_directory(mask.photographs[0])
        if directory in class_directories:
            class_parents.add(mask.photographs[0].rpartition(f"{directory}/")[0])
    return [
        finding(name, f"has no mask, although {directory}/ names a defect class")
        for name in sorted(names.difference(*(mask.photographs for mask in masks)) if class_parents else ())
        if (directory := get_class_directory(name))
        and name.rpartition(f"{directory}/")[0] in class_parents
        and not GOOD_DIRECTORY.search(directory)
    ]


def find_unmarked_masks(names: Sequence[str], files: Mapping[str, SourceFile]) -> list[Finding]:
    """Return a sample of `names` that look like masks of others, in a directory with an unknown name."""
    stem_counts = Counter(map(stem_key, names))
    by_directory = defaultdict(list)
    for name in names:
        if stem_counts[stem_key(name)] > 1:
            by_directory[posixpath.dirname(name)].append(name)
    is_mask_directory = {
        group[0]: all(isinstance(_decode_file(files[name]), Mask) for name in group[:3])
        for group in by_directory.values()
    }
    reason = "may be a mask. If so, rename its directory to `masks`"
    found = [finding(name, reason) for name, is_mask in is_mask_directory.items() if is_mask]
    return [] if all(is_mask_directory.values()) else found
