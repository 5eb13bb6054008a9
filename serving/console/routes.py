"""The routes of the console's Models screen."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from pydantic_core import to_json
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route

from flawgate.errors import ModelError, StorageError
from flawgate.registry.gate_records import GateRecord
from flawgate.registry.registry import Registry
from flawgate.registry.version import ModelVersion
from flawgate.serving.http_error import HttpError

if TYPE_CHECKING:
    from flawgate.serving.worker import Worker

_SCORE_FIELDS = {"images", "groups", "map50", "f1", "escape_rate", "false_reject_rate", "intervals"}
_REPORT_POLICY = "sandbox; default-src 'none'; img-src data:; style-src 'unsafe-inline'"


def create_routes(worker: "Worker") -> list[Route]:
    @contextmanager
    def use_registry() -> Iterator[Registry]:
        if worker.registry is None:
            raise HttpError(404, "This service follows no registry. Set FLAWGATE_REGISTRY to list versions.")
        try:
            yield worker.registry
        except (StorageError, OSError) as error:
            raise HttpError(503, str(error)) from None

    def list_models(request: Request) -> Response:
        with use_registry() as registry:
            return Response(to_json(describe_registry(registry)), media_type="application/json")

    def get_report(request: Request) -> Response:
        version, number = request.path_params["version"], request.path_params["number"]
        with use_registry() as registry:
            try:
                numbers = {str(record.number) for record in registry.list_gate_records(version)}
            except ModelError as error:
                raise HttpError(404, str(error)) from None
            report = registry.read_report(version, int(number)) if number in numbers else None
        if report is None:
            raise HttpError(404, f"Version {version} has no report for gate record {number!r}.")
        # Without a key, a browser can open this URL. The sandbox keeps a stored file out of our origin.
        return HTMLResponse(report, headers={"Content-Security-Policy": _REPORT_POLICY})

    return [Route("/models", list_models), Route("/models/{version}/reports/{number}", get_report)]


def describe_registry(registry: Registry) -> dict[str, Any]:
    """Return the body of `/models`: the champion, the versions and the pointer's moves, oldest first."""
    pointer = registry.read_pointer()
    return {
        "champion": pointer.champion,
        "versions": [_describe_version(registry, model) for model in registry.list_versions()],
        "history": pointer.history,
    }


def _describe_version(registry: Registry, model: ModelVersion) -> dict[str, Any]:
    return {
        "version": model.version,
        "registered_at": model.registered_at,
        **model.lineage.model_dump(include={"candidate", "architecture", "data_version"}),
        "gate_records": [_describe_record(record) for record in registry.list_gate_records(model.version)],
    }


def _describe_record(record: GateRecord) -> dict[str, Any]:
    judgement = record.judgement
    return {
        "number": record.number,
        "recorded_at": record.recorded_at,
        "has_report": record.has_report,
        "source": judgement.source,
        "verdict": judgement.comparison.verdict,
        "reasons": judgement.comparison.reasons,
        "champion_warnings": judgement.comparison.champion_warnings,
        "compared_with": judgement.champion,
        "test": judgement.test.model_dump(include=_SCORE_FIELDS) if judgement.test else None,
    }
