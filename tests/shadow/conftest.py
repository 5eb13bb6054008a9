import pytest

from flawgate.registry.registry import Registry
from flawgate.storage.local_store import LocalStore
from tests.cluster.conftest import webhook  # noqa: F401
from tests.labelling.line import Line
from tests.shadow.trials import register_models


@pytest.fixture
def data(tmp_path):
    return Line.unpack(tmp_path / "line").data


@pytest.fixture
def empty_registry(tmp_path):
    return Registry(LocalStore(tmp_path / "registry"))


@pytest.fixture
def registry(empty_registry, tmp_path):
    register_models(empty_registry, tmp_path)
    return empty_registry
