import random
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from flawgate.errors import SettingsError, StorageError
from flawgate.settings.store import StoreSettings
from flawgate.storage.s3 import S3Client, translate_s3_errors
from flawgate.storage.store import open_store
from tests.support import free_port

OPERATIONS = {
    "read": lambda store: store.read("a/b"),
    "write": lambda store: store.write("a/b", b"x"),
    "create": lambda store: store.create("a/b", b"x"),
    "names": lambda store: store.list_names("a"),
    "delete": lambda store: store.delete("a/b"),
}
for_each_operation = pytest.mark.parametrize("operation", OPERATIONS.values(), ids=OPERATIONS)


def test_write_replaces_and_create_does_not(store_location):
    store = store_location.open_store()
    assert store.read("a/b") is None
    assert store.create("a/b", b"first") == b"first"
    assert store.create("a/b", b"second") == b"first"
    store.write("a/b", b"")
    assert store.read("a/b") == b""
    assert store.create("a/b", b"third") == b""


def test_a_file_of_several_upload_parts_round_trips(s3_location):
    content = random.Random(0).randbytes(11 * 2**20)
    s3_location.open_store().write("large", content)
    assert s3_location.open_store().read("large") == content


def test_names_are_those_directly_under_the_prefix(store_location):
    store = store_location.open_store()
    for key in ["a/one", "a/Riß + 100%.png", "a/deeper/two", "ab/three"]:
        store.write(key, b"x")
    assert sorted(store.list_names("a")) == ["Riß + 100%.png", "one"]
    assert store.list_names("absent") == []


def test_files_have_sizes_and_times_until_they_are_deleted(store_location):
    store = store_location.open_store()
    store.write("a/one", b"12345")
    [file] = store.list_files("a")
    assert file == ("one", 5, pytest.approx(time.time(), abs=600))
    store.delete("a/one")
    store.delete("a/one")
    assert (store.list_files("a"), store.read("a/one")) == ([], None)


def test_the_endpoint_may_come_from_the_environment_and_a_profile_is_ignored(bucket, tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", bucket.endpoint)
    monkeypatch.setenv("AWS_PROFILE", "absent")
    open_store(StoreSettings(url=f"s3://{bucket.name}"), tmp_path).create("a/b", b"x")
    assert bucket.client.stat_object(bucket_name=bucket.name, object_name="a/b").size == 1


@for_each_operation
def test_an_unreachable_server_is_reported_with_its_address(operation, tmp_path):
    address = f"127.0.0.1:{free_port()}"
    store = open_store(StoreSettings(url="s3://models", endpoint=f"http://{address}"), tmp_path)
    with pytest.raises(
        StorageError, match=rf"s3://models: the S3 server at {address} is unreachable.*refused"
    ):
        operation(store)


@for_each_operation
@pytest.mark.parametrize("variable", ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"])
def test_invalid_credentials_are_reported_without_their_value(operation, variable, s3_location, monkeypatch):
    monkeypatch.setenv(variable, "incorrect-value")
    with pytest.raises(StorageError, match=r"rejected the credentials.*AWS_ACCESS_KEY_ID") as caught:
        operation(s3_location.open_store())
    assert "incorrect-value" not in str(caught.value)


@for_each_operation
def test_missing_credentials_are_reported(operation, s3_location, monkeypatch):
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    with pytest.raises(StorageError, match="no credentials are set"):
        operation(s3_location.open_store())


@for_each_operation
def test_a_missing_bucket_is_an_error_and_not_an_empty_store(operation, bucket, tmp_path):
    store = open_store(StoreSettings(url="s3://absent/registry", endpoint=bucket.endpoint), tmp_path)
    with pytest.raises(StorageError, match="the bucket absent does not exist"):
        operation(store)


@pytest.mark.parametrize("endpoint", ["127.0.0.1:9000", "http://me:secret@127.0.0.1", "http://127.0.0.1/b"])
def test_a_malformed_endpoint_is_rejected_without_its_value(endpoint):
    with pytest.raises(SettingsError, match="only a host and a port") as caught:
        S3Client(endpoint)
    assert "secret" not in str(caught.value)


class AlwaysOkHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        page = b"<!doctype html>" if self.command == "GET" else b""
        self.send_response(200)
        self.send_header("Content-Length", str(len(page)))
        self.end_headers()
        self.wfile.write(page)

    do_HEAD = do_PUT = do_GET


@pytest.fixture
def always_ok_endpoint(monkeypatch):
    monkeypatch.setenv("AWS_REGION", "us-east-1")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "any")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "any")
    with HTTPServer(("127.0.0.1", 0), AlwaysOkHandler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_server_that_ignores_conditions_is_rejected(always_ok_endpoint, tmp_path):
    store = open_store(StoreSettings(url="s3://models", endpoint=always_ok_endpoint), tmp_path)
    with pytest.raises(StorageError, match="ignores If-None-Match"):
        store.create("a/b", b"x")


def test_an_html_response_is_reported_as_invalid(always_ok_endpoint):
    with pytest.raises(StorageError, match="invalid S3 response"), translate_s3_errors("s3://models"):
        list(S3Client(always_ok_endpoint).list_objects(bucket_name="models"))
