import pytest
import torch
from torch.nn import functional

from flawgate.models.flip_averaging import average_flips
from flawgate.settings.candidate import CandidateSettings

STRIDES = (8, 16, 32)
IMAGES = torch.rand(3, 3, 64, 96, generator=torch.Generator().manual_seed(0))


def cells(images, pool=functional.avg_pool2d):
    """A detector that boxes each cell, more widely where it is red, and is as confident as it is bright."""
    levels = []
    for stride in STRIDES:
        colours = pool(images, stride).flatten(2).transpose(1, 2)
        y, x = torch.meshgrid(*(torch.arange(stride / 2, side, stride) for side in (64, 96)), indexing="ij")
        centres, reach = torch.stack([x, y], dim=2).flatten(0, 1), stride * colours[..., :1]
        levels.append(torch.cat([centres - reach, centres + reach, colours], dim=2))
    return torch.cat(levels, dim=1)


def test_a_detector_that_no_mirror_sways_keeps_its_answers():
    torch.testing.assert_close(average_flips(cells, IMAGES, STRIDES), cells(IMAGES))


def test_a_detector_that_looks_at_one_corner_of_each_cell_comes_to_see_all_four():
    def by_top_left(images):
        return cells(images, lambda images, stride: images[..., ::stride, ::stride])

    first_cell = average_flips(by_top_left, IMAGES, STRIDES)[:, 0, 4:]
    torch.testing.assert_close(first_cell, IMAGES[..., :8:7, :8:7].mean((2, 3)))


@pytest.mark.parametrize(
    ("settings", "expected"),
    [({}, False), ({"preset": "thorough"}, True), ({"preset": "thorough", "flips": False}, False)],
)
def test_only_a_thorough_model_that_trains_on_mirrors_averages_them(settings, expected):
    assert CandidateSettings(**settings).uses_flip_averaging is expected
