from types import SimpleNamespace

import numpy as np
import pytest

from flawgate.boxes import Box
from flawgate.labelling.suspects import rank_suspects

pytestmark = pytest.mark.filterwarnings("error")

THRESHOLDS = {"dent": 0.4, "haze": 0.1}
DENT, HAZE = Box("dent", 10, 10, 30, 30), Box("haze", 10, 10, 30, 30)
DETECTED_DENT = DENT._replace(confidence=0.9)
LABEL_ERRORS = {
    "missed": ([], "Missed? The champion sees dent at the top left (0.90)."),
    "misnamed": ([HAZE], "Misnamed? The champion takes the haze at the top left for dent."),
    "misplaced": ([Box("dent", 22, 10, 42, 30)], "Misplaced? The champion draws the dent at the top left"),
    "spurious": (
        [DENT, Box("dent", 70, 70, 90, 90)],
        "Not a defect? The champion does not see the dent at the bottom right.",
    ),
}


def make_correctly_labelled_images():
    """The champion finds every dent, and misses haze half the time."""
    rng = np.random.default_rng(0)
    images = [([DENT], [DENT._replace(confidence=rng.uniform(0.6, 0.95))]) for _ in range(50)]
    return images + [([HAZE], [HAZE._replace(confidence=0.3)] * (n % 2)) for n in range(50)] + [([], [])]


def rank_images(images, thresholds=THRESHOLDS):
    samples = [SimpleNamespace(boxes=labels, width=100, height=100) for labels, _ in images]
    return list(rank_suspects(samples, [predictions for _, predictions in images], thresholds))


@pytest.mark.parametrize(("labels", "reason"), LABEL_ERRORS.values(), ids=LABEL_ERRORS)
def test_a_wrong_label_outranks_a_class_that_the_champion_often_misses_and_is_explained(labels, reason):
    first, *others = rank_images([*make_correctly_labelled_images(), (labels, [DETECTED_DENT])])
    assert (first.sample_index, len(others)) == (101, 25)
    assert first.reason.startswith(reason)


def test_a_class_newer_than_the_champion_is_not_suspect():
    new = [DENT._replace(label="rust")]
    assert (
        not {0, 1}
        & dict(rank_images([(new, [DETECTED_DENT]), (new, []), *make_correctly_labelled_images()])).keys()
    )


@pytest.mark.parametrize(
    ("images", "expected_indices"),
    [
        ([], []),
        ([([], [])], []),
        ([([], [DETECTED_DENT])], [0]),
        ([([DENT], [])], [0]),
        ([([DENT], [DETECTED_DENT])], []),
    ],
    ids=["no image", "a good part", "no label", "no box", "matching"],
)
def test_minimal_inputs_are_ranked(images, expected_indices):
    assert [index for index, _ in rank_images(images, {"dent": 0.4})] == expected_indices
