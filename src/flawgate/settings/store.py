"""The location of the registry."""

import re
from typing import Annotated

from pydantic import AfterValidator, field_validator

from flawgate.settings.section import Section

_ENDPOINT = re.compile(r"https?://([\w.-]+|\[[0-9a-fA-F:]+\])(:(?P<port>\d{1,5}))?/?")
_BUCKET = r"(?=[^/]{3,63}(/|$))(?!(\d+\.){3}\d+(/|$))[a-z0-9]+((\.|-+)[a-z0-9]+)*"
_S3_URL = re.compile(rf"s3://{_BUCKET}(/(?!\.\.?(/|$))[^/]+)*/?")


def is_endpoint(url: str) -> bool:
    match = _ENDPOINT.fullmatch(url)
    return match is not None and int(match["port"] or 0) < 2**16


def _validate_endpoint(url: str) -> str:
    if not is_endpoint(url):
        raise ValueError("expected a URL with only a host and a port, such as http://127.0.0.1:9000")
    return url


Endpoint = Annotated[str, AfterValidator(_validate_endpoint)]


class StoreSettings(Section):
    url: str = "registry"
    """A directory, relative to the workspace, or s3://bucket/prefix."""
    endpoint: Endpoint | None = None
    """The S3 server's URL. The default is AWS_ENDPOINT_URL, and then AWS S3."""

    @field_validator("url")
    @classmethod
    def _validate_url(cls, url: str) -> str:
        # A mistyped scheme must not be interpreted as a local directory.
        if not url.strip() or (re.match(r"\w{2,}:", url) and not _S3_URL.fullmatch(url)):
            raise ValueError("expected a directory, or s3://bucket/prefix with a lowercase bucket name")
        return url
