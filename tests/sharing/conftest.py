import pytest

from tests.sharing.shared import add_images, create_connected_workspace


@pytest.fixture
def unpushed(bucket, tmp_path):
    """A connected workspace with three images that it has not pushed yet."""
    workspace = create_connected_workspace(tmp_path, bucket.name, bucket.endpoint)
    add_images(workspace, count=3, seed=1)
    return workspace
