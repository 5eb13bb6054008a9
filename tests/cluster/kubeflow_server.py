"""A local server for the part of Kubeflow Pipelines' API that flawgate uses. It runs nothing.

Requests and responses pass through kfp's own API models, and a pipeline through its protobuf schema.
"""

import json
import uuid
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlsplit

import kfp_server_api as api
from google.protobuf.json_format import ParseDict
from kfp.pipeline_spec.pipeline_spec_pb2 import PipelineSpec, PlatformSpec

from tests.cluster.services import QuietHandler, serve_http

MODELS = {
    "experiments": (
        api.V2beta1Experiment,
        api.V2beta1ListExperimentsResponse,
        "experiments",
        "experiment_id",
    ),
    "runs": (api.V2beta1Run, api.V2beta1ListRunsResponse, "runs", "run_id"),
    "recurringruns": (
        api.V2beta1RecurringRun,
        api.V2beta1ListRecurringRunsResponse,
        "recurring_runs",
        "recurring_run_id",
    ),
}
# Small, so that a client which reads one page misses results.
PAGE_SIZE = 2
CODEC = api.ApiClient()


class HttpError(Exception):
    pass


class Handler(QuietHandler):
    def handle_request(self):
        url = urlsplit(self.path)
        body = self.read_body()
        try:
            status, model = 200, self.route_request(url.path, dict(parse_qsl(url.query)), body)
        except HttpError as error:
            status, model = error.args[0], api.GoogleRpcStatus(message=error.args[1])
        enabled = [run for run in self.server.stored["recurringruns"] if run.status == "ENABLED"]
        self.server.max_enabled_count = max(self.server.max_enabled_count, len(enabled))
        content = json.dumps(CODEC.sanitize_for_serialization(model)).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_DELETE = handle_request

    def route_request(self, path, query, body):
        server = self.server
        if path.startswith("/sign-in"):
            return "<html>Sign in</html>"
        if server.token and self.headers["Authorization"] != f"Bearer {server.token}":
            raise HttpError(401, "The token is not valid")
        kind, _, rest = path.removeprefix("/apis/v2beta1/").partition("/")
        if kind == "healthz":
            return api.V2beta1GetHealthzResponse(multi_user=server.multi_user)
        if kind not in MODELS:
            raise HttpError(404, "Not Found")
        if (self.command, kind) == server.failing_request:
            raise HttpError(500, "The database is down")
        if not rest:
            return (
                self.list_resources(kind, query)
                if self.command == "GET"
                else self.create_resource(kind, body)
            )
        resource_id, _, action = rest.partition(":")
        (resource,) = (each for each in server.stored[kind] if getattr(each, MODELS[kind][3]) == resource_id)
        if self.command == "DELETE":
            server.stored[kind].remove(resource)
        else:
            resource.status = f"{action.upper()}D"
        return {}

    def list_resources(self, kind, query):
        _, page, field, _ = MODELS[kind]
        filters = {key: query[key] for key in ("experiment_id", "namespace") if query.get(key)}
        for predicate in json.loads(query.get("filter") or "{}").get("predicates", ()):
            filters[predicate["key"]] = predicate["stringValue"]
        matches = [
            each
            for each in self.server.stored[kind]
            if all(getattr(each, key) == value for key, value in filters.items())
        ]
        if query.get("sort_by") == "created_at desc":
            matches.reverse()
        end = int(query.get("page_token") or 0) + PAGE_SIZE
        token = str(end) if end < len(matches) else None
        return page(**{field: matches[end - PAGE_SIZE : end] or None}, next_page_token=token)

    def create_resource(self, kind, body):
        model, _, _, id_field = MODELS[kind]
        if unknown := set(json.loads(body)) - set(model.attribute_map.values()):
            raise HttpError(400, f"Unknown fields {unknown}")
        resource = CODEC.deserialize(SimpleNamespace(data=body), model.__name__)
        if kind != "experiments":
            check_job(resource, self.server.unknown_field)
        if kind == "recurringruns":
            resource.status = f"{resource.mode}D"
        setattr(resource, id_field, str(uuid.uuid4()))
        self.server.stored[kind].append(resource)
        return resource


def check_job(job, unknown_field):
    """`unknown_field` is a field of the pipeline specification that an older back end does not have."""
    if unknown_field and f'"{unknown_field}":' in json.dumps(job.pipeline_spec):
        raise HttpError(400, f'proto: unknown field "{unknown_field}"')
    ParseDict(job.pipeline_spec["platform_spec"], PlatformSpec())
    declared = ParseDict(job.pipeline_spec["pipeline_spec"], PipelineSpec()).root.input_definitions.parameters
    required = {name for name, parameter in declared.items() if not parameter.is_optional}
    if not required <= set(job.runtime_config.parameters) <= set(declared):
        raise HttpError(400, "The parameters are not the pipeline's")


def run_kubeflow_server():
    options = {"token": None, "multi_user": False, "failing_request": None, "unknown_field": None}
    return serve_http(Handler, stored={kind: [] for kind in MODELS}, max_enabled_count=0, **options)
