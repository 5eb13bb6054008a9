import pytest

from tests.dataset.exports import Importer


@pytest.fixture
def importer(tmp_path):
    return Importer(tmp_path)
