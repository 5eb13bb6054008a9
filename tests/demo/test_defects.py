import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flawgate.demo.defects import DEFECTS, add_defect
from flawgate.demo.noise import PortableRng
from flawgate.demo.part import draw_part, sample_part


@pytest.mark.parametrize("label", DEFECTS)
@settings(max_examples=40, derandomize=True, deadline=None)
@given(seed=st.integers(0, 2**32))
def test_box_is_tight_around_clearly_changed_pixels(label, seed):
    rng = PortableRng(seed)
    part = sample_part(rng)
    good = draw_part(part, rng)
    scene = good.copy()

    box = add_defect(scene, part, label, [], rng)

    change = np.abs(scene - good)
    rows, columns = np.nonzero(change)
    assert (columns.min(), rows.min(), columns.max() + 1, rows.max() + 1) == box.xyxy
    rows, columns = np.nonzero(change > 0.05)
    assert (np.ptp(columns) + 1) * (np.ptp(rows) + 1) > 0.75 * box.width * box.height
    assert np.count_nonzero(change > 0.15) >= 20
