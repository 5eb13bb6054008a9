"""Decides which images belong together: shots of one part, and duplicates of one image."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from flawgate.dataset.duplicates import find_duplicates
from flawgate.dataset.name_fields import NameField, find_repeated_parts
from flawgate.dataset.neighbours import Link, label_components
from flawgate.dataset.sample import Sample
from flawgate.dataset.shots import match_shots
from flawgate.wording import count

_ROBOFLOW_NAME = re.compile(r"(.+?_[a-z]{3,4})\.rf\.[0-9a-z]{16,}", re.IGNORECASE)
_MIN_AMBIGUOUS_IMAGES = 50
_MIN_AMBIGUOUS_FRACTION = 0.1
"""Below either minimum, linking each new image to its closest match costs less than stopping the import."""


@dataclass(frozen=True)
class Ambiguity:
    """Images in which parts repeat, and which neither content nor names divide into parts."""

    image_ids: set[str]
    matches: list[tuple[str, str]]
    """The source names of images and of their close matches in other groups."""
    candidates: list[NameField]


@dataclass
class Grouping:
    groups: dict[str, list[Sample]] = field(default_factory=dict)
    """The members of each group, by its name."""
    inferred_ids: set[str] = field(default_factory=set)
    """The images whose part was inferred from their file names."""
    ambiguities: list[Ambiguity] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def find_groups(entries: Sequence[Sample]) -> Grouping:
    """Group `entries`, of which the new ones have no `group`. Existing groups can merge but never divide."""
    samples = sorted(entries, key=lambda sample: sample.id)
    # NumPy releases the GIL, so the two searches run on two cores.
    with ThreadPoolExecutor(1) as executor:
        pending_shots = executor.submit(match_shots, samples)
        duplicates = find_duplicates(samples, [not sample.group for sample in samples])
    links = [
        *_link_equal_keys(enumerate(sample.group or None for sample in samples)),
        *_link_equal_keys(enumerate(sample.part for sample in samples)),
        *_link_equal_keys(enumerate(_get_roboflow_originals(samples))),
        *duplicates,
    ]
    grouping, components = Grouping(), label_components(len(samples), links)

    shots = pending_shots.result()
    if matched := {index for link in shots.links if _spans_components(link, components) for index in link}:
        grouping.notes.append(f"Grouped {count(len(matched), 'image')} with other shots of the same part.")
    links += shots.links

    unnamed = {index: sample.source_name for index, sample in enumerate(samples) if sample.part is None}
    unresolved = []
    for repeated in find_repeated_parts(unnamed, shots.similar):
        if (name_field := repeated.select_field()) is None:
            unresolved.append(repeated)
            continue
        name_links = list(_link_equal_keys(name_field.values.items()))
        links += name_links
        grouping.inferred_ids.update(samples[index].id for index in repeated.indices)
        if any(_spans_components(link, components) for link in name_links):
            grouping.notes.append(
                f"Grouped {count(len(repeated.indices), 'image')} by the field of their names that "
                f"matching images share, as with {name_field.format_option()}."
            )

    components = label_components(len(samples), links)
    for repeated in unresolved:
        pairs = ((index, shots.unresolved.get(index, index)) for index in repeated.indices)
        matches = [pair for pair in pairs if _spans_components(pair, components)]
        if len(matches) <= len(repeated.indices) / 2:
            continue
        if len(matches) >= max(_MIN_AMBIGUOUS_IMAGES, _MIN_AMBIGUOUS_FRACTION * len(samples)):
            image_ids = {samples[index].id for index in repeated.indices}
            names = [(samples[first].source_name, samples[second].source_name) for first, second in matches]
            grouping.ambiguities.append(Ambiguity(image_ids, names, repeated.candidates))
        elif new_links := [(first, second) for first, second in matches if not samples[first].group]:
            links += new_links
            grouping.notes.append(f"Grouped {count(len(new_links), 'image')} with the most similar image.")
    grouping.groups = _name_groups(samples, label_components(len(samples), links))
    return grouping


def get_initial_group(image_id: str) -> str:
    """Return the name of a new group whose lowest image id is `image_id`."""
    return image_id[:16]


def _name_groups(samples: Sequence[Sample], components: Sequence[int]) -> dict[str, list[Sample]]:
    members_by_component = defaultdict(list)
    for sample, component in zip(samples, components, strict=True):
        members_by_component[component].append(sample)
    return {
        min((s.group for s in members if s.group), default=get_initial_group(members[0].id)): members
        for members in members_by_component.values()
    }


def _spans_components(link: Link, components: Sequence[int]) -> bool:
    return components[link[0]] != components[link[1]]


def _link_equal_keys(keys: Iterable[tuple[int, Hashable | None]]) -> Iterator[Link]:
    first_indices: dict[Hashable, int] = {}
    for index, key in keys:
        if key is not None:
            yield first_indices.setdefault(key, index), index


def _get_roboflow_originals(samples: Sequence[Sample]) -> list[str | None]:
    """Roboflow exports every augmented variant of `a b.jpg` as `a-b_jpg.rf.<hash>.jpg`."""
    names = [posixpath.basename(sample.source_name) for sample in samples]
    exports = [_ROBOFLOW_NAME.match(name) for name in names]
    keys = [
        re.sub(r"[\W_]+", "_", export[1] if export else name).casefold()
        for name, export in zip(names, exports, strict=True)
    ]
    counts = Counter(key for key, export in zip(keys, exports, strict=True) if not export)
    # If several files have the original's name, the name does not identify the exported one.
    return [key if export or counts[key] == 1 else None for key, export in zip(keys, exports, strict=True)]
