import pytest
from pydantic import ValidationError

from flawgate.settings.store import StoreSettings


@pytest.mark.parametrize("url", ["registry", "../shared models", "D:\\models", "s3://abc", "s3://a.b-c/x/y/"])
def test_directories_and_buckets_are_accepted(url):
    assert StoreSettings(url=url).url == url


@pytest.mark.parametrize(
    "url",
    [
        "",
        "s3://",
        "s3:/models",
        "S3://models",
        "s3://Models",
        "gs://models",
        "s3://a..b",
        "s3://127.0.0.1/models",
        "s3://abc//x",
        "s3://abc/../x",
    ],
)
def test_a_mistyped_url_does_not_become_a_directory(url):
    with pytest.raises(ValidationError, match="expected a directory, or s3://bucket/prefix"):
        StoreSettings(url=url)


@pytest.mark.parametrize(
    "endpoint", ["minio:9000", "http://minio:9000/bucket", "http://minio:port", "http://minio:90000"]
)
def test_an_endpoint_is_a_url_of_a_server(endpoint):
    with pytest.raises(ValidationError, match="only a host and a port"):
        StoreSettings(endpoint=endpoint)
