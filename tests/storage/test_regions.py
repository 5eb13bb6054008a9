"""Buckets outside us-east-1. AWS S3 is simulated in memory, below both clients, so nothing connects to it."""

import io
import re
import socket
from urllib.parse import urlsplit

import pytest
import urllib3

from flawgate.errors import SettingsError
from flawgate.settings.store import StoreSettings
from flawgate.sharing.connecting import connect_bucket
from flawgate.storage.s3 import S3Client
from flawgate.storage.store import open_store
from flawgate.workspace.initialization import init_workspace
from tests.minio_server import MinioServer

BUCKET_REGION = "eu-central-1"
AWS_HOST = re.compile(r"(plant\.)?s3(?:\.(?P<region>[a-z0-9-]+))?\.amazonaws\.com")


def make_response(status, body=""):
    headers = {"Content-Type": "application/xml", "x-amz-bucket-region": BUCKET_REGION}
    return urllib3.HTTPResponse(io.BytesIO(body.encode()), headers, status, preload_content=False)


def make_error_response(status, code):
    return make_response(status, f"<Error><Code>{code}</Code><Message>{code}</Message></Error>")


@pytest.fixture
def aws_objects(monkeypatch):
    """The objects of the bucket `plant`, which accepts only requests to and signed for its own region."""
    objects = {}

    def handle_request(pool, method, url, body=None, headers=None, **_):
        signature = headers.get("Authorization", "")
        signature = signature.decode() if isinstance(signature, bytes) else signature
        key = urlsplit(url).path.removeprefix("/plant").lstrip("/")
        if urlsplit(url).query.startswith("location"):
            return make_error_response(403, "AccessDenied")  # GetBucketLocation needs its own permission.
        if AWS_HOST.fullmatch(pool.host)["region"] != BUCKET_REGION:
            return make_error_response(301, "PermanentRedirect")
        if signature and f"/{BUCKET_REGION}/s3/" not in signature:
            return make_error_response(400, "AuthorizationHeaderMalformed")
        if method != "PUT":
            return make_response(200, objects.get(key, ""))
        if "If-None-Match" in headers and key in objects:
            return make_error_response(412, "PreconditionFailed")
        objects[key] = (body.read() if hasattr(body, "read") else body or b"").decode()
        return make_response(200)

    monkeypatch.setattr(urllib3.HTTPConnectionPool, "urlopen", handle_request)
    monkeypatch.setattr(socket, "getaddrinfo", lambda host, *_: pytest.fail(f"Tried to resolve {host}."))
    for name in ("AWS_ENDPOINT_URL", "AWS_REGION", "AWS_DEFAULT_REGION"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "access")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "secret")
    return objects


@pytest.mark.parametrize("endpoint", [None, "https://s3.amazonaws.com", "https://s3.us-west-2.amazonaws.com"])
@pytest.mark.parametrize("region", ["", BUCKET_REGION, "us-east-1"], ids=["unset", "correct", "wrong"])
def test_aws_requests_go_to_the_region_of_the_bucket(aws_objects, endpoint, region, tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_REGION", region)
    store = open_store(StoreSettings(url="s3://plant/registry", endpoint=endpoint), tmp_path)
    assert [store.create("a", content) for content in (b"first", b"second")] == [b"first", b"first"]
    store.write("b", b"third")
    assert aws_objects == {"registry/.probe": "", "registry/a": "first", "registry/b": "third"}


def test_an_anonymous_client_finds_the_region_of_a_public_bucket(aws_objects, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    aws_objects["labels.json"] = "{}"
    assert S3Client(None).get_object(bucket_name="plant", object_name="labels.json").read() == b"{}"


def test_a_malformed_region_is_a_settings_error(monkeypatch):
    monkeypatch.setenv("AWS_REGION", "eu central")
    with pytest.raises(SettingsError, match=r"AWS_REGION.*'eu central'"):
        S3Client("http://127.0.0.1:9000")


@pytest.mark.end_to_end
def test_a_minio_server_with_a_region_overrides_the_configured_one(tmp_path, monkeypatch):
    monkeypatch.setenv("MINIO_SITE_REGION", BUCKET_REGION)
    with MinioServer(tmp_path).run_server() as server:
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", server.user)
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", server.password)
        monkeypatch.setenv("AWS_REGION", BUCKET_REGION)
        settings = StoreSettings(url="s3://plant", endpoint=f"http://{server.address}")
        S3Client(settings.endpoint).make_bucket(bucket_name="plant")
        for region in ("", "us-west-2"):
            monkeypatch.setenv("AWS_REGION", region)
            store = open_store(settings, tmp_path)
            store.create(f"key-{region}", b"content")
            assert store.read(f"key-{region}") == b"content"


@pytest.mark.end_to_end
def test_connect_gives_dvc_the_regional_host(aws_objects, tmp_path):
    workspace = init_workspace(tmp_path / "line")
    connect_bucket(workspace, "s3://plant/line", "https://s3.amazonaws.com")
    assert f"https://s3.{BUCKET_REGION}.amazonaws.com" in (workspace.root / ".dvc/config").read_text()
