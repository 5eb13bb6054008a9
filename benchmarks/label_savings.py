"""Replays NEU-DET's own labels as the labeller, and compares `relabel push`'s picks with random ones.

FLAWGATE_TEST_DATA names the folder that holds neu-det/. The pool is its training split: whole, or with a few
classes left common and the others cut to a tenth. The seed chooses which, and the first labels, which both
arms share. Every model starts afresh, and sees the same number of images in training.
"""

import argparse
import random
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice, pairwise

import numpy as np
from tabulate import tabulate

from benchmarks.small_models import as_champion, model_folder, neu_det, parser_for, predictions
from flawgate.dataset.sample import Sample
from flawgate.dataset.versions import Dataset
from flawgate.evaluation.scoring import mean_ap50
from flawgate.gating.evidence import build_ground_truth
from flawgate.labelling.champion import Champion
from flawgate.labelling.picking import Example, most_informative
from flawgate.settings.candidate import CandidateSettings

COMMON_CLASSES, RARE_SHARE = 3, 0.1
VALIDATION_IMAGES_PER_CLASS = 15
ARMS = ("random", "flawgate")


def main_class(sample: Sample) -> str:
    return Counter(box.label for box in sample.boxes).most_common(1)[0][0]


def by_class(samples: Sequence[Sample]) -> dict[str, list[Sample]]:
    members = defaultdict(list)
    for sample in sorted(samples, key=lambda sample: sample.id):
        members[main_class(sample)].append(sample)
    return dict(sorted(members.items()))


def make_pool(dataset: Dataset, is_skewed: bool, seed: int) -> tuple[list[Sample], list[str]]:
    """The pool in random order, and its rare classes."""
    chance, members = random.Random(seed), by_class(dataset.in_split("train"))
    rare = chance.sample(list(members), len(members) - COMMON_CLASSES) if is_skewed else []
    for name in rare:
        members[name] = chance.sample(members[name], round(RARE_SHARE * len(members[name])))
    pool = [sample for samples in members.values() for sample in samples]
    return chance.sample(pool, len(pool)), rare


def picked(
    champion: Champion, dataset: Dataset, labelled: list[Sample], pool: list[Sample]
) -> Iterator[Sample]:
    seen = champion.predict_items(labelled, dataset.image_bytes, "Looking")
    examples = [
        Example(prediction.features, {box.label for box in sample.boxes}) for sample, prediction in seen
    ]
    left = [sample for sample in pool if sample not in labelled]
    looks = [
        prediction.features for _, prediction in champion.predict_items(left, dataset.image_bytes, "Picking")
    ]
    return (left[choice.position] for choice in most_informative(looks, examples, champion.ap50))


def replay(
    dataset: Dataset, pool: list[Sample], arm: str, seed: int, options: argparse.Namespace
) -> Iterator[tuple[list[Sample], float]]:
    """The labelled images and their model's mAP50, after each round."""
    validation = [
        s for each in by_class(dataset.in_split("val")).values() for s in each[:VALIDATION_IMAGES_PER_CLASS]
    ]
    scored = dataset.in_split(options.score_on)
    labelled, champion = [], None
    for size in options.labels:
        if arm == "random" or champion is None:
            labelled = pool[:size]
        else:
            labelled = [*labelled, *islice(picked(champion, dataset, labelled, pool), size - len(labelled))]
        epochs = max(1, round(options.images_seen / size))
        candidate = CandidateSettings(epochs=epochs, image_size=options.image_size, seed=seed)
        folder = model_folder(dataset, labelled, validation, candidate, options.work)
        champion, result = as_champion(folder), folder / f"map50-{options.score_on}.txt"
        if not result.exists():
            found = predictions(champion.inspector.detector, dataset, scored)
            result.write_text(str(mean_ap50(build_ground_truth(scored, dataset.classes), found)))
        yield labelled, float(result.read_text())


def labels_to_reach(target: float, sizes: Sequence[int], curve: Sequence[float]) -> float | None:
    """From where the curve, drawn straight between its points, stays at or above `target`."""
    if curve[-1] < target:
        return None
    for (fewer, low), (more, high) in reversed(list(pairwise(zip(sizes, curve, strict=True)))):
        if low < target:
            return fewer + (more - fewer) * (target - low) / (high - low)
    return sizes[0]


def saving(sizes: Sequence[int], theirs: Sequence[float], ours: Sequence[float], point: int = -1) -> str:
    """Against random's best up to `point`, so that a dip in its curve earns nothing."""
    best = int(np.argmax(theirs[: point + 1 or None]))
    needed = labels_to_reach(theirs[best], sizes, ours)
    return "not reached" if needed is None else f"{needed:.0f} ({1 - needed / sizes[best]:.0%} fewer)"


def study(dataset: Dataset, pool_kind: str, options: argparse.Namespace) -> None:
    sizes = options.labels
    map50, rare_images = {arm: [] for arm in ARMS}, {arm: [] for arm in ARMS}
    print(f"\n{pool_kind.capitalize()} pool, mAP50 on {options.score_on}")
    for seed in options.seeds:
        pool, rare = make_pool(dataset, pool_kind == "skewed", seed)
        for arm in ARMS:
            rounds = list(replay(dataset, pool, arm, seed, options))
            map50[arm].append([value for _, value in rounds])
            rare_images[arm].append([sum(main_class(s) in rare for s in labelled) for labelled, _ in rounds])
        curves = "; ".join(f"{arm} {' '.join(f'{value:.3f}' for value in map50[arm][-1])}" for arm in ARMS)
        print(f"Seed {seed}, {len(pool)} images, rare: {', '.join(rare) or 'none'}. {curves}", flush=True)
    theirs, ours = (np.mean(map50[arm], axis=0) for arm in ARMS)
    columns = {"Labels": sizes, "Random": theirs, "flawgate": ours}
    columns["Labels to match random"] = [
        "",
        *(saving(sizes, theirs, ours, at) for at in range(1, len(sizes))),
    ]
    if pool_kind == "skewed":
        columns |= {
            f"Rare images, {arm}": np.mean(rare_images[arm], axis=0).round().astype(int) for arm in ARMS
        }
    print(tabulate(columns, "keys", "github", floatfmt=".3f"))
    by_seed = ", ".join(saving(sizes, *curves) for curves in zip(*map50.values(), strict=True))
    print(f"Labels to match random's best mAP50: {saving(sizes, theirs, ours)}. By seed: {by_seed}.")


def main() -> None:
    parser = parser_for(__doc__, "label-savings", image_size=128)
    parser.add_argument("--pools", nargs="+", choices=["skewed", "balanced"], default=["skewed", "balanced"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument(
        "--labels", nargs="+", type=int, default=[32, 64, 96, 144, 240], help="After each round."
    )
    parser.add_argument("--images-seen", type=int, default=4800, help="By each model, in training.")
    parser.add_argument("--score-on", choices=["val", "test"], default="test")
    options = parser.parse_args()
    dataset = neu_det(options.work / "data")
    for pool_kind in options.pools:
        study(dataset, pool_kind, options)


if __name__ == "__main__":
    main()
