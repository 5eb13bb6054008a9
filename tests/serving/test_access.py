import pytest
from pydantic import SecretStr

from flawgate.serving.access import AccessControl
from flawgate.serving.http_error import HttpError


def get_status(method, headers, address="127.0.0.1", api_key=None):
    encoded_headers = {name.encode(): value.encode() for name, value in headers.items()}
    try:
        AccessControl(api_key).check_request({"method": method, "server": (address, 3000)}, encoded_headers)
    except HttpError as error:
        return error.status
    return 200


@pytest.mark.parametrize(("address", "status"), [("192.0.2.7", 403), ("::ffff:192.0.2.7", 403), ("::1", 200)])
def test_without_an_api_key_only_loopback_is_served(address, status):
    assert get_status("GET", {}, address) == status


@pytest.mark.parametrize(
    ("method", "headers", "status"),
    [
        ("GET", {"host": "localhost:3000", "sec-fetch-site": "same-origin"}, 200),
        ("GET", {"host": "[::1]:3000", "sec-fetch-site": "none"}, 200),
        ("POST", {"host": "127.0.0.1:3000", "origin": "http://127.0.0.1:3000"}, 200),
        ("POST", {"host": "line-1.example"}, 200),
        ("GET", {"host": "rebound.example:3000"}, 403),
        ("GET", {"host": "127.0.0.1.example:3000"}, 403),
        ("GET", {"host": "[::1"}, 403),
        ("GET", {"host": "localhost:3000", "sec-fetch-site": "same-site"}, 403),
        ("POST", {"host": "rebound.example:3000", "origin": "http://rebound.example:3000"}, 403),
        ("POST", {"host": "localhost:3000", "origin": "http://localhost:8080"}, 403),
        ("POST", {"host": "localhost:3000", "origin": "null"}, 403),
    ],
)
def test_without_an_api_key_pages_of_other_sites_are_refused(method, headers, status):
    assert get_status(method, headers) == status


def test_with_an_api_key_any_host_name_is_served():
    headers = {"host": "line-1.example", "x-api-key": "key"}
    assert get_status("GET", headers, "192.0.2.7", SecretStr("key")) == 200
    assert get_status("GET", headers, "192.0.2.7", SecretStr("another")) == 401
