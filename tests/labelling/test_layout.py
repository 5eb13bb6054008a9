import pytest
from hypothesis import given
from hypothesis import strategies as st

from flawgate.boxes import Box
from flawgate.dataset.fitting import fit_labels
from flawgate.dataset.formats.label_studio import read_task
from flawgate.imaging.decode import Orientation
from flawgate.labelling.layout import regions, with_classes

sides = st.integers(8, 20_000)
spans = st.tuples(st.floats(0, 0.49), st.floats(0.51, 1))


@given(sides, sides, spans, spans)
def test_a_box_comes_back_from_percent_where_it_was(width, height, across, down):
    box = Box("pit", across[0] * width, down[0] * height, across[1] * width, down[1] * height)
    task = {"data": {"image": "a.png"}, "annotations": [{"result": regions([box], width, height)}]}
    [back], repairs = fit_labels(read_task("task", task), width, height, Orientation())
    assert (back.xyxy, repairs) == (pytest.approx(box.xyxy, abs=1e-4), [])


def test_a_config_that_has_every_class_is_not_rewritten():
    config = with_classes(None, ["pit", "$dent"], "title")
    assert with_classes(config, ["$dent"], "title") is None
