import math

import pytest

from flawgate.settings.candidate import CandidateSettings
from flawgate.training.schedule import (
    compute_average_decay,
    compute_epoch_count,
    compute_learning_rate_factor,
)


def count_epochs(example_count=1260, new_fraction=1.0, **settings):
    return compute_epoch_count(CandidateSettings(**settings), example_count, new_fraction)


def test_a_smaller_dataset_a_longer_preset_and_random_weights_each_get_more_epochs():
    assert 1000 > count_epochs(30) > count_epochs() > count_epochs(100_000) > 1
    assert (count_epochs(preset="quick"), count_epochs()) == (32, 77)
    assert count_epochs(100_000) < count_epochs(100_000, preset="thorough")
    assert count_epochs(pretrained=False) > count_epochs()


def test_a_warm_start_is_proportional_to_the_new_data_unless_epochs_are_set():
    assert 0 < count_epochs(new_fraction=0.1) < count_epochs() / 4
    assert count_epochs(new_fraction=0.95) == count_epochs()
    assert count_epochs(new_fraction=0.1, epochs=7) == 7


def test_the_learning_rate_rises_and_then_falls_to_its_final_factor():
    factors = [compute_learning_rate_factor(step / 100, 0.1) for step in range(101)]
    peak = factors.index(max(factors))
    assert factors[:peak] == sorted(factors[:peak])
    assert factors[peak:] == sorted(factors[peak:], reverse=True)
    assert (factors[0], factors[-1]) == (0, pytest.approx(0.1))


@pytest.mark.parametrize("step_count", [2, 100, 6000])
def test_the_first_half_has_the_same_weight_in_the_average_for_any_length(step_count):
    steps = range(step_count // 2, step_count)
    decays = [compute_average_decay(step / step_count, (step + 1) / step_count, False) for step in steps]
    assert math.prod(decays) == pytest.approx(1 / 8)
