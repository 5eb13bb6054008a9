import pytest

from tests.labelling.line import Line


@pytest.fixture
def line(tmp_path):
    return Line.unpack(tmp_path / "line")
