"""Finds the image that each label belongs to. A stated path is compared with names, never opened."""

import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import unquote

from flawgate.dataset.findings import Finding, finding
from flawgate.dataset.labels import Labels
from flawgate.dataset.sources import IMAGE_SUFFIXES
from flawgate.wording import some_of

Parts = tuple[str, ...]

_ROLE = re.compile(r"(jpeg)?images?|imgs?|labels?|annotations?|anns?|xmls?|jsons?|txts?|labeltxt")
_UPLOAD_PREFIX = re.compile(r"(^|(?<=[/\\]))(?!20\d\d[01]\d[0-3]\d)[0-9a-f]{8}(-|__)(?=[^/\\]+$)")
_UPLOAD_PREFIX_STRENGTH = (0, -1)


class Pair(NamedTuple):
    labels: Labels
    images: Sequence[str]
    """More than one where the label fits them equally."""
    strength: tuple[int, int] = (0, 0)


@lru_cache(maxsize=2**16)
def stem_key(name: str) -> str:
    """Equal for `A.jpg`, `a.xml` and `a.jpg.xml`."""
    return _without_image_suffix(_fold(posixpath.splitext(posixpath.basename(name))[0]))


def remove_upload_prefix(path: str) -> str:
    """Remove the 8 hexadecimal digits that Label Studio puts before an uploaded file's name. A date stays."""
    return _UPLOAD_PREFIX.sub("", path)


def pair_labels(labels: Sequence[Labels], image_names: Collection[str]) -> tuple[list[Pair], list[Labels]]:
    """Pairs the labels of one format, and returns those that are left without an image too."""
    index = _Index(image_names)
    settled = {posixpath.dirname(entry.file) for entry in labels if index.at_home(entry)}
    pairs = [index.find(entry, posixpath.dirname(entry.file) in settled) for entry in labels]
    # A stale name must not take an image from the label that is plainly its own.
    strongest: dict[str, tuple[int, int]] = {}
    for pair in pairs:
        for image in pair.images:
            strongest[image] = max(pair.strength, strongest.get(image, pair.strength))
    pairs = [p._replace(images=[i for i in p.images if strongest[i] == p.strength]) for p in pairs]
    return _mark_rivals([p for p in pairs if p.images]), [p.labels for p in pairs if not p.images]


def describe_orphan(labels: Labels) -> Finding:
    if labels.sidecar:
        return finding(labels.file, "a label file with no image")
    return finding(labels.image_paths[0].removeprefix("/"), f"listed in {labels.file}, but not found")


def _mark_rivals(pairs: list[Pair]) -> list[Pair]:
    """Entries for day/1.jpg and night/1.jpg cannot both be right about the only 1.jpg."""

    def claim(pair: Pair) -> tuple[str, str, int]:
        # Paths of different lengths may be two routes to one file, such as a bucket and a mount.
        return pair.labels.file, pair.images[0], len(_parts(pair.labels.image_paths[0]))

    claims = defaultdict(set)
    uploads = defaultdict(set)
    for pair in pairs:
        if pair.labels.sidecar and pair.strength == _UPLOAD_PREFIX_STRENGTH:
            uploads[pair.images[0]].add(_parts(pair.labels.file))
        if not pair.labels.sidecar:
            claims[claim(pair)].add(_parts(pair.labels.image_paths[0]))
    marked = []
    for pair in pairs:
        rivals = uploads.get(pair.images[0], ()) if pair.labels.sidecar else claims[claim(pair)]
        if len(rivals) > 1 and len(pair.images) == 1:
            fault = f"ambiguous: it fits the entries {some_of(sorted('/'.join(path) for path in rivals))}"
            pair = pair._replace(labels=replace(pair.labels, fault=fault))
        marked.append(pair)
    return marked


