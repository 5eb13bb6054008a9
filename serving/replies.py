"""The replies of /predict: a result with the identity of its inspection, or an error."""

import re
from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple, NotRequired, TypedDict

from pydantic import Field
from pydantic_core import to_json

from flawgate.errors import ImageTooLargeError, InvalidFrameError
from flawgate.monitoring.observation import Observation, format_timestamp
from flawgate.rules.disposition import Disposition, combine_dispositions
from flawgate.serving.http_error import HttpError

# The start of a body that is not an image file, and the correction.
_ENCODING_MISTAKES = {
    rb"--[^\r\n]+\r?\n(?i:content-)": (
        "the body is multipart, but Content-Type is not multipart/form-data with its boundary"
    ),
    rb"\s*\"?(data:[\w/+-]*;base64,|[A-Za-z0-9+/_\r\n-]{64})": "it is base64 text. Send the decoded bytes",
    rb"\s*\[?\s*\{\s*\"": "it is JSON. Send the bytes of the image file, with no JSON or base64",
}


class ReplyIdentity(TypedDict):
    """The keys that the service adds to an InspectionResult."""

    inspection_id: Annotated[str, Field(description="The key of the row in the inspection log.")]
    timestamp: Annotated[str, Field(json_schema_extra={"format": "date-time"})]
    serial: str | None
    station: str | None
    lot: str | None
    part_disposition: NotRequired[
        Annotated[Disposition, Field(description="In a list with a serial: the worst of its dispositions.")]
    ]


class ErrorReply(NamedTuple):
    status: int
    message: str
    fields: dict[str, Any]


def build_reply(observation: Observation) -> dict[str, Any] | ErrorReply:
    """Return the reply for one image. It references no pixels, so a batch can hold many."""
    serial, station, lot = observation.tags
    identity: ReplyIdentity = {
        "inspection_id": observation.inspection_id,
        "timestamp": format_timestamp(observation.timestamp_ms),
        "serial": serial,
        "station": station,
        "lot": lot,
    }
    if observation.result:
        return {**observation.result.to_dict(), **identity}
    error, fields = observation.error, {"reason": observation.error_reason, **identity}
    if isinstance(error, InvalidFrameError | ImageTooLargeError):
        return ErrorReply(422 if isinstance(error, InvalidFrameError) else 413, str(error), fields)
    start = b"" if observation.raw_format else observation.content[:256]
    mistakes = (message for pattern, message in _ENCODING_MISTAKES.items() if re.match(pattern, start))
    return ErrorReply(400, next(mistakes, str(error)), fields)


def build_response_body(replies: Sequence[dict[str, Any] | ErrorReply], is_batch: bool) -> bytes:
    """Return the body for the images of one request. Raises HttpError if any was not inspected."""
    results = []
    for number, reply in enumerate(replies, start=1):
        if isinstance(reply, ErrorReply):
            subject = f"Image {number} of {len(replies)}" if len(replies) > 1 else "The image"
            raise HttpError(
                reply.status, f"{subject} was not inspected: {reply.message}", fields=reply.fields
            )
        results.append(reply)
    if is_batch and results[0]["serial"]:
        disposition = combine_dispositions(result["disposition"] for result in results)
        results = [result | {"part_disposition": disposition} for result in results]
    return to_json(results if is_batch else results[0])
