"""S3 client configuration from the environment, and translation of client errors."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import urlsplit
from xml.etree.ElementTree import ParseError

import certifi
import urllib3
from minio import Minio
from minio.error import MinioException, S3Error

from flawgate.errors import SettingsError, StorageError, find_root_cause
from flawgate.settings.store import is_endpoint

CONNECT_TIMEOUT_S = 3
READ_TIMEOUT_S = 20
MAX_RETRIES = 2

_AWS_ENDPOINT = re.compile(r"https://s3(\.[a-z0-9-]+)?\.amazonaws\.com")
_CREDENTIAL_VARIABLES = "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
_CREDENTIAL_ERROR_CODES = {
    "InvalidAccessKeyId",
    "SignatureDoesNotMatch",
    "InvalidToken",
    "InvalidTokenId",
    "ExpiredToken",
}


class S3Client(Minio):
    """A client for `endpoint`, else AWS_ENDPOINT_URL, else AWS S3. Without credentials it is anonymous.

    Requests go to the region that the server reports for the bucket, whatever AWS_REGION says.
    """

    def __init__(self, endpoint: str | None) -> None:
        self._endpoint = _resolve_endpoint(endpoint)
        self._configured_region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION") or None
        if self._configured_region and not re.fullmatch(
            r"[a-zA-Z0-9]+([_-][a-zA-Z0-9]+)*", self._configured_region
        ):
            raise SettingsError(
                f"AWS_REGION or AWS_DEFAULT_REGION must be a region name, got {self._configured_region!r}."
            )
        self._bucket_regions: dict[str, str] = {}
        access_key, secret_key, session_token = get_credentials()
        super().__init__(
            endpoint=urlsplit(self._endpoint).netloc,
            secure=self._endpoint.startswith("https:"),
            access_key=access_key,
            secret_key=secret_key,
            session_token=session_token,
            region=self._configured_region,
            http_client=urllib3.PoolManager(
                maxsize=16,
                timeout=urllib3.Timeout(connect=CONNECT_TIMEOUT_S, read=READ_TIMEOUT_S),
                retries=urllib3.Retry(MAX_RETRIES, backoff_factor=0.1, status_forcelist=[500, 502, 503, 504]),
                ca_certs=get_ca_bundle(),
            ),
        )

    def get_endpoint(self, region: str | None) -> str:
        """Return the server's URL for `region`. AWS has one host for each region."""
        is_regional = region and _AWS_ENDPOINT.fullmatch(self._endpoint)
        return f"https://s3.{region}.amazonaws.com" if is_regional else self._endpoint

    def find_bucket_region(self, bucket: str) -> str:
        """Read the region from a header that servers send even with a redirect or an access denial."""
        if bucket not in self._bucket_regions:
            url = f"{self.get_endpoint(self._configured_region)}/{bucket}"
            headers = self._http.request("HEAD", url, redirect=False).headers
            self._bucket_regions[bucket] = headers.get("x-amz-bucket-region") or super()._get_region(bucket)
        return self._bucket_regions[bucket]

    def _get_region(self, bucket_name: str | None = None) -> str:
        """The SDK calls this before each request. Its own version never corrects a configured region."""
        return self.find_bucket_region(bucket_name) if bucket_name else super()._get_region()


def _resolve_endpoint(endpoint: str | None) -> str:
    url = (endpoint or os.environ.get("AWS_ENDPOINT_URL") or "https://s3.amazonaws.com").rstrip("/")
    if not is_endpoint(url):
        # The value is omitted, since it may contain a password.
        raise SettingsError(
            "The S3 endpoint must be a URL with only a host and a port, such as http://127.0.0.1:9000. "
            "Check store.endpoint and AWS_ENDPOINT_URL."
        )
    return url


def get_credentials() -> tuple[str | None, str | None, str | None]:
    """Return the access key, secret key and session token, from the environment only."""
    access_key, secret_key = os.environ.get("AWS_ACCESS_KEY_ID"), os.environ.get("AWS_SECRET_ACCESS_KEY")
    if not (access_key and secret_key):
        return None, None, None
    return access_key, secret_key, os.environ.get("AWS_SESSION_TOKEN") or None


def get_ca_bundle() -> str:
    return os.environ.get("AWS_CA_BUNDLE") or os.environ.get("SSL_CERT_FILE") or certifi.where()


@contextmanager
def translate_s3_errors(url: str) -> Iterator[None]:
    """Translate the client's exceptions into a StorageError that names `url` and the cause."""
    try:
        yield
    except S3Error as error:
        raise make_response_error(url, error.code, error.message) from error
    except (MinioException, ParseError) as error:
        raise StorageError(
            f"The server for {url} sent an invalid S3 response. Check that the endpoint is its API port."
        ) from error
    except urllib3.exceptions.HTTPError as error:
        pool = getattr(error, "pool", None)
        raise make_connection_error(url, f"{pool.host}:{pool.port}" if pool else None, error) from error


def make_response_error(url: str, code: str | None, message: str | None) -> StorageError:
    if code == "NoSuchBucket":
        cause = f"the bucket {urlsplit(url).netloc} does not exist. Create it, or correct the name."
    elif code in _CREDENTIAL_ERROR_CODES:
        cause = f"the server rejected the credentials ({code}). Check {_CREDENTIAL_VARIABLES}."
    elif code == "AccessDenied" and get_credentials()[0] is None:
        cause = f"no credentials are set. Set {_CREDENTIAL_VARIABLES}."
    elif code == "AccessDenied":
        cause = f"access is denied. Check {_CREDENTIAL_VARIABLES}, and the policy of their user."
    else:
        cause = f"the server returned {code}: {message}"
    return StorageError(f"Cannot use {url}: {cause}")


def make_connection_error(url: str, address: str | None, error: BaseException) -> StorageError:
    server = f"the S3 server at {address}" if address else "the S3 server"
    return StorageError(
        f"Cannot use {url}: {server} is unreachable ({find_root_cause(error)}). "
        "Check that it is running and that the endpoint is correct."
    )
