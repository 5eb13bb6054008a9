"""Access control: the API key, or else loopback clients that are not pages of another site."""

import hmac
import ipaddress
import os
from functools import lru_cache
from urllib.parse import urlsplit

from pydantic import SecretStr
from starlette.types import Scope

from flawgate.serving.http_error import HttpError

type Headers = dict[bytes, bytes]


class AccessControl:
    def __init__(self, api_key: SecretStr | None) -> None:
        self._api_key = os.fsencode(api_key.get_secret_value()) if api_key else None

    def check_request(self, scope: Scope, headers: Headers) -> None:
        """Raise HttpError unless the client may use the routes that need the key."""
        if self._api_key:
            scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
            client_key = token.strip() if scheme.lower() == b"bearer" else headers.get(b"x-api-key", b"")
            if not hmac.compare_digest(client_key, self._api_key):
                message = "The API key is missing or wrong. Send it as `Authorization: Bearer KEY`."
                raise HttpError(401, message, {"WWW-Authenticate": "Bearer"})
        # Also checked here, because `bentoml serve --host` bypasses `flawgate serve`.
        elif not _is_loopback(scope["server"][0]):
            raise _create_keyless_error("accepts loopback requests only")
        # A browser sends Origin with every POST, so one without it is from a program.
        elif scope["method"] != "POST" or b"origin" in headers:
            _check_same_origin(headers)


def _check_same_origin(headers: Headers) -> None:
    host = headers.get(b"host", b"localhost")
    # Through DNS rebinding, another site's name can resolve to loopback.
    if not _is_loopback_authority(host):
        raise _create_keyless_error("answers only to the host name localhost or a loopback address")
    is_same_origin = headers.get(b"origin", b"//" + host).partition(b"//")[2] == host
    if not is_same_origin or headers.get(b"sec-fetch-site", b"none") not in (b"none", b"same-origin"):
        raise _create_keyless_error("refuses requests from the pages of other sites")


def _create_keyless_error(restriction: str) -> HttpError:
    return HttpError(403, f"FLAWGATE_API_KEY is not set, so the service {restriction}.")


def _is_loopback_authority(authority: bytes) -> bool:
    try:
        name = urlsplit("//" + authority.decode()).hostname or ""
        return name == "localhost" or _is_loopback(name)
    except ValueError:
        return False


@lru_cache(maxsize=16)
def _is_loopback(address: str) -> bool:
    return ipaddress.ip_address(address.removeprefix("::ffff:")).is_loopback
