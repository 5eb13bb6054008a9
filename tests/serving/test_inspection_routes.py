"""The log through the real service, with two workers, a key and a watched directory."""

import csv
import io
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from urllib.parse import urlencode

import pytest

from flawgate.imaging.decode import decode
from flawgate.monitoring.frames import list_captured_frames, read_serial
from flawgate.monitoring.log.store import InspectionLog
from flawgate.registry.registry import open_registry
from flawgate.settings.store import StoreSettings
from tests.inference.stand_in import DARK, LIGHT, register, write_stand_in
from tests.monitoring.log.observations import get_ids, make_observation, write_observations
from tests.registry.publishing import promote_version
from tests.serving.servers import run_server, wait_until
from tests.support import command_environment

pytestmark = pytest.mark.end_to_end

GET_PATHS = [
    *(f"/inspections{suffix}" for suffix in ("", "/latest", "/summary", "/export", "/ID", "/ID/image")),
    "/reviews",
]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("logged")
    registry = open_registry(StoreSettings(), root)
    promote_version(registry, register(registry, write_stand_in(root / "model", "=pit")))
    (root / "camera").mkdir()
    return root


@contextmanager
def run_service(root, *options, **variables):
    environment = command_environment(FLAWGATE_REGISTRY="registry", TMPDIR=str(root), **variables)
    with run_server([sys.executable, "-m", "flawgate.serving", *options], root, environment) as server:
        yield server


@pytest.fixture(scope="module")
def server(root):
    options = (
        "--workers",
        "2",
        "--watch",
        "camera",
        "--watch-pattern",
        r"SN\d+",
        "--watch-station",
        "camera",
    )
    with run_service(root, *options, FLAWGATE_API_KEY="key", FLAWGATE_LOG_URL="log.sqlite") as server:
        yield server


@pytest.fixture
def held(server, root):
    write_observations(
        str(root / "log.sqlite"), [held := make_observation("review", content=DARK, serial="SN7")]
    )
    return held.inspection_id


def wait_for_rows(server, **filters):
    return wait_until(lambda: server.request("GET", f"/inspections?{urlencode(filters)}").json())


def test_a_reply_is_found_by_its_serial_with_its_image(server):
    tags = {"serial": "=1+1 <b>'%", "station": "@L1"}
    reply = server.post(DARK, f"?{urlencode(tags)}").json()
    (row,) = wait_for_rows(server, **tags, disposition="fail,review", **{"class": "=pit"}, since="1m")
    assert row.items() >= reply.items()
    path = f"/inspections/{reply['inspection_id']}"
    assert server.request("GET", path).json() == row
    assert decode(server.request("GET", f"{path}/image?size=32").data).shape == (32, 32, 3)
    original = server.request("GET", f"{path}/image?original=true")
    assert (original.data, original.headers["content-type"]) == (DARK, "application/octet-stream")
    summary = server.request("GET", "/inspections/summary?station=@L1&bucket_minutes=60").json()
    assert (summary["fail"], summary["classes"], summary["buckets"][0]["total"]) == (1, {"=pit": 1}, 1)
    export = server.request("GET", "/inspections/export?station=@L1").data.decode("utf-8-sig")
    (cells,) = csv.DictReader(io.StringIO(export))
    assert [cells[name] for name in ("serial", "station", "classes")] == ["'=1+1 <b>'%", "'@L1", "'=pit"]


def test_a_passed_part_has_only_a_preview_and_an_unreadable_frame_has_a_row(server):
    passed = server.post(LIGHT, "?station=live").json()["inspection_id"]
    latest = wait_until(lambda: server.request("GET", "/inspections/latest?station=live").json())
    assert (latest["inspection_id"], latest["has_image"]) == (passed, True)
    assert decode(server.request("GET", f"/inspections/{passed}/image").data).mean() == 225
    assert server.request("GET", f"/inspections/{passed}/image?original=true").status == 404

    invalid = server.post(b"<script>", "?serial=unreadable").json()["inspection_id"]
    (row,) = wait_for_rows(server, serial="unreadable")
    assert (row["inspection_id"], row["disposition"], row["reason"]) == (invalid, "invalid", "unreadable")
    assert server.request("GET", f"/inspections/{invalid}/image").status == 422


