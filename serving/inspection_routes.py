"""The HTTP routes of the inspection log. `Routes` has checked the API key and the request's origin."""

import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import anyio
from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic_core import to_json
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route

from flawgate.errors import FlawgateError, ImageError, SettingsError, StorageError
from flawgate.monitoring.log.filters import check_range
from flawgate.monitoring.log.images import PREVIEW_SIDE_PX, StoredImage, read_image
from flawgate.monitoring.log.reviews import ReviewConflictError
from flawgate.monitoring.log.rows import Inspection, InspectionNotFoundError
from flawgate.monitoring.log.store import InspectionLog
from flawgate.monitoring.observation import encode_image_file
from flawgate.monitoring.reviews import submit_reviewed_frame
from flawgate.serving.http_error import HttpError
from flawgate.settings.store import StoreSettings
from flawgate.storage.store import open_store

if TYPE_CHECKING:
    from flawgate.serving.worker import Worker

logger = logging.getLogger(__name__)

QUERY_TIMEOUT_SECONDS = 30

_MAX_QUERY_THREADS = 4
_MAX_DECISION_BYTES = 4096
_FILTERS = ("serial", "station", "lot", "model", "class", "disposition", "since", "until")
_INTEGER_PARAMETERS = ("limit", "after", "bucket_minutes", "size")
_ERROR_STATUSES = {
    SettingsError: 400,
    InspectionNotFoundError: 404,
    ReviewConflictError: 409,
    ImageError: 422,
    StorageError: 503,
}
_SUFFIXES = {
    b"\xff\xd8": ".jpg",
    b"\x89P": ".png",
    b"BM": ".bmp",
    b"II": ".tif",
    b"MM": ".tif",
    b"RI": ".webp",
}


