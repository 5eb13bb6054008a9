"""Posts events to the user's webhook. It needs only the standard library, so the service can import it."""

import html
import json
import logging
import os
import re
import ssl
import urllib.error
import urllib.request
from collections.abc import Iterable
from http.client import HTTPException, InvalidURL

from flawgate.wording import printable

logger = logging.getLogger(__name__)

WEBHOOK_URL_VARIABLE = "FLAWGATE_WEBHOOK_URL"
TIMEOUT_S = 5
_INVALID_URL = "is not a valid http or https URL"
# The positions at which GitHub, Slack or Mattermost would begin a mention, a link or an emoji.
_TRIGGERS = re.compile(r"(?<=[@#~:\]<])(?=\S)|(?<=\.)(?=[^\W\d])|(?<=www)(?=\.)|(?<=\bGH)(?=-\d)", re.I)
_ZERO_WIDTH_SPACE = "\u200b"


def send_event(event: str, lines: Iterable[str], **fields: object) -> bool:
    """Post `{"text": lines, "event": event, **fields}` to the URL in FLAWGATE_WEBHOOK_URL, if it is set.

    The call blocks for up to TIMEOUT_S for each network operation, so keep it off request threads.

    Returns:
        False if the delivery failed, which is logged as a warning and never raised.
    """
    if not (url := os.environ.get(WEBHOOK_URL_VARIABLE, "").strip()):
        return True
    text = "\n".join(html.escape(escape_chat_text(line), quote=False) for line in lines)
    if error := _send_request(url, json.dumps({"text": text, "event": event, **fields}).encode()):
        logger.warning("Warning: the webhook in %s %s, and was not told.", WEBHOOK_URL_VARIABLE, error)
    return error is None


def escape_chat_text(text: str, max_length: int = 600) -> str:
    """Return `text` as one line that renders the same, and triggers no mention, link or emoji."""
    line = printable(" ".join(text.split()))
    return _TRIGGERS.sub(_ZERO_WIDTH_SPACE, line if len(line) <= max_length else f"{line[:max_length]}…")


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """urllib would follow a redirect with an empty GET, and the lost message would appear delivered."""

    def redirect_request(self, *_: object, **__: object) -> None:
        return None


def _send_request(url: str, body: bytes) -> str | None:
    """Return a description of the failure, if any. An exception's own text may contain the secret URL."""
    if not url.lower().startswith(("http://", "https://")):
        return _INVALID_URL
    try:
        headers = {"Content-Type": "application/json", "User-Agent": "flawgate"}
        request = urllib.request.Request(url, body, headers)
        urllib.request.build_opener(_NoRedirects).open(request, timeout=TIMEOUT_S).close()
    except urllib.error.HTTPError as error:
        error.close()
        return f"answered with status {error.code}"
    except (ValueError, InvalidURL):
        return _INVALID_URL
    except (OSError, HTTPException) as error:
        cause = error.reason if isinstance(error, urllib.error.URLError) else error
        if isinstance(cause, TimeoutError):
            return f"did not answer in {TIMEOUT_S:g} s"
        if isinstance(cause, ssl.SSLCertVerificationError):
            return "has a certificate that is not trusted (see SSL_CERT_FILE)"
        return f"could not be reached ({type(cause).__name__})"
    return None
