"""The OpenAPI document: the routes in openapi.yaml, and the schemas of `InspectionResult`."""

from importlib.resources import files
from typing import Any

import yaml
from pydantic import TypeAdapter

from flawgate import __version__
from flawgate.inspection.result import RESULT_ADAPTER
from flawgate.serving.replies import ReplyIdentity


def build_openapi_document() -> dict[str, Any]:
    document = _read_yaml("openapi.yaml")
    document["paths"] |= _read_yaml("inspection_routes.yaml")["paths"]
    schema = RESULT_ADAPTER.json_schema(mode="serialization", ref_template="#/components/schemas/{model}")
    identity = TypeAdapter(ReplyIdentity).json_schema()
    schema["properties"] |= identity["properties"]
    schema["required"] += identity["required"]
    document["info"]["version"] = __version__
    document["components"]["schemas"] = {**schema.pop("$defs"), "Reply": schema}
    return document


def _read_yaml(name: str) -> dict[str, Any]:
    return yaml.safe_load((files("flawgate.serving") / name).read_bytes())
