"""Class names: which spellings are one class, and which look like a slip of the hand."""

import json
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import lru_cache

from flawgate.dataset.labels import LabelError
from flawgate.errors import DatasetError
from flawgate.settings.data import DataSettings
from flawgate.wording import count, printable

MAX_NAME_LENGTH = 100
MAX_CLASSES = 1000

_INVISIBLE = str.maketrans("", "", "\ufeff\u200b\u200e\u200f")


def _spaced(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name.translate(_INVISIBLE)).split())


def fold(name: str) -> str:
    """Equal for the spellings of one class."""
    return _spaced(name).casefold()


@lru_cache(maxsize=4096)
def tidy_name(written: str) -> str:
    name = _spaced(written)
    if not name:
        raise LabelError("a box has no class name")
    if len(name) > MAX_NAME_LENGTH:
        raise LabelError(f"a class name is longer than the limit of {MAX_NAME_LENGTH} characters")
    if printable(name) != name:
        raise LabelError(f"the class name {written!r} has a control character")
    return name


def add_rename_aliases(settings: DataSettings, renamed_classes: Mapping[str, str]) -> DataSettings:
    """Return `settings` with an alias from each old name in `renamed_classes` to its current name.

    A configured alias takes precedence, so one from a name to itself makes that name a class again.
    """
    configured = {fold(name): target for name, target in settings.aliases.items()}
    renames = {fold(old): new for old, new in renamed_classes.items() if fold(old) not in configured}
    aliases = renames | {key: renames.get(fold(target), target) for key, target in configured.items()}
    return settings.model_copy(update={"aliases": aliases})


def match_classes(
    boxes_by_name: Mapping[str, int], known: Sequence[str], listed: Sequence[str], settings: DataSettings
) -> tuple[dict[str, str], tuple[str, ...]]:
    """The class of each written name, and `known` with the new classes at its end.

    New classes come in the order of `listed`, the source's own table, and then by name.
    """
    aliases = {fold(written): tidy_name(meant) for written, meant in settings.aliases.items()}
    meant = {name: aliases.get(fold(name), name) for name in boxes_by_name}
    spellings: dict[str, Counter[str]] = defaultdict(Counter)
    for name, boxes in boxes_by_name.items():
        spellings[fold(meant[name])][meant[name]] += boxes
    # The commonest spelling names a new class; on a tie, small letters do.
    classes = {key: max(used, key=lambda name: (used[name], name)) for key, used in spellings.items()}
    classes |= {fold(name): name for name in (*aliases.values(), *known)}
    order = list(dict.fromkeys(fold(aliases.get(fold(name), name)) for name in listed))
    fresh = spellings.keys() - set(map(fold, known))
    if len(known) + len(fresh) > MAX_CLASSES:
        raise DatasetError(f"The labels name over {MAX_CLASSES:,} classes, the limit. Check their names.")
    new = [classes[key] for key in (*(key for key in order if key in fresh), *sorted(fresh - set(order)))]
    boxes_by_class = {classes[key]: used.total() for key, used in spellings.items()}
    _refuse_near_misses(new, known, boxes_by_class, settings)
    return {name: classes[fold(meant[name])] for name in boxes_by_name}, (*known, *new)


def _refuse_near_misses(
    new: Sequence[str], known: Sequence[str], boxes: Mapping[str, int], settings: DataSettings
) -> None:
    vouched = {fold(name) for name in (*settings.distinct_classes, *settings.aliases.values())}
    accepted = list(known)
    slips = {}
    for name in sorted(new, key=lambda name: (-boxes[name], -len(name), name)):
        near = next((other for other in accepted if _is_near(fold(name), fold(other))), None)
        if near is None or fold(name) in vouched or (near not in known and fold(near) in vouched):
            accepted.append(name)
        else:
            slips[name] = near
    if not slips:
        return
    lines = [
        f"  {name!r} ({count(boxes[name], 'box')}) is close to {near!r} "
        f"({'in the dataset' if near in known else count(boxes[near], 'box')}). Did you mean {near!r}?"
        for name, near in slips.items()
    ]
    raise DatasetError(
        "Nothing was imported, because class names look misspelt:\n" + "\n".join(lines) + "\n"
        "In params.yaml, under `data:`, say that they are one class:\n"
        f"  aliases: {json.dumps(slips, ensure_ascii=False)}\n"
        "or that they are not:\n"
        f"  distinct_classes: {json.dumps(list(slips), ensure_ascii=False)}"
    )


def _is_near(first: str, second: str) -> bool:
    letters = [re.sub(r"[\s_.-]+", "", name) for name in (first, second)]
    if letters[0] == letters[1]:
        return True
    # type_1 and type_2, or grade a and grade b, are a series.
    series = {re.sub(r"\d+|(?<![^\W_])[^\W_](?![^\W_])", "#", name) for name in (first, second)}
    longest = max(map(len, letters))
    if len(series) == 1 or longest < 4:
        return False
    return _within_edits(letters[0], letters[1], 2 if longest >= 9 else 1)


def _within_edits(first: str, second: str, edits: int) -> bool:
    """An edit adds, drops or changes a letter, or swaps two neighbours."""
    same = next((i for i, (a, b) in enumerate(zip(first, second, strict=False)) if a != b), None)
    if same is None or abs(len(first) - len(second)) > edits:
        return abs(len(first) - len(second)) <= edits
    a, b = first[same:], second[same:]
    rests = [(a[1:], b), (a, b[1:]), (a[1:], b[1:])]
    if a[:2] == b[1::-1]:
        rests.append((a[2:], b[2:]))
    return edits > 0 and any(_within_edits(*rest, edits - 1) for rest in rests)
