import pytest

from flawgate.data_statistics import DataStatistics, Distribution
from flawgate.dataset.validation.statistics import compute_data_statistics
from tests.dataset.frames import boxes_of, sample_of, surface


def statistics(seeds, labels=("pit",), size=(48, 48)):
    return compute_data_statistics(
        [sample_of(surface(seed, size), f"{seed}", boxes_of(*labels)) for seed in seeds]
    )


def test_a_distribution_stays_small_and_keeps_ties():
    assert Distribution.from_values([200] * 999).steps == ((200, 1),)
    spread = Distribution.from_values(range(10_001))
    assert (len(spread.steps), spread.median) == (21, 5000)
    assert spread.evaluate_cdf(2500) == pytest.approx(0.25, abs=0.001)


def test_statistics_survive_storage():
    stored = statistics(range(50))
    assert DataStatistics.model_validate_json(stored.model_dump_json()) == stored


@pytest.mark.parametrize("count", [0, 8, 100])
def test_more_of_the_same_is_seldom_a_shift(count):
    starts = range(0, 4000, 200)
    pairs = [(statistics(range(s, s + 30)), statistics(range(s + 30, s + 30 + count))) for s in starts]
    assert sum(bool(now.find_shifts(before)) for before, now in pairs) <= 1


@pytest.mark.parametrize(
    ("change", "description"),
    [
        pytest.param({"labels": ("dent",)}, "pit (100% of boxes, now 0%)", id="classes"),
        pytest.param({"labels": ()}, "good parts (0% of images, now 100%)", id="good parts"),
        pytest.param({"size": (96, 96)}, "image size px (median 48, now 96)", id="camera"),
    ],
)
def test_a_shift_is_described(change, description):
    shifts = statistics(range(30), **change).find_shifts(statistics(range(30)))
    assert {shift.description: shift.distance for shift in shifts}[description] == 1
