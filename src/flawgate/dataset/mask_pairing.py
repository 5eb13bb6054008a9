"""Selects the image files whose names suggest a mask, and finds the photographs that they may describe."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from flawgate.dataset.pairing import get_directory_words, stem_key

_STRONG_WORDS = r"masks?|ground[ _-]?truths?|gt|segmentation(class|object)\w*"
_MASK_WORDS = rf"{_STRONG_WORDS}|seg|segmentations?|labels?|annotations?|anns?"
_MASK_DIRECTORY = re.compile(rf"(^|[ _-])({_MASK_WORDS})($|[ _-])", re.IGNORECASE)
_STRONG_MARKER = re.compile(rf"(^|[ _-])({_STRONG_WORDS})$|^({_STRONG_WORDS})[ _-]")
_MASK_STEM = re.compile(r"(^|[ _.-])(mask|gt|seg|segmentation|label)\d*($|[ _.-])", re.IGNORECASE)
_BRUSH_EXPORT_STEM = re.compile(r"task-\d+-annotation-\d+-by-")
_NON_CLASS_WORD = re.compile(
    r"train(ing)?|val(id(ation)?)?|test(ing)?|default|data(set)?|(jpeg)?images?|imgs?|dir|png|\d*",
    re.IGNORECASE,
)


class Series(NamedTuple):
    """What the names of a source's masks have in common. A marker is a word that suggests a mask."""

    directory_marker: str
    stem_marker: str
    suffix: str

    @property
    def marker_count(self) -> int:
        return bool(self.directory_marker) + bool(self.stem_marker)

    @property
    def has_strong_marker(self) -> bool:
        """`labels/` may hold photographs of product labels, while `ground_truth/` has one meaning."""
        return any(map(_STRONG_MARKER.search, (self.directory_marker, self.stem_marker)))

    @property
    def is_voc(self) -> bool:
        return self.directory_marker.startswith(("segmentationclass", "segmentationobject"))

    @property
    def is_voc_derivative(self) -> bool:
        """Instance masks and overlays repeat what `SegmentationClass` has, without the classes."""
        return self.directory_marker.startswith(("segmentationobject", "segmentationclassv"))


class MaskCandidate(NamedTuple):
    name: str
    series: Series
    photographs: tuple[str, ...] = ()
    """More than one if the name matches several equally."""
    class_name: str = ""
    """From the subdirectory of a mask directory, or from the end of the stem."""


def find_mask_candidates(
    image_names: Collection[str], label_names: Iterable[str] = ()
) -> list[MaskCandidate]:
    """Return the possible masks among `image_names`, and all of `label_names`. Reads no file.

    `label_names` are the image files of a source whose photographs come from `--images`.
    """
    series = {name: _get_series(name) for name in image_names}
    siblings = defaultdict(list)
    for name in image_names:
        siblings[name.rpartition(".")[0].casefold()].append(name)
    shared = {
        (posixpath.dirname(n), series[n]) for names in siblings.values() if len(names) > 1 for n in names
    }
    candidates = {
        name: MaskCandidate(name, series[name], tuple(other for other in names if other != name))
        for names in siblings.values()
        for name in names
        if series[name].marker_count or (shared and (posixpath.dirname(name), series[name]) in shared)
    }
    for name in label_names:
        own = _get_series(name)
        candidates[name] = MaskCandidate(
            name, own._replace(directory_marker=own.directory_marker or "labels")
        )
    if marked := [candidate for candidate in candidates.values() if candidate.series.marker_count]:
        index = _PhotographIndex(series)
        candidates |= {candidate.name: index.match_mask(candidate) for candidate in marked}
    return list(candidates.values())


def get_class_directory(name: str) -> str:
    """Return the deepest directory of `name` that is not a split, a number or a role such as `images`."""
    return next(filter(_may_name_class, reversed(name.split("/")[:-1])), "")


@lru_cache(maxsize=4096)
def _may_name_class(directory: str) -> bool:
    return not all(map(_NON_CLASS_WORD.fullmatch, re.split(r"[ _.-]", _MASK_DIRECTORY.sub("_", directory))))


