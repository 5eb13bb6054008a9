"""Parses a request's images and fields. No value in a request is interpreted as a URL or a path."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache

from python_multipart.multipart import parse_options_header

from flawgate.serving.http_error import HttpError

MAX_IMAGES = 64

_MAX_PARTS = 4 * MAX_IMAGES
_MAX_FIELD_BYTES = 1024
_MAX_HEADER_BYTES = 8192
_DISPOSITION = re.compile(rb"\r\ncontent-disposition:[ \t]*([^\r\n]*)", re.IGNORECASE)
_USAGE = "Send the image as the body, or as a file in the multipart field `image`."
_LIMIT_MESSAGE = f"The request is over the limit of {MAX_IMAGES} images or {_MAX_PARTS} fields."


@dataclass
class Upload:
    images: list[bytes]
    is_batch: bool = False
    options: list[tuple[str, str]] = field(default_factory=list)


def parse_upload(body: bytes, content_type: bytes) -> Upload:
    if not content_type.lower().startswith(b"multipart/form-data"):
        return Upload([body])
    upload, boundary = Upload([]), _parse_parameters(content_type).get(b"boundary", b"")
    if not boundary:
        raise HttpError(
            400,
            "Content-Type is multipart/form-data, but has no boundary. "
            "Let the HTTP client write this header, and do not set it yourself.",
        )
    for disposition, content in _parse_multipart(body, boundary):
        name = disposition.get(b"name", b"").decode(errors="replace")
        if name in ("image", "images"):
            upload.images.append(content)
            upload.is_batch |= name == "images" or len(upload.images) > 1
        elif b"filename" in disposition:
            # Ignoring the file would let its part pass uninspected.
            raise HttpError(400, f"Unexpected file in the field {name[:80]!r}. {_USAGE}")
        elif len(content) > _MAX_FIELD_BYTES:
            raise HttpError(400, f"The field {name[:80]!r} is over {_MAX_FIELD_BYTES} bytes. {_USAGE}")
        else:
            upload.options.append((name, content.decode(errors="surrogateescape")))
    if not upload.images:
        raise HttpError(400, f"The request contains no image. {_USAGE}")
    if len(upload.images) > MAX_IMAGES:
        raise HttpError(413, _LIMIT_MESSAGE)
    return upload


def _parse_multipart(body: bytes, boundary: bytes) -> Iterator[tuple[dict[bytes, bytes], bytes]]:
    """Yield each part's Content-Disposition and content.

    The body is whole, so a search for each delimiter is much faster than a streaming parser.
    """
    delimiter = b"\r\n--" + boundary
    # Only line breaks may precede the first delimiter: skipping other bytes could skip an image.
    offset = body.find(delimiter[2:], 0, _MAX_HEADER_BYTES)
    if offset < 0 or body[:offset].strip(b"\r\n"):
        raise HttpError(400, "The multipart body is malformed: it does not start with its boundary.")
    offset += len(delimiter) - 2
    for _ in range(_MAX_PARTS + 1):
        if body.startswith(b"--", offset):
            if body.find(delimiter, offset) >= 0:
                raise HttpError(400, "The multipart body is malformed: a part follows its last boundary.")
            return
        if (end := body.find(delimiter, offset)) < 0:
            raise HttpError(400, "The multipart body is truncated, or its lines do not end with CRLF.")
        header_end = body.find(b"\r\n\r\n", offset, min(end + 2, offset + _MAX_HEADER_BYTES))
        if header_end < 0 or not (disposition := _DISPOSITION.search(body, offset, header_end)):
            raise HttpError(400, "The multipart body is malformed: a part has no Content-Disposition header.")
        yield _parse_parameters(disposition[1]), body[header_end + 4 : end]
        offset = end + len(delimiter)
    raise HttpError(413, _LIMIT_MESSAGE)


@lru_cache(maxsize=64)
def _parse_parameters(header: bytes) -> dict[bytes, bytes]:
    try:
        return parse_options_header(header)[1]
    except (ValueError, TypeError) as error:
        raise HttpError(400, f"A multipart header is malformed: {error}") from error
