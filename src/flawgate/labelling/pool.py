"""The unlabelled pool, and which of it the champion may pick from."""

import hashlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

from flawgate.dataset.grouping import find_groups, get_initial_group
from flawgate.dataset.sample import Sample
from flawgate.dataset.splitting import home_of
from flawgate.dataset.versions import Dataset
from flawgate.monitoring.frames import CapturedFrame, list_captured_frames, read_serial
from flawgate.storage.store import Store

_READER_THREAD_COUNT = 8


class PoolImage(NamedTuple):
    id: str
    name: str
    group: str
    origin: Sample | CapturedFrame
    serial: str | None = None

    @property
    def capture_reason(self) -> str | None:
        """None for an imported image."""
        return None if isinstance(self.origin, Sample) else self.origin.capture_reason

    @property
    def is_fair(self) -> bool:
        """No model had a say in its being here."""
        return self.capture_reason in (None, "random")


class Division(NamedTuple):
    """Each in the order of its ids, which is a uniform shuffle. Invalid frames are in none."""

    open_to_model: list[PoolImage]
    reserve: list[PoolImage]
    """For the random share alone."""
    held_out: list[PoolImage]
    """Bound for validation or test by their group."""


@dataclass(frozen=True)
class Pool:
    dataset: Dataset
    store: Store
    sent: Collection[str]
    images: list[PoolImage]
    frame_groups: Mapping[str, str]
    """The group of each captured frame by its id, including those that were sent."""

    def read(self, image: PoolImage) -> bytes | None:
        """None for a captured frame that has since made way for a newer one."""
        if isinstance(image.origin, Sample):
            return self.dataset.image_bytes(image.origin)
        return self.store.read(image.origin.key)

    def divide(self, random_share: float) -> Division:
        """A draw from what earlier picks have left would hold too few hard images. So a share of the groups
        is reserved by a hash of their names, and the model never picks from those."""
        entries = self.dataset.entries
        placed: dict[str, list[Sample]] = {}
        for sample in entries.values():
            if sample.split:
                placed.setdefault(sample.group, []).append(sample)
        groups = {image.group for image in self.images if image.is_fair} - placed.keys()
        groups |= {
            entries[id_].group if id_ in entries else self.frame_groups.get(id_, get_initial_group(id_))
            for id_ in self.sent
        }
        by_lot = sorted(groups, key=lambda group: hashlib.sha256(group.encode()).digest())
        reserved = set(by_lot[: round(random_share * len(groups))]) - placed.keys()
        division = Division([], [], [])
        for image in self.images:
            if image.capture_reason == "invalid":
                continue
            if image.group in placed and _is_held_out(placed[image.group]):
                division.held_out.append(image)
            elif image.is_fair and image.group in reserved:
                division.reserve.append(image)
            else:
                division.open_to_model.append(image)
        return division


def gather_pool(dataset: Dataset, store: Store, sent: Collection[str]) -> Pool:
    """Imported unlabelled images and captured frames, less the images whose ids are in `sent`."""
    images = [PoolImage(s.id, s.source_name, s.group, s) for s in dataset.samples if s.boxes is None]
    frames = sorted(frame for frame in list_captured_frames(store) if frame.id not in dataset.entries)
    tagged = [frame for frame in frames if frame.has_tags]
    with ThreadPoolExecutor(_READER_THREAD_COUNT) as executor:
        serials = dict(zip(tagged, executor.map(lambda f: read_serial(store, f.key), tagged), strict=True))
    part_groups = {sample.part: sample.group for sample in dataset.entries.values() if sample.part}
    frame_groups = {}
    for frame in frames:
        group = get_initial_group(frame.id)
        if serial := serials.get(frame):
            group = part_groups.setdefault(serial, group)
        frame_groups[frame.id] = group
        images.append(PoolImage(frame.id, frame.name, group, frame, serial))
    return Pool(dataset, store, sent, sorted(image for image in images if image.id not in sent), frame_groups)


def bound_for_the_gate(samples: Sequence[Sample], dataset: Dataset) -> set[str]:
    """The ids of those whose group, once they have joined the dataset, is in validation or test."""
    if not samples:
        return set()
    joined = dataset.entries | {sample.id: sample for sample in samples}
    groups = filter(_is_held_out, find_groups(list(joined.values())).groups.values())
    return {member.id for members in groups for member in members} & {sample.id for sample in samples}


def _is_held_out(members: Iterable[Sample]) -> bool:
    return home_of(members) in ("val", "test")