def _get_series(name: str) -> Series:
    directory, _, file_name = name.rpartition("/")
    stem, _, suffix = file_name.lower().rpartition(".")
    match = _MASK_STEM.search(stem)
    stem_marker = match[2] if match else "mask" if _BRUSH_EXPORT_STEM.match(stem) else ""
    return Series(_split_mask_directory(directory)[0], stem_marker, suffix.replace("jpeg", "jpg"))


@lru_cache(maxsize=4096)
def _split_mask_directory(directory: str) -> tuple[str, str]:
    """Return the deepest component of `directory` that suggests masks, and the path below it."""
    components = directory.split("/")
    for index in reversed(range(len(components))):
        if _MASK_DIRECTORY.search(components[index]):
            return components[index].lower(), "/".join(components[index + 1 :])
    return "", ""


@lru_cache(maxsize=4096)
def _get_identifying_words(directory: str) -> frozenset[str]:
    return frozenset(get_directory_words("/".join(_MASK_DIRECTORY.sub("_", d) for d in directory.split("/"))))


def _generate_stems(name: str) -> Iterator[tuple[str, str]]:
    """Yield the possible stems of the photograph of the mask `name`, most likely first, each with a class."""
    directory, stem = posixpath.split(name.rpartition(".")[0])
    subdirectory = _split_mask_directory(directory)[1]
    if len(parent := posixpath.basename(subdirectory)) > 2:  # MVTec LOCO has a directory for each image.
        yield parent, get_class_directory(subdirectory)
    class_name = get_class_directory(f"{subdirectory}/")
    yield stem, class_name
    if match := _MASK_STEM.search(stem):
        head, tail = stem[: match.start()], stem[match.end() :]
        stem = "_".join(filter(None, (head, tail)))
        if head and not re.search(r"\d", tail):
            yield head, tail or class_name
        yield stem, class_name
    for separator in reversed(list(re.finditer(r"(?<=.)[_-]", stem))):
        # The rest of the stem is a class name, an instance number, or both.
        yield stem[: separator.start()], re.sub(r"(^|[ _-])\d+$", "", stem[separator.end() :]) or class_name


class _PhotographIndex:
    def __init__(self, series: dict[str, Series]) -> None:
        self._series = series
        self._by_stem: dict[str, dict[frozenset[str], list[str]]] = defaultdict(lambda: defaultdict(list))
        self._words: set[str] = set()
        for name in series:
            words = _get_identifying_words(posixpath.dirname(name))
            if not series[name].directory_marker:
                self._words |= words
            self._by_stem[stem_key(name)][words].append(name)
            self._by_stem[""][words].append(name)  # For a file that is named just `mask.png`.

    def match_mask(self, mask: MaskCandidate) -> MaskCandidate:
        for stem, class_name in _generate_stems(mask.name):
            if photographs := self._find_photographs(mask, stem):
                return mask._replace(photographs=photographs, class_name=class_name)
        return mask

    def _find_photographs(self, mask: MaskCandidate, stem: str) -> tuple[str, ...]:
        """A photograph must be in each directory of the mask that photographs use, such as `train`."""

        def may_be_photograph(name: str) -> bool:
            series = self._series[name]
            if series.marker_count != mask.series.marker_count:
                return series.marker_count < mask.series.marker_count
            # The root of a zip may be named `pcb_masks/`, above both `images/` and `ground_truth/`.
            return f"/{series.directory_marker}/" in f"/{mask.name.lower()}" and series[:2] != mask.series[:2]

        directory = posixpath.dirname(mask.name)
        words = _get_identifying_words(directory)
        by_words = self._by_stem.get(stem and stem_key(f"{stem}.png"), {})
        names = list(filter(may_be_photograph, by_words.get(words, ())))
        if not names and stem:
            required = words & self._words
            groups = (group for key, group in by_words.items() if required <= key)
            names = [name for group in groups for name in group if may_be_photograph(name)]
        return tuple([name for name in names if posixpath.dirname(name) == directory] or names)
