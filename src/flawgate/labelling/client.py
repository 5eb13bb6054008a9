"""Label Studio's SDK, with errors that name their cause and never the token."""

import os
import re
from collections.abc import Callable, Iterator
from itertools import count
from typing import Any, Self
from urllib.parse import urlsplit

import httpx
from label_studio_sdk import LabelStudio
from label_studio_sdk.core.api_error import ApiError

from flawgate.errors import FlawgateError, find_root_cause
from flawgate.wording import printable

URL_VARIABLE, KEY_VARIABLE = "LABEL_STUDIO_URL", "LABEL_STUDIO_API_KEY"
PAGE_SIZE = 100

_ADDRESS = re.compile(r"https?://([\w.-]+|\[[0-9a-fA-F:]+\])(:\d{1,5})?(/[\w.~-]+)*", re.ASCII)
_TOKEN = re.compile(r"[\w.=-]+", re.ASCII)
_TIMEOUT_S = 120


class Client(httpx.HTTPTransport):
    """Carries the requests of `sdk`, and so sees every failure, that of renewing a token too."""

    def __init__(self, url: str, token: str) -> None:
        super().__init__(retries=2)  # only of connecting: a repeated import would make twins
        self.url, self._token = url, token
        self._http = httpx.Client(transport=self, timeout=_TIMEOUT_S)
        try:
            self.sdk = LabelStudio(
                base_url=url, api_key=token, httpx_client=self._http, timeout=_TIMEOUT_S, max_retries=0
            )
        except ApiError as error:
            raise self._refused(error.body["detail"]) from error

    @classmethod
    def from_environment(cls) -> Self:
        """Neither value is ever repeated in a message, since either may hold a secret."""
        url, token = (os.environ.get(name, "").strip() for name in (URL_VARIABLE, KEY_VARIABLE))
        if not _ADDRESS.fullmatch(url.rstrip("/")):
            raise FlawgateError(
                f"Set {URL_VARIABLE} to Label Studio's address, such as http://127.0.0.1:8080."
            )
        if not _TOKEN.fullmatch(token):
            raise FlawgateError(f"Set {KEY_VARIABLE} to a token from Label Studio's Account & Settings page.")
        return cls(url.rstrip("/"), token)

    def pages(self, listing: Callable[..., Any], total_key: str, **query: Any) -> Iterator[dict[str, Any]]:
        """Checked against the server's count, since the SDK's own paging takes any 404 for the end."""
        seen, first_total = 0, None
        for number in count(1):
            page = listing(**query, page=number, page_size=PAGE_SIZE)
            total = getattr(page.response, total_key, None)
            if total is None or page.items is None:
                raise self._not_label_studio()
            first_total = first_total or total
            # A deletion moves later items to a page that has been read.
            if total < first_total or (total and not page.items):
                raise FlawgateError(
                    f"Something was deleted at {self.url} while it was being read. Run again."
                )
            for item in page.items:
                yield item.model_dump(mode="json", by_alias=True, exclude_unset=True, warnings=False)
            seen += len(page.items)
            if seen >= total:
                return

    def upload(self, project: int, files: dict[str, bytes]) -> dict[str, str]:
        """Makes no tasks. Gives each file's path, which holds under any name of the server."""
        # The SDK has no call that sends a file.
        answer = self._http.post(
            f"{self.url}/api/projects/{project}/import?commit_to_project=false",
            files={name: (name, content) for name, content in files.items()},
            headers=self.sdk.get_auth_headers(),
        )
        stored = self.sdk.files.list(project, ids=str(answer.json()["file_upload_ids"]))
        return {
            each.file.rpartition("-")[2]: f"{urlsplit(self.url).path}/data/{each.file}" for each in stored
        }

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        response = self._send(request)
        # Where the two clocks differ, the server may hold a token expired before the SDK does.
        if response.status_code == 401 and request.headers.get("Authorization", "").startswith("Bearer"):
            request.headers.update(self.sdk.get_auth_headers(refresh=True))
            response = self._send(request)
        if response.status_code != 204:
            self._check(response, f"{request.method} {request.url.path}")
        return response

    def _send(self, request: httpx.Request) -> httpx.Response:
        try:
            response = super().handle_request(request)
            response.read()
        except httpx.HTTPError as error:
            raise FlawgateError(
                f"Label Studio at {self.url} does not answer ({find_root_cause(error)}). "
                f"Check that it is running and that {URL_VARIABLE} is right, then run again."
            ) from error
        return response

    def _check(self, response: httpx.Response, asked: str) -> None:
        status = response.status_code
        try:
            answer = response.json()
        except ValueError:
            if status < 500:
                raise self._not_label_studio() from None
            answer = {}
        if status < 300:
            return
        said = answer.get("validation_errors") or answer.get("detail") if isinstance(answer, dict) else None
        detail = printable(str(said or response.reason_phrase).replace(self._token, "the token"))[:300]
        if status == 401:
            raise self._refused(detail)
        raise FlawgateError(f"Label Studio at {self.url} answered {status} to {asked}: {detail.rstrip('.')}.")

    def _refused(self, detail: str) -> FlawgateError:
        return FlawgateError(
            f"Label Studio at {self.url} refused the token ({detail.rstrip('.')}). "
            f"Set {KEY_VARIABLE} to a token from its Account & Settings page."
        )

    def _not_label_studio(self) -> FlawgateError:
        return FlawgateError(
            f"The server at {self.url} does not answer as Label Studio does. "
            f"Set {URL_VARIABLE} to the address of its front page, with the right one of http and https."
        )
