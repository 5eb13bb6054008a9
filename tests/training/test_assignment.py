"""Dynamic ATSS. test_loss.py covers the task-aligned assigner."""

import torch
from hypothesis import given
from hypothesis import strategies as st

from flawgate.training.assignment import DynamicAtssAssigner, Grid, Targets, build_grid
from tests.training.data import CPU

ROW = Grid(
    torch.tensor([[5.0 + 10 * column, 5.0] for column in range(9)]), torch.full((9, 1), 10.0), [10], [9]
)
DISTANT_BOX = [500.0, 500, 501, 501]


def assign_on_row(true_boxes, predicted=None):
    """Assign nine points 10 px apart, with anchors of 10 px. Returns {point: (box index, quality)}."""
    predicted_xyxy = torch.tensor([[(predicted or {}).get(point, DISTANT_BOX) for point in range(9)]]).float()
    targets = Targets.from_rows(torch.tensor([[0.0, 0, *box] for box in true_boxes]))
    (box_indices,), (quality,) = DynamicAtssAssigner(ROW, 1).assign(
        torch.zeros(1, 2, 9), predicted_xyxy, targets
    )
    assert not quality[box_indices < 0].any()
    return {
        point: (box_index, round(quality[point].item(), 3))
        for point, box_index in enumerate(box_indices.tolist())
        if box_index >= 0
    }


def test_worked_example():
    # Anchors 0 to 2 overlap by 1/3: mean 0.111, deviation 0.167.
    # Predictions 0 to 2 overlap by 1, 0.6 and 0.5: mean 0.233, deviation 0.374.
    # The threshold is 0.885, and the sums are 1.333, 0.933 and 0.833.
    predicted = {0: [0, 0, 30, 10], 1: [0, 0, 18, 10], 2: [15, 0, 30, 10]}
    assert assign_on_row([[0, 0, 30, 10]], predicted) == {0: (0, 1.0), 1: (0, 0.6)}


def test_the_two_deviations_are_computed_separately():
    # The threshold is 1.022. The deviation of the sums would give 0.946, and admit point 1's 0.967.
    predicted = {0: [0, 0, 30, 10], 1: [0, 0, 19, 10], 8: [0, 0, 30, 10]}
    assert assign_on_row([[0, 0, 30, 10]], predicted) == {0: (0, 1.0)}


def test_a_threshold_above_every_candidate_is_capped_at_the_best_inside():
    perfect_outside = dict.fromkeys(range(3, 9), (0, 0, 30, 10))
    assert assign_on_row([[0, 0, 30, 10]], {1: [0, 0, 6, 10], **perfect_outside}) == {1: (0, 0.2)}


def test_a_box_between_the_points_takes_the_nearest():
    assert assign_on_row([[26, 0, 28, 10]], {2: [20, 0, 30, 10]}) == {2: (0, 0.2)}


def test_a_contested_point_goes_to_the_box_that_it_overlaps_most():
    assert assign_on_row([[0, 0, 30, 10], [10, 0, 20, 10]], {1: [10, 0, 20, 10]}) == {1: (1, 1.0)}


def test_padding_has_no_positive():
    assert assign_on_row([[0, 0, 0, 0]]) == {}


@given(st.floats(0, 60), st.floats(0, 60), st.floats(0.5, 64), st.floats(0.5, 64))
def test_any_box_gets_a_positive_in_its_own_image_only(x, y, width, height):
    grid = build_grid(64, 64, [8, 16, 32], CPU)
    predicted = torch.cat([grid.points_xy - 16, grid.points_xy + 16], dim=1).expand(2, -1, -1)
    rows = torch.tensor([[1.0, 0, x, y, min(x + width, 64), min(y + height, 64)], [0] * 6])
    _, quality = DynamicAtssAssigner(grid, 8).assign(
        torch.zeros(2, 1, 84), predicted, Targets.from_rows(rows)
    )
    assert not quality[0].any()
    assert quality[1].max() > 0
