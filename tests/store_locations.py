import pytest

from flawgate.settings.store import StoreSettings
from tests.registry.publishing import StoreLocation


@pytest.fixture
def local_location(tmp_path):
    return StoreLocation(StoreSettings(), tmp_path)


@pytest.fixture
def s3_location(bucket, tmp_path):
    return StoreLocation(
        StoreSettings(url=f"s3://{bucket.name}/line 1/registry/", endpoint=bucket.endpoint), tmp_path
    )


@pytest.fixture(params=["local_location", "s3_location"])
def store_location(request):
    return request.getfixturevalue(request.param)
