import pytest

from flawgate.artifacts.candidates import EvaluatedCandidate
from flawgate.evaluation.scoring import Score
from flawgate.gating.selection import rank_candidates
from flawgate.settings.candidate import CandidateSettings


def build_candidate(name, map50):
    """The name's letter selects the settings, and its digit is the seed."""
    return EvaluatedCandidate.model_construct(
        name=name,
        settings=CandidateSettings(epochs=ord(name[0]), seed=int(name[1])),
        validation=None if map50 is None else Score.model_construct(map50=map50, map50_95=0.3),
        failure="training diverged" if map50 is None else None,
    )


@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        ({"a0": 0.7, "b0": 0.8}, "b0 a0"),
        ({"a0": 0.7, "b0": 0.7}, "a0 b0"),
        ({"a0": 0.70, "a1": 0.79, "b0": 0.76}, "b0 a1 a0"),
        ({"a0": 0.75, "a1": 0.79, "b0": 0.76}, "a1 a0 b0"),
        ({"a0": None, "a1": 0.79, "b0": 0.76}, "a1 b0 a0"),
    ],
)
def test_candidates_that_differ_only_by_seed_are_ranked_by_their_mean(scores, expected):
    ranked = rank_candidates([build_candidate(name, map50) for name, map50 in scores.items()])
    assert [candidate.name for candidate in ranked] == expected.split()
