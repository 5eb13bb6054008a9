import json
import resource
from contextlib import ExitStack

import pytest

from flawgate.errors import FlawgateError
from flawgate.sharing.connecting import connect_bucket
from flawgate.workspace.initialization import init_workspace
from flawgate.workspace.layout import WorkspaceLayout
from flawgate.workspace.remote import Remote
from tests.registry.publishing import publish_model
from tests.support import run


@pytest.fixture
def workspace(tmp_path):
    workspace = init_workspace(tmp_path / "local")
    publish_model(workspace.registry, tmp_path, "first")
    return workspace


def test_connect_sets_the_remote_and_copies_the_registry(workspace, bucket):
    params = workspace.root / "params.yaml"
    before, url = params.read_text(), f"s3://{bucket.name}-new/line-1"
    result = run("flawgate", "connect", url, "--endpoint", bucket.endpoint, "--json", cwd=workspace.root)
    assert json.loads(result.stdout)["made_bucket"]

    registry = WorkspaceLayout(workspace.root).registry
    assert (registry.url, registry.get_champion()) == (f"{url}/registry", "1")
    assert registry.read_file("1", "model.onnx") == b"graph of first"
    assert Remote.load_default(workspace.root) == Remote(url=f"{url}/dvc", endpoint=bucket.endpoint)
    assert registry.store.list_names(".git") == []
    store = f"url: {url}/registry\n  endpoint: {bucket.endpoint}"
    assert params.read_text() == before.replace("url: registry", store)
    assert connect_bucket(WorkspaceLayout(workspace.root), url, bucket.endpoint).files_copied == 0


def test_a_failed_write_preserves_the_configuration(workspace, bucket):
    command = f"flawgate connect s3://{bucket.name} --endpoint {bucket.endpoint}"
    assert "full disk" in run("sh", "-c", f"ulimit -f 0; {command}", cwd=workspace.root, status=1).stderr

    config = workspace.root / ".dvc/config"
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with ExitStack() as stack:
        stack.callback(resource.setrlimit, resource.RLIMIT_FSIZE, limits)
        resource.setrlimit(resource.RLIMIT_FSIZE, (config.stat().st_size + 5, limits[1]))
        with pytest.raises(OSError, match="too large"):
            Remote(url="s3://plant/dvc", endpoint=None).save_as_default(workspace.root)
    assert run("git", "status", "--short", cwd=workspace.root).stdout == ""
    run("sh", "-c", command, cwd=workspace.root)
    assert "analytics = False" in config.read_text()
    assert WorkspaceLayout(workspace.root).registry.get_champion() == "1"


def test_connect_rejects_a_merge_or_a_loss_of_models(workspace, bucket, tmp_path):
    url = f"s3://{bucket.name}/line-1"
    connect_bucket(workspace, url, bucket.endpoint)
    other = init_workspace(tmp_path / "other")
    publish_model(other.registry, tmp_path, "another")
    with pytest.raises(FlawgateError, match="holds other models"):
        connect_bucket(other, url, bucket.endpoint)
    with pytest.raises(FlawgateError, match="Copy its files"):
        connect_bucket(WorkspaceLayout(workspace.root), f"{url}-moved", bucket.endpoint)
    assert WorkspaceLayout(other.root).settings.store.url == "registry"
    assert WorkspaceLayout(workspace.root).registry.get_version("1").lineage.candidate == "first"


def test_connect_rejects_a_workspace_whose_registry_is_missing(workspace, bucket, tmp_path):
    (workspace.root / "registry").rename(tmp_path / "moved")
    with pytest.raises(FlawgateError, match="had a champion"):
        connect_bucket(workspace, f"s3://{bucket.name}/line-1", bucket.endpoint)


def test_an_emptied_bucket_is_detected_after_connect(workspace, bucket):
    connect_bucket(workspace, f"s3://{bucket.name}/line-1", bucket.endpoint)
    registry = WorkspaceLayout(workspace.root).registry
    registry.store.delete("pointer/000001.json")
    with pytest.raises(FlawgateError, match="had a champion"):
        registry.verify_identity()


@pytest.mark.parametrize(
    ("url", "endpoint", "message"),
    [
        pytest.param("plant", None, "s3://BUCKET", id="no scheme"),
        pytest.param("s3://Plant", None, "lowercase", id="bad bucket"),
        pytest.param("s3://plant", "minio:9000", "The endpoint is not valid", id="bad endpoint"),
        pytest.param("s3://plant", None, "rejected the credentials", id="invalid credentials"),
    ],
)
def test_a_failed_connection_changes_nothing(workspace, bucket, monkeypatch, url, endpoint, message):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "not-the-key")
    with pytest.raises(FlawgateError, match=message):
        connect_bucket(workspace, url, endpoint or bucket.endpoint)
    assert run("git", "status", "--short", cwd=workspace.root).stdout == ""
