from collections import Counter
from itertools import islice

import numpy as np
import pytest

from flawgate.boxes import Box
from flawgate.labelling.looks import Look, look_at
from flawgate.labelling.picking import Example, most_informative

CLASSES = ("scale", "crack", "dent")
AP50 = {"scale": 0.9, "crack": 0.1, "dent": 0.0}
KINDS = (*CLASSES, "good")


def looks(kind, count, seed=0, doubt=0.0):
    """The textures of a kind lie together. The champion sees only scale."""
    centre = np.random.default_rng(KINDS.index(kind)).normal(0, 2, 12)
    textures = centre + np.random.default_rng([seed, KINDS.index(kind)]).normal(0, 0.5, (count, 12))
    return [Look(np.array([kind == "scale", 0, 0], np.float32), doubt, texture) for texture in textures]


def examples(**counts):
    return [Example(look, {kind} - {"good"}) for kind, n in counts.items() for look in looks(kind, n, seed=1)]


def first(count, pool, known):
    return list(islice(most_informative(pool, known, AP50), count))


def test_rare_classes_are_found_though_the_champion_is_blind_to_them_and_one_has_no_example():
    kinds = ["good"] * 700 + ["scale"] * 280 + ["crack"] * 10 + ["dent"] * 10
    pool = [look for kind, count in Counter(kinds).items() for look in looks(kind, count)]
    choices = first(20, pool, examples(good=50, scale=50, crack=2))
    picked = Counter(kinds[choice.position] for choice in choices)
    assert min(picked["crack"], picked["dent"]) >= 5
    reasons = {kinds[choice.position]: choice.reason for choice in choices}
    assert reasons["crack"] == "May show crack (AP50 0.10, training images: 2)."
    assert reasons["dent"] == "Unlike the training images."


@pytest.mark.parametrize("ap50", [AP50, {}], ids=["with a detector", "without a detector"])
def test_flagged_anomalies_are_favoured_though_their_texture_is_that_of_good_parts(ap50):
    pool, known = looks("good", 300), examples(good=50)
    if ap50:
        pool, known = pool + looks("scale", 100), known + examples(scale=50, crack=30, dent=30)
    pool = [look._replace(evidence=look.evidence[: len(ap50)]) for look in pool]
    pool[:10] = [look._replace(doubt=1.0, anomaly_score=1.5) for look in pool[:10]]
    choices = list(islice(most_informative(pool, known, ap50), 12))
    flagged = [choice.reason for choice in choices if choice.position < 10]
    assert flagged == ["Flagged by the anomaly model (score 1.50), with no detection."] * 10


def test_of_two_like_images_the_doubtful_one_is_taken_and_its_twin_comes_last():
    [look], others = looks("scale", 1, seed=5), looks("scale", 6)
    order = [c.position for c in first(8, [look, look._replace(doubt=1.0), *others], examples(scale=20))]
    assert order[-1] == 0


@pytest.mark.parametrize("known", [[], examples(scale=1)], ids=["no example", "one example"])
@pytest.mark.parametrize("count", [0, 1, 5])
def test_identical_images_are_each_given_once(count, known):
    choices = first(10, looks("scale", 1, seed=1) * count, known)
    assert sorted(choice.position for choice in choices) == list(range(count))


@pytest.mark.parametrize("shape", [(1, 1), (3, 5000), (900, 1200)])
def test_any_image_has_a_finite_look_and_a_box_at_its_threshold_is_the_most_doubtful(shape):
    box = Box("crack", 0, 0, 1, 1, 0.1)
    look = look_at(np.zeros((*shape, 3), np.uint8), [box], {"scale": 0.0, "crack": 0.1})
    assert np.isfinite(look.texture).all()
    assert (*look.evidence, look.doubt) == pytest.approx((0, 0.5, 1))


def test_the_texture_of_a_large_frame_is_that_round_its_strongest_box():
    plain = np.full((1000, 2000, 3), 128, np.uint8)
    busy = plain.copy()
    busy[:, :1500] = np.random.default_rng(0).integers(0, 255, (1000, 1500, 3))
    boxes = [Box("crack", 1900, 900, 1920, 920, 0.5)]
    assert np.array_equal(*(look_at(frame, boxes, {"crack": 0.5}).texture for frame in (plain, busy)))