class _Index:
    def __init__(self, names: Iterable[str]) -> None:
        self._by_home: dict[tuple[Parts, str], list[str]] = defaultdict(list)
        self._by_ending: dict[Parts, list[str]] = defaultdict(list)
        for name in names:
            *directories, _ = _parts(name)
            parts = (*directories, stem_key(name))
            self._by_home[_home(name), parts[-1]].append(name)
            for start in range(len(parts)):
                self._by_ending[parts[start:]].append(name)

    def at_home(self, labels: Labels) -> list[str]:
        """Images of the right name beside the label file, or in the directory that mirrors its own."""
        if labels.sidecar:
            return self._by_home.get((_home(labels.file), stem_key(labels.file)), [])
        path = posixpath.join(posixpath.dirname(labels.file), *_parts(labels.image_paths[0]))
        return self._by_home.get((_home(path), _stem_of_stated(path)), [])

    def find(self, labels: Labels, stay_home: bool) -> Pair:
        """`stay_home`: its neighbours have their images at home, so a namesake elsewhere is another image."""
        home = _home(labels.file)

        def within_reach(ending: Parts) -> list[str]:
            named = self._by_ending.get(ending, [])
            return [name for name in named if not stay_home or _home(name)[: len(home)] == home]

        if found := self.at_home(labels):
            found = _narrow(found, labels)
            if labels.sidecar:
                return Pair(labels, found, (2, 0))
            directories = _shared_ending(_parts(found[0])[:-1], _parts(labels.image_paths[0])[:-1])
            return Pair(labels, found, (0, directories + 1))
        if labels.sidecar and (found := within_reach((stem_key(labels.file),))):
            return Pair(labels, _narrow(found, labels), (1, 0))
        for path in labels.image_paths:
            parts = (*_parts(path)[:-1], _stem_of_stated(path))
            for start in range(len(parts)):
                if found := within_reach(parts[start:]):
                    return Pair(labels, _narrow(found, labels), (0, len(parts) - start))
        path = labels.file if labels.sidecar else labels.image_paths[0]
        if (original := remove_upload_prefix(path)) != path:
            for spelling in (original, unquote(original)):
                stem = stem_key(spelling) if labels.sidecar else _stem_of_stated(spelling)
                if found := self._by_ending.get((stem,), []):
                    return Pair(labels, _narrow(found, labels), _UPLOAD_PREFIX_STRENGTH)
        return Pair(labels, [])


def _narrow(images: list[str], labels: Labels) -> list[str]:
    """Keeps the best by each test in turn."""
    if len(images) == 1:
        return images
    directory, own_name = posixpath.split(labels.file)
    own_stem = posixpath.splitext(own_name)[0]
    words = set(_home(labels.file if labels.sidecar else f"{directory}/{own_stem}/"))
    stated = [path.replace("\\", "/") for path in labels.image_paths]
    tests: list[Callable[[str], int]] = [
        lambda image: posixpath.dirname(image) == directory,
        lambda image: len(words.intersection(_home(image))),
        lambda image: (
            own_stem in (posixpath.basename(image), posixpath.splitext(posixpath.basename(image))[0])
        ),
        lambda image: max((_shared_ending(_parts(image), _parts(path)) for path in stated), default=0),
        lambda image: any(posixpath.basename(image) == posixpath.basename(path) for path in stated),
        lambda image: (
            f"/{posixpath.dirname(image)}/" == "/images/".join(f"/{directory}/".rsplit("/labels/", 1))
        ),
    ]
    # An export's stated path is all it has; a sidecar's is often stale, so its place counts for more.
    for test in tests if labels.sidecar else [*tests[3:], *tests[:2]]:
        best = max(map(test, images))
        images = [image for image in images if test(image) == best]
    return images


def _shared_ending(first: Parts, second: Parts) -> int:
    return len(posixpath.commonprefix([first[::-1], second[::-1]]))


def _fold(text: str) -> str:
    # Uploading a file turns the spaces in its name into underscores.
    return unicodedata.normalize("NFC", text).casefold().replace(" ", "_")


def _parts(path: str) -> Parts:
    return tuple(part for part in _fold(path).replace("\\", "/").split("/") if part not in ("", ".", ".."))


def _without_image_suffix(name: str) -> str:
    return name.rpartition(".")[0] if name.endswith(IMAGE_SUFFIXES) else name


def _stem_of_stated(path: str) -> str:
    """A stated name may lack its extension, and have other dots."""
    name = "".join(_parts(path)[-1:])
    return stem_key(name if name.endswith(IMAGE_SUFFIXES) else f"{name}.jpg")


def _home(name: str) -> Parts:
    return get_directory_words(posixpath.dirname(name))


@lru_cache(maxsize=4096)
def get_directory_words(directory: str) -> Parts:
    """Equal for train/images and train/labels, and for Validation_Images and Validation_Annotations."""
    return tuple(word for word in re.split(r"[/_-]+", _fold(directory)) if word and not _ROLE.fullmatch(word))
