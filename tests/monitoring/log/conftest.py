import pytest

from flawgate.monitoring.log.store import InspectionLog


@pytest.fixture
def log(database_url):
    with InspectionLog(database_url) as log:
        yield log
