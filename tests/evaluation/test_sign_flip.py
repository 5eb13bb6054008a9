import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binom

from flawgate.evaluation.sign_flip import run_sign_flip_test


@pytest.mark.parametrize(
    ("gains", "expected"),
    [([], (0, 0, 0.5)), ([0, 0], (0, 0, 0.5)), ([1] * 8 + [0] * 24, (8, 0, 1 / 512)), ([1, -1], (1, 1, 0.5))],
)
def test_ties_are_ignored(gains, expected):
    assert run_sign_flip_test(np.array(gains, float)) == expected


@given(st.lists(st.integers(-6, 6), max_size=8))
def test_the_p_value_is_the_mid_p_value_over_all_sign_assignments(gains):
    sums = np.array([np.dot(signs, gains) for signs in itertools.product([-1, 1], repeat=len(gains))])
    expected = (sums > sum(gains)).mean() + (sums == sum(gains)).mean() / 2
    assert run_sign_flip_test(np.array(gains) / 6).p_value == pytest.approx(expected)


def test_the_normal_approximation_is_close_to_the_binomial():
    expected = binom.sf(20, 30, 0.5) + binom.pmf(20, 30, 0.5) / 2
    assert run_sign_flip_test(np.array([1.0] * 20 + [-1.0] * 10)).p_value == pytest.approx(
        expected, abs=0.002
    )