def test_a_dropped_file_is_a_row(server, root):
    (root / "camera/top_SN42.png").write_bytes(DARK)
    (row,) = wait_for_rows(server, serial="SN42")
    assert (row["station"], row["file"], row["verdict"]) == ("camera", "top_SN42.png", "fail")


def test_a_review_is_recorded_and_reaches_the_relabel_pool(server, root, held):
    assert held in get_ids(server.request("GET", "/reviews").json()["items"])
    row = server.request("POST", f"/reviews/{held}", json={"decision": "fail"}).json()
    assert (row["review"]["decision"], row["relabel"]) == ("fail", {"added": True, "problem": None})
    store = open_registry(StoreSettings(), root).store
    (frame,) = list_captured_frames(store)
    assert (store.read(frame.key), read_serial(store, frame.key)) == (DARK, "SN7")
    assert held not in get_ids(server.request("GET", "/reviews").json()["items"])
    for body, status in [
        ({"decision": "pass"}, 409),
        ({"decision": "review"}, 400),
        ({"decision": "pass", "reviewer": "x" * 5000}, 413),
        ({"decision": "pass", "replace": True}, 200),
    ]:
        assert server.request("POST", f"/reviews/{held}", json=body).status == status
    assert server.request("POST", f"/reviews/{held}", body=b'{"decision": "pass"}').status == 415


@pytest.mark.parametrize(
    ("path", "status", "message"),
    [
        ("/inspections?serail=1", 400, "Unknown parameter 'serail'"),
        ("/inspections?serial=1&serial=2", 400, "more than once"),
        ("/inspections?limit=all", 400, "limit must be an integer"),
        ("/inspections/summary?since=monday", 400, "since must be a time"),
        ("/inspections/export?format=xlsx", 400, "format must be"),
        ("/inspections/%00", 400, "without NUL"),
        ("/inspections/other", 404, "no inspection 'other'"),
        ("/inspections/other/image?size=1", 400, "size must be from 16"),
    ],
)
def test_a_bad_request_is_explained(server, path, status, message):
    response = server.request("GET", path)
    assert (response.status, message in response.json()["error"]) == (status, True), response.data


def request_each_route(server, inspection_id, **headers):
    statuses = [
        server.request("GET", path.replace("ID", inspection_id), headers).status for path in GET_PATHS
    ]
    decision = server.request("POST", f"/reviews/{inspection_id}", headers, json={"decision": "pass"})
    return {*statuses, decision.status}


def test_every_route_needs_the_key_and_is_documented(server, held):
    assert request_each_route(server._replace(api_key=None), held) == {401}
    assert request_each_route(server._replace(api_key="wrong"), held) == {401}
    assert server.request("GET", f"/inspections/{held}").json()["review"]["decision"] is None
    documented = server.request("GET", "/openapi.json").json()["paths"]
    assert {path.replace("ID", "{inspection_id}") for path in [*GET_PATHS, "/reviews/ID"]} < set(documented)


def test_with_no_key_other_sites_are_refused_and_a_stopped_database_loses_nothing(root, postgresql_server):
    url = postgresql_server.create_database()
    write_observations(url, [held := make_observation("review", content=DARK)])
    with run_service(root, "--workers", "1", FLAWGATE_LOG_URL=url) as server, ThreadPoolExecutor(4) as pool:
        # The second is a page whose host name has been rebound to loopback.
        for headers in (
            {"Origin": "https://other.example"},
            {"Origin": "http://other.example", "Host": "other.example"},
        ):
            assert request_each_route(server, held.inspection_id, **headers) == {403}
        assert request_each_route(server, held.inspection_id) == {200}
        postgresql_server.stop()
        try:
            replies = list(pool.map(lambda _: server.post(DARK).json(), range(100)))
            response = server.request("GET", "/inspections")
            assert (response.status, postgresql_server.password.encode() in response.data) == (503, False)
            wait_until(lambda: server.get_status()["log"]["problem"])
        finally:
            postgresql_server.start()
        replies += pool.map(lambda _: server.post(LIGHT).json(), range(100))
    with InspectionLog(url) as log:
        assert sorted(get_ids(log.iterate_inspections())) == sorted(get_ids([held, *replies]))
