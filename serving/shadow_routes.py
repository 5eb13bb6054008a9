"""The route that gives the shadow trial's status."""

from typing import TYPE_CHECKING

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from flawgate.monitoring.shadow.status import ShadowStatus

if TYPE_CHECKING:
    from flawgate.serving.worker import Worker


def create_routes(worker: "Worker") -> list[Route]:
    async def get_shadow_status(request: Request) -> Response:
        status = worker.shadow.get_status() if worker.shadow else ShadowStatus()
        return Response(status.model_dump_json(), media_type="application/json")

    return [Route("/shadow", get_shadow_status)]
