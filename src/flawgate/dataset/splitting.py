"""Gives each labelled image its split, once and for good."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from flawgate.dataset.grouping import Grouping, find_groups
from flawgate.dataset.sample import SPLITS, Sample, Split
from flawgate.wording import count, some_of

SPLIT_FRACTIONS: dict[Split, float] = {"train": 0.70, "val": 0.15, "test": 0.15}
_MAX_WITHHELD_NOTES = 3

Tally = Counter[tuple[str, ...]]
"""Counts of everything that is shared out: images, good parts, and each class's images and boxes."""

OpenSplits = Mapping[str, Sequence[Split]]
"""By image id, the splits that its group may take if it has none yet."""


@dataclass(frozen=True)
class Assignment:
    samples: tuple[Sample, ...]
    """Every entry, in the order given."""
    notes: tuple[str, ...]
    grouping: Grouping


def assign_splits(entries: Sequence[Sample], open_splits: OpenSplits | None = None) -> Assignment:
    """Sets `group`, `split` and `withheld`, given every image ever added. New images have no group yet.

    No image changes split, and the result does not depend on the order of `entries`.
    """
    grouping = find_groups(entries)
    groups = grouping.groups
    homes = {name: home for name, members in groups.items() if (home := home_of(members))}
    homes |= _share_out(groups, homes, open_splits or {})
    placed: dict[str, Sample] = {}
    notes = []
    for name, members in sorted(groups.items()):
        after = [_place(sample, name, homes.get(name)) for sample in members]
        placed.update((sample.id, sample) for sample in after)
        if lost := [new for old, new in zip(members, after, strict=True) if new.withheld > old.withheld]:
            notes.append(_describe_withheld(lost, members, homes[name]))
    samples = tuple(placed[sample.id] for sample in entries)
    if len(notes) > _MAX_WITHHELD_NOTES:
        withheld_count = sum(new.withheld > old.withheld for old, new in zip(entries, samples, strict=True))
        notes[_MAX_WITHHELD_NOTES:] = [
            f"In total, withheld {count(withheld_count, 'image')} in {count(len(notes), 'group')}."
        ]
    return Assignment(samples, (*grouping.notes, *notes), grouping)


def home_of(members: Iterable[Sample]) -> Split | None:
    """A model may already have learnt from train and been chosen on val, so the earlier split wins."""
    reached = {sample.split for sample in members}
    return next((split for split in SPLITS if split in reached), None)


def _place(sample: Sample, group: str, home: Split | None) -> Sample:
    split = sample.split or (None if sample.boxes is None else home)
    withheld = sample.withheld or (split is not None and split != home)
    if (sample.group, sample.split, sample.withheld) == (group, split, withheld):
        return sample
    return sample.model_copy(update={"group": group, "split": split, "withheld": withheld})


def _describe_withheld(lost: Sequence[Sample], members: Sequence[Sample], home: Split) -> str:
    relative = min(sample.source_name for sample in members if sample.split == home)
    splits = " and ".join(split for split in SPLITS if any(sample.split == split for sample in lost))
    return (
        f"Withheld from {splits}: {some_of(sorted(sample.source_name for sample in lost))}. "
        f"The same part or picture is in {home}, as {relative}."
    )


def _share_out(
    groups: dict[str, list[Sample]], homes: dict[str, Split], open_splits: OpenSplits
) -> dict[str, Split]:
    """Splits for the labelled groups that have none, making up for whatever the others lack."""
    held: dict[Split, Tally] = {split: Counter() for split in SPLITS}
    waiting: dict[str, Tally] = {}
    for name, members in groups.items():
        if home := homes.get(name):
            held[home].update(_strata(s for s in members if s.split in (None, home)))
        elif any(sample.boxes is not None for sample in members):
            waiting[name] = Counter(_strata(members))
    totals: Tally = Counter()
    for tally in (*held.values(), *waiting.values()):
        totals.update(tally)

    def strain(tally: Tally, split: Split) -> float:
        """The rise in chi-squared from the target shares. On one count, it is Sainte-Laguë's rule."""
        rises = (added * (2 * held[split][key] + added) / totals[key] for key, added in tally.items())
        return math.fsum(rises) / SPLIT_FRACTIONS[split]

    # Large groups go first, so that small ones can even out after them. Names are hashes: a fair shuffle.
    queue = sorted(waiting, key=lambda name: (-waiting[name]["images",], name))
    chosen = {}
    defective_left = sum(map(_has_defects, waiting.values()))
    for name in queue:
        choices = _open_to(groups[name], open_splits)
        if _has_defects(waiting[name]):
            # Each split needs a defect before anything can be trained and scored.
            bare = [split for split in SPLITS if not _has_defects(held[split])]
            if defective_left <= len(bare):
                choices = [split for split in choices if split in bare] or choices
            defective_left -= 1
        chosen[name] = min(choices, key=lambda split: strain(waiting[name], split))
        held[chosen[name]].update(waiting[name])
    return chosen


def _open_to(members: Iterable[Sample], open_splits: OpenSplits) -> Sequence[Split]:
    """Where the members' wishes clash, train is the one split that no image can bias."""
    wishes = [open_splits[sample.id] for sample in members if sample.id in open_splits]
    return [split for split in SPLITS if all(split in wish for wish in wishes)] or ["train"]


def _has_defects(tally: Tally) -> bool:
    return tally["images",] > tally["good parts",]


def _strata(samples: Iterable[Sample]) -> Iterator[tuple[str, ...]]:
    for sample in samples:
        if sample.boxes is None or sample.removed:
            continue
        yield ("images",)
        if not sample.boxes:
            yield ("good parts",)
        yield from (("images", label) for label in {box.label for box in sample.boxes})
        yield from (("boxes", box.label) for box in sample.boxes)