class _DecisionBody(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    decision: Literal["pass", "fail"]
    reviewer: str | None = None
    replace: bool = False


def create_routes(worker: "Worker") -> list[Route]:
    handlers = _Handlers(worker)

    def create_route(path: str, handler: Callable[..., Any], *parameter_names: str) -> Route:
        async def respond(request: Request) -> Response:
            arguments = _parse_query(request, parameter_names) | request.path_params
            return await handlers.run_blocking(lambda: _create_response(handler(**arguments)))

        return Route(path, respond)

    return [
        create_route("/inspections", handlers.list_inspections, *_FILTERS, "limit", "before", "after"),
        create_route("/inspections/latest", handlers.get_latest_inspection, *_FILTERS),
        create_route("/inspections/summary", handlers.summarize_inspections, *_FILTERS, "bucket_minutes"),
        create_route("/inspections/export", handlers.export_inspections, *_FILTERS, "format"),
        create_route("/inspections/{inspection_id}", handlers.get_inspection),
        create_route("/inspections/{inspection_id}/image", handlers.get_image, "size", "original"),
        create_route("/reviews", handlers.get_review_queue, "limit"),
        Route("/reviews/{inspection_id}", handlers.receive_decision, methods=["POST"]),
    ]


class _Handlers:
    def __init__(self, worker: "Worker") -> None:
        self._worker = worker
        self._limiter = anyio.CapacityLimiter(_MAX_QUERY_THREADS)

    async def run_blocking[T](self, function: Callable[[], T]) -> T:
        """Run `function` on a thread that neither inspections nor /status use. Raises HttpError."""
        try:
            with anyio.fail_after(QUERY_TIMEOUT_SECONDS):
                return await anyio.to_thread.run_sync(function, abandon_on_cancel=True, limiter=self._limiter)
        except TimeoutError:
            raise HttpError(
                503, f"The inspection log did not respond in {QUERY_TIMEOUT_SECONDS} s."
            ) from None
        except FlawgateError as error:
            status = next((code for kind, code in _ERROR_STATUSES.items() if isinstance(error, kind)), 500)
            raise HttpError(status, str(error)) from None

    def list_inspections(self, **arguments: Any) -> list[Inspection]:
        return self._log.list_inspections(**arguments)

    def get_latest_inspection(self, **filters: Any) -> Inspection | None:
        return next(iter(self._log.list_inspections(limit=1, **filters)), None)

    def summarize_inspections(self, **arguments: Any) -> dict[str, Any]:
        return self._log.summarize_inspections(**arguments)

    def get_inspection(self, inspection_id: str) -> Inspection:
        return self._log.get_inspection(inspection_id)

    def get_review_queue(self, **arguments: Any) -> dict[str, Any]:
        return self._log.get_review_queue(**arguments)

    def export_inspections(self, **arguments: Any) -> Response:
        export_format = arguments.pop("format", "csv")
        chunks = self._log.stream_export(export_format, **arguments)
        # The first chunk is read here, while an error can still set the status.
        return StreamingResponse(
            _stream_chunks(next(chunks), chunks, self.run_blocking),
            media_type="text/csv" if export_format == "csv" else "application/jsonl",
            headers={"Content-Disposition": f'attachment; filename="inspections.{export_format}"'},
        )

    def get_image(self, inspection_id: str, size: int = PREVIEW_SIDE_PX, original: str = "false") -> Response:
        if original not in ("true", "false"):
            raise SettingsError(f"original must be true or false, got {original[:80]!r}.")
        check_range("size", size, 16, 4096)
        image = self._read_image(inspection_id)
        if image is None or (original == "true" and image.is_preview):
            raise HttpError(404, f"No image is kept for inspection {inspection_id[:80]!r}.")
        if original == "true":
            content = self._encode_file(image)
            name = inspection_id + _SUFFIXES.get(content[:2], ".bin")
            # The bytes of an invalid frame are arbitrary, so a browser must not interpret them.
            headers = {"Content-Disposition": f'attachment; filename="{name}"'}
            return Response(content, media_type="application/octet-stream", headers=headers)
        if image.is_preview and size >= PREVIEW_SIDE_PX:
            return Response(image.content, media_type="image/jpeg")
        try:
            with self._worker.memory.reserve_for_image(image.content, image.raw_format):
                return Response(image.render_jpeg(size), media_type="image/jpeg")
        except ImageError as error:
            raise ImageError(f"The image cannot be shown: {error}.") from None

    async def receive_decision(self, request: Request) -> Response:
        _parse_query(request, ())
        # A browser sends this type across origins only after a preflight request, which is refused.
        if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
            raise HttpError(415, 'Send {"decision": "pass"} or {"decision": "fail"} as application/json.')
        content = b""
        async for chunk in request.stream():
            if len(content := content + chunk) > _MAX_DECISION_BYTES:
                raise HttpError(413, f"The body is over the limit of {_MAX_DECISION_BYTES} bytes.")
        try:
            body = _DecisionBody.model_validate_json(content)
        except ValidationError as error:
            first = error.errors()[0]
            raise HttpError(
                400, f"Invalid {'.'.join(map(str, first['loc'])) or 'body'}: {first['msg']}."
            ) from None
        inspection_id = request.path_params["inspection_id"]
        return _create_response(await self.run_blocking(partial(self._settle_review, inspection_id, body)))

    def _settle_review(self, inspection_id: str, body: _DecisionBody) -> dict[str, Any]:
        inspection = self._log.settle_review(inspection_id, **dict(body))
        try:
            problem = self._submit_frame(inspection, is_defective=body.decision == "fail")
        except (FlawgateError, OSError) as error:
            logger.warning("A reviewed frame was not added to the relabel pool. %s", error)
            problem = str(error)
        return {**inspection, "relabel": {"added": problem is None, "problem": problem}}

    def _submit_frame(self, inspection: Inspection, is_defective: bool) -> str | None:
        """Add the frame to the relabel pool, or return why it does not belong there."""
        if inspection["disposition"] == "invalid":
            return "An invalid frame is not used for training."
        image = self._read_image(inspection["inspection_id"])
        if image is None or image.is_preview:
            return "Its image is not kept."
        registry_store = self._worker.registry.store if self._worker.registry else None
        capture_url = self._worker.settings.capture.store
        store = open_store(StoreSettings(url=capture_url), Path.cwd()) if capture_url else registry_store
        if store is None:
            return "The service has no FLAWGATE_REGISTRY or FLAWGATE_CAPTURE_STORE."
        content = self._encode_file(image)
        submit_reviewed_frame(
            store, content, inspection["serial"], is_defective, registry_store=registry_store
        )
        return None

    def _read_image(self, inspection_id: str) -> StoredImage | None:
        with self._log.database.connect() as connection:
            return read_image(connection, inspection_id)

    def _encode_file(self, image: StoredImage) -> bytes:
        if image.raw_format is None:
            return image.content
        with self._worker.memory.reserve_for_image(image.content, image.raw_format):
            return encode_image_file(image.content, image.raw_format)

    @property
    def _log(self) -> InspectionLog:
        if self._worker.log_writer is None:
            message = "The inspection log is disabled. Outside a workspace, set FLAWGATE_LOG_URL."
            raise HttpError(404, message, fields={"reason": "log_disabled"})
        return self._worker.log_writer.log


def _parse_query(request: Request, allowed_names: tuple[str, ...]) -> dict[str, Any]:
    arguments: dict[str, Any] = {}
    for name in request.query_params:
        values = request.query_params.getlist(name)
        if name not in allowed_names:
            raise HttpError(
                400,
                f"Unknown parameter {name[:80]!r}. This route takes {', '.join(allowed_names) or 'none'}.",
            )
        if len(values) > 1 and name != "disposition":
            raise HttpError(400, f"{name} is given more than once.")
        text = ",".join(values)
        try:
            arguments["class_name" if name == "class" else name] = (
                int(text) if name in _INTEGER_PARAMETERS else text
            )
        except ValueError:
            raise HttpError(400, f"{name} must be an integer, got {text[:80]!r}.") from None
    return arguments


def _create_response(value: Any) -> Response:
    return value if isinstance(value, Response) else Response(to_json(value), media_type="application/json")


async def _stream_chunks(
    chunk: bytes | None, chunks: Iterator[bytes], run_blocking: Callable[..., Awaitable[bytes | None]]
) -> AsyncIterator[bytes]:
    while chunk is not None:
        yield chunk
        try:
            chunk = await run_blocking(partial(next, chunks, None))
        except HttpError as error:
            # The server then closes the connection without the last chunk, so the client sees a failure.
            raise RuntimeError(f"The export is incomplete. {error}") from None
