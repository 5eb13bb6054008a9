"""The HTTP interface: a plain ASGI application in front of BentoML's.

BentoML's own file inputs fetch URLs and have no size limit, and its middleware would slow every request.
"""

import asyncio
import logging
import time
from collections.abc import Callable
from functools import cached_property, partial
from urllib.parse import parse_qsl

from pydantic import SecretStr
from pydantic_core import to_json
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from flawgate.serving import inspection_routes, shadow_routes
from flawgate.serving.access import AccessControl
from flawgate.serving.console import routes as console_routes
from flawgate.serving.console.assets import Asset, load_assets
from flawgate.serving.http_error import HttpError, OverloadedError
from flawgate.serving.openapi import build_openapi_document
from flawgate.serving.uploads import parse_upload
from flawgate.serving.worker import Worker

logger = logging.getLogger(__name__)

UPLOAD_TIMEOUT_SECONDS = 60

_PROBE_PATHS = ("/livez", "/healthz", "/readyz")
_JSON = b"application/json"
_PRIVATE_HEADERS = {
    b"cache-control": b"no-store",
    b"cross-origin-resource-policy": b"same-origin",
    b"x-content-type-options": b"nosniff",
}


class Routes:
    def __init__(
        self, bentoml_app: ASGIApp, get_worker: Callable[[], Worker], api_key: SecretStr | None
    ) -> None:
        self._bentoml_app, self._get_worker = bentoml_app, get_worker
        self._access = AccessControl(api_key)
        self._buffered_bytes = 0
        openapi = Asset(to_json(build_openapi_document()), _JSON, {})
        self._public_assets = load_assets() | {"/openapi.json": openapi, "/docs.json": openapi}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or scope["path"] in _PROBE_PATHS:
            await self._bentoml_app(scope, receive, send)
        elif scope["type"] != "http":
            await send({"type": "websocket.close"})
        elif scope["path"] == "/predict":
            await self._handle_predict(scope, receive, send)
        else:
            try:
                await self._handle_other(scope, receive, send)
            except HttpError as error:
                await _send_error(send, error)

    @cached_property
    def _worker_routes(self) -> list[Route]:
        """The routes that need the key. The worker does not exist until the server has started."""
        worker = self._get_worker()

        def get_status(request: Request) -> Response:
            return Response(to_json(worker.update_status()), media_type=_JSON.decode())

        modules = (inspection_routes, shadow_routes, console_routes)
        return [
            Route("/status", get_status),
            *(r for module in modules for r in module.create_routes(worker)),
        ]

    async def _handle_other(self, scope: Scope, receive: Receive, send: Send) -> None:
        if asset := self._public_assets.get(scope["path"]):
            _check_method(scope, "GET", "HEAD")
            return await _send_response(send, 200, *asset)
        if scope["path"] == "/metrics":
            self._access.check_request(scope, dict(scope["headers"]))
            _check_method(scope, "GET", "HEAD")
            await asyncio.to_thread(self._get_worker().update_status)
            return await self._bentoml_app(scope, receive, send)
        routes = [route for route in self._worker_routes if route.path_regex.match(scope["path"])]
        if not routes:
            raise HttpError(404, "Unknown route. /openapi.json lists the routes.")
        self._access.check_request(scope, dict(scope["headers"]))
        _check_method(scope, *sorted(method for route in routes for method in route.methods or ()))
        route = next(route for route in routes if scope["method"] in (route.methods or ()))
        return await route(scope, receive, partial(_send_private, send))

    async def _handle_predict(self, scope: Scope, receive: Receive, send: Send) -> None:
        start, worker, status = time.perf_counter(), self._get_worker(), 200
        try:
            body = await self._inspect_request(worker, scope, receive, start)
        except Exception as error:
            if not isinstance(error, HttpError):
                logger.exception("A request to /predict failed.")
                error = HttpError(500, "The image was not inspected: the service failed. See its log.")
            status = error.status
            await _send_error(send, error)
        else:
            await _send_response(send, 200, body)
        worker.monitor.metrics.count_request(status, time.perf_counter() - start)

    async def _inspect_request(self, worker: Worker, scope: Scope, receive: Receive, start: float) -> bytes:
        headers = dict(scope["headers"])
        self._access.check_request(scope, headers)
        _check_method(scope, "POST")
        _check_body_size(int(headers.get(b"content-length", 0)), worker.limits.body)
        worker.queue.check_capacity()
        received_bytes = 0
        try:
            chunks, has_more = [], True
            async with asyncio.timeout(UPLOAD_TIMEOUT_SECONDS):
                while has_more:
                    message = await receive()
                    if message["type"] != "http.request":
                        raise HttpError(400, "The client disconnected before the body was complete.")
                    has_more = message.get("more_body", False)
                    chunks.append(message.pop("body", b""))
                    received_bytes += len(chunks[-1])
                    self._buffered_bytes += len(chunks[-1])
                    _check_body_size(received_bytes, worker.limits.body)
                    if self._buffered_bytes > worker.limits.buffered_bodies:
                        raise OverloadedError
            # At most two copies of the body exist while it is parsed, and one afterwards.
            chunks = [b"".join(chunks)]
            upload = parse_upload(chunks.pop(), headers.get(b"content-type", b""))
            if query := scope["query_string"]:
                text = query.decode(errors="surrogateescape")
                upload.options += parse_qsl(text, keep_blank_values=True, errors="surrogateescape")
            return await worker.inspect_upload(upload, start)
        except TimeoutError:
            raise HttpError(408, f"The upload timed out after {UPLOAD_TIMEOUT_SECONDS} s.") from None
        finally:
            self._buffered_bytes -= received_bytes


def _check_method(scope: Scope, *allowed_methods: str) -> None:
    if scope["method"] not in allowed_methods:
        raise HttpError(
            405, f"Use {allowed_methods[0]} for {scope['path']}.", {"Allow": ", ".join(allowed_methods)}
        )


def _check_body_size(size: int, limit: int) -> None:
    if size > limit:
        raise HttpError(413, f"The request is over the limit of {limit // 2**20} MiB.")


async def _send_error(send: Send, error: HttpError) -> None:
    body = to_json({"error": str(error), **error.fields})
    await _send_response(send, error.status, body, _JSON, error.headers)


async def _send_private(send: Send, message: Message) -> None:
    """Send `message`, adding each of _PRIVATE_HEADERS that a response does not set."""
    if message["type"] == "http.response.start":
        message["headers"] = list((_PRIVATE_HEADERS | dict(message["headers"])).items())
    await send(message)


async def _send_response(
    send: Send, status: int, body: bytes, content_type: bytes = _JSON, headers: dict[str, str] | None = None
) -> None:
    raw_headers = [(b"content-type", content_type), (b"content-length", b"%d" % len(body))]
    if headers:
        raw_headers += [(name.encode(), value.encode()) for name, value in headers.items()]
    await send({"type": "http.response.start", "status": status, "headers": raw_headers})
    await send({"type": "http.response.body", "body": body})
