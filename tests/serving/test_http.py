"""The real BentoML server as a pod runs it, with an API key and no workspace, on stub models."""

import base64
import http.client
import json
import shutil
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import jsonschema
import psutil
import pytest
from urllib3 import encode_multipart_formdata

from flawgate.monitoring.alarms import INVALID_RUN_LENGTH
from flawgate.monitoring.memory import MAX_BODY_BYTES
from flawgate.registry.registry import open_registry
from flawgate.serving.uploads import MAX_IMAGES
from flawgate.settings.store import StoreSettings
from tests.inference.stand_in import DARK, LIGHT, WHITE, png, register, write_stand_in
from tests.registry.publishing import promote_version
from tests.serving.servers import run_server, wait_until
from tests.support import command_environment

pytestmark = pytest.mark.end_to_end

LABELS = {"1": "pit", "2": "<b>dent</b>"}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("service")


@pytest.fixture(scope="module")
def registry(root):
    registry = open_registry(StoreSettings(), root)
    for version, label in LABELS.items():
        register(registry, write_stand_in(root / version, label))
    promote_version(registry, "1")
    return registry


@pytest.fixture(scope="module")
def shared_server(registry, root):
    environment = command_environment(
        FLAWGATE_REGISTRY="registry", FLAWGATE_API_KEY="a test's key", FLAWGATE_WORKERS="1", TMPDIR=str(root)
    )
    command = [sys.executable, "-m", "flawgate.serving"]
    with (root / "server.log").open("w") as log, run_server(command, root, environment, log) as server:
        yield server


@pytest.fixture
def server(shared_server, registry):
    deploy_version(shared_server, registry, "1")
    return shared_server


def deploy_version(server, registry, version):
    promote_version(registry, version)
    wait_until(lambda: server.get_status().items() >= {"model": version, "problem": None}.items())


def get_result(reply):
    return {key: value for key, value in reply.items() if key not in ("inspection_id", "timestamp")}


def make_fields(*contents, name="image"):
    return [(name, ("part.png", content)) for content in contents]


@contextmanager
def move_registry_away(root):
    (root / "registry").rename(root / "moved")
    try:
        yield
    finally:
        shutil.rmtree(root / "registry", ignore_errors=True)
        (root / "moved").rename(root / "registry")


def test_a_body_a_multipart_file_and_a_batch_give_the_same_replies(server):
    dark, light = get_result(server.post(DARK).json()), get_result(server.post(LIGHT).json())
    box = {"label": "pit", "confidence": pytest.approx(0.9, abs=1e-3), "box_xyxy": [8, 8, 24, 40]}
    expected = {"model": "1", "verdict": "fail", "disposition": "fail", "width": 64, "height": 64}
    assert dark.items() >= (expected | {"detections": [box]}).items()
    assert light["verdict"] == "pass"
    assert get_result(server.post(fields=make_fields(DARK)).json()) == dark
    assert list(map(get_result, server.post(fields=make_fields(DARK, LIGHT, DARK)).json())) == [
        dark,
        light,
        dark,
    ]
    assert list(map(get_result, server.post(fields=make_fields(LIGHT, name="images")).json())) == [light]


def test_a_reply_identifies_its_inspection_and_repeats_its_tags(server):
    by_query = server.post(DARK, "?serial=SN%201%0D%0A&station=L%C3%A41").json()
    by_form = server.post(fields=[*make_fields(DARK), ("serial", "01\x1d21"), ("lot", "7")]).json()
    assert (by_query["serial"], by_query["station"], by_query["lot"]) == ("SN 1", "Lä1", None)
    assert (by_form["serial"], by_form["station"], by_form["lot"]) == ("01\x1d21", None, "7")
    assert by_query["inspection_id"] != by_form["inspection_id"]
    assert abs(datetime.fromisoformat(by_form["timestamp"]) - datetime.now(UTC)) < timedelta(minutes=1)


@pytest.mark.parametrize(("images", "expected"), [((LIGHT, DARK), "fail"), ((LIGHT, LIGHT), "pass")])
def test_the_images_of_one_serial_get_one_part_disposition(server, images, expected):
    replies = server.post(query="?serial=7", fields=make_fields(*images)).json()
    assert [reply["part_disposition"] for reply in replies] == [expected] * 2
    assert replies[0]["disposition"] == "pass"


@pytest.mark.parametrize(("pixel_format", "channel_count"), [("Mono8", 1), ("RGB8", 3)])
def test_a_raw_buffer_gives_the_result_of_its_file(server, pixel_format, channel_count):
    query = f"?pixel_format={pixel_format}&width=64&height=64"
    reply = server.post(bytes([25]) * 64 * 64 * channel_count, query).json()
    assert get_result(reply) == get_result(server.post(DARK).json())


def test_replies_match_the_openapi_document(server):
    document = server.request("GET", "/openapi.json").json()
    response = document["paths"]["/predict"]["post"]["responses"]["200"]
    schema = response["content"]["application/json"]["schema"] | {"components": document["components"]}
    validator, reply = jsonschema.Draft202012Validator(schema), server.post(DARK).json()
    for body in (reply, server.post(LIGHT).json(), server.post(fields=make_fields(DARK, LIGHT)).json()):
        validator.validate(body)
    assert document["components"]["schemas"]["Reply"]["required"] == list(reply)
    invalid_box = reply["detections"][0] | {"box_xyxy": [1, 2, 3]}
    for change in ({"verdict": "ok"}, {"pixels": []}, {"detections": [invalid_box]}):
        assert not validator.is_valid(reply | change)


def test_a_threshold_override_applies_to_its_own_request_only(server):
    assert server.post(LIGHT, "?threshold=0.05").json()["verdict"] == "fail"
    assert server.post(DARK, "?threshold.pit=0.95&threshold=0.05").json()["verdict"] == "pass"
    assert server.post(fields=[*make_fields(DARK), ("threshold", "0.95")]).json()["verdict"] == "pass"
    assert [server.post(image).json()["verdict"] for image in (DARK, LIGHT)] == ["fail", "pass"]


def test_drift_uses_the_models_thresholds_and_is_logged(server, root):
    for _ in range(4):
        replies = server.post(query="?threshold=0.95", fields=make_fields(*[DARK] * 50)).json()
        assert {reply["verdict"] for reply in replies} == {"pass"}
    brightness = server.get_status()["drift"]["brightness"]
    assert brightness == {"distance": pytest.approx(0.9, abs=0.01), "alarm": True, "now": 25, "usual": 127}
    wait_until(lambda: "Drift in brightness" in (root / "server.log").read_text())


MULTIPART = {"Content-Type": "multipart/form-data; boundary=x"}
BAD_REQUESTS = {
    "empty": ({"body": b""}, 400, "not inspected"),
    "truncated": ({"body": LIGHT[:60]}, 400, "not inspected"),
    "wrong field": ({"fields": make_fields(LIGHT) + make_fields(DARK, name="file")}, 400, "field `image`"),
    "a URL": ({"fields": {"image": "http://127.0.0.1:1/a"}}, 400, "not a readable image"),
    "a path": ({"body": __file__}, 400, "not a readable image"),
    "one invalid image of three": ({"fields": make_fields(LIGHT, b"x", LIGHT)}, 400, "Image 2 of 3"),
    "malformed multipart": ({"body": LIGHT, "headers": MULTIPART}, 400, "multipart"),
    "no boundary": ({"body": LIGHT, "headers": {"Content-Type": "multipart/form-data"}}, 400, "no boundary"),
    "multipart as a file": ({"body": encode_multipart_formdata(make_fields(DARK))[0]}, 400, "is multipart"),
    "base64": ({"body": base64.b64encode(DARK)}, 400, "base64"),
    "a data URL": ({"fields": {"image": b"data:image/png;base64," + base64.b64encode(DARK)}}, 400, "base64"),
    "JSON": ({"json": {"image": "abc"}}, 400, "JSON"),
    "unknown form field": ({"fields": [*make_fields(DARK), ("serail", "1")]}, 400, "Unknown option 'serail'"),
    "two serials": ({"body": DARK, "query": "?serial=1&serial=2"}, 400, "given twice"),
    "long serial": ({"body": DARK, "query": "?serial=" + "1" * 201}, 400, "at most 200"),
    "Latin-1 serial": ({"body": DARK, "query": "?serial=%E4"}, 400, "UTF-8"),
    "NUL in a lot": ({"body": DARK, "query": "?lot=a%00b"}, 400, "printable"),
    "raw, no height": ({"body": bytes(9), "query": "?pixel_format=Mono8&width=3"}, 400, "needs all of"),
    "raw, short": ({"body": bytes(8), "query": "?pixel_format=Mono8&width=3&height=3"}, 400, "are 9 bytes"),
    "raw, Bayer": ({"body": bytes(9), "query": "?pixel_format=BayerRG8&width=3&height=3"}, 400, "one of"),
    "raw, negative": ({"body": bytes(9), "query": "?pixel_format=Mono8&width=-3&height=-3"}, 400, "positive"),
    "misspelt option": ({"body": LIGHT, "query": "?treshold=0.1"}, 400, "Unknown option"),
    "unknown class": ({"body": LIGHT, "query": "?threshold.rust=0.1"}, 400, "classes are pit"),
    "empty threshold": ({"body": DARK, "query": "?threshold="}, 400, "must be a number"),
    "NaN threshold": ({"body": DARK, "query": "?threshold=nan"}, 400, "from 0.001 to 1"),
    "zero threshold": ({"body": DARK, "query": "?threshold=0"}, 400, "from 0.001 to 1"),
    "a percentage": ({"body": DARK, "query": "?threshold=50&threshold.pit=0.5"}, 400, "from 0.001 to 1"),
    "too many images": ({"fields": make_fields(*[LIGHT] * (MAX_IMAGES + 1))}, 413, "limit of 64 images"),
    "NaN output": ({"body": WHITE}, 500, "not inspected"),
    "NaN output in a batch": ({"fields": make_fields(WHITE, LIGHT, WHITE)}, 500, "not inspected"),
}


@pytest.mark.parametrize(("request_", "status", "message"), BAD_REQUESTS.values(), ids=BAD_REQUESTS)
def test_an_error_has_no_verdict_and_affects_no_other_request(server, request_, status, message):
    with ThreadPoolExecutor(3) as clients:
        concurrent_responses = clients.map(server.post, [DARK] * 6)
        response = server.post(**request_)
    assert response.status == status
    assert not response.json().keys() & {"verdict", "disposition", "detections"}
    assert message in response.json()["error"]
    assert [other.json()["verdict"] for other in concurrent_responses] == ["fail"] * 6


def test_a_run_of_invalid_frames_raises_an_alarm_until_its_station_recovers(server):
    def get_messages():
        alarms = server.get_status()["alarms"]
        return [alarm["message"] for alarm in alarms if alarm["kind"] == "invalid_frames"]

    server.post(DARK)
    for _ in range(INVALID_RUN_LENGTH):
        assert not get_messages()
        assert server.post(b"x", "?station=L2").json()["reason"] == "unreadable"
        server.post(DARK, "?station=L1")
    (message,) = get_messages()
    assert "station L2" in message
    assert server.get_metric("flawgate_alarm", kind="invalid_frames") == 1
    assert server.get_metric("flawgate_invalid_frames_total", reason="unreadable") >= INVALID_RUN_LENGTH
    server.post(DARK, "?station=L2")
    assert not get_messages()


def test_too_many_pixels_or_bytes_get_413(server):
    assert server.post(png(0, (9000, 9000))).status == 413
    connection = http.client.HTTPConnection(server.url.removeprefix("http://"), timeout=30)
    headers = {"Content-Length": str(MAX_BODY_BYTES + 1), "X-API-Key": server.api_key}
    connection.request("POST", "/predict", headers=headers)
    assert connection.getresponse().status == 413
    connection.close()
    assert server.post(iter([bytes(2**20)] * 129), chunked=True).status == 413


def test_overload_gets_503_with_retry_after_and_the_service_recovers(server):
    fields = make_fields(*[png(25, (1000, 1000))] * MAX_IMAGES)
    with ThreadPoolExecutor(8) as clients:
        responses = list(clients.map(lambda _: server.post(fields=fields), range(8)))
    outcomes = {(response.status, response.headers.get("Retry-After")) for response in responses}
    assert outcomes == {(200, None), (503, "1")}
    assert server.post(DARK).status == 200


@pytest.mark.parametrize("api_key", [None, "another"])
def test_only_the_probes_and_the_page_need_no_api_key(server, api_key):
    client = server._replace(api_key=api_key)
    assert client.post(DARK).status == 401
    expected = {"/status": 401, "/metrics": 401, "/livez": 200, "/readyz": 200, "/": 200, "/schema.json": 404}
    assert {path: client.request("GET", path).status for path in expected} == expected


def test_metrics_count_requests_verdicts_and_classes(server):
    def get_counts():
        return [
            server.get_metric("flawgate_images_total", model="1", verdict="fail"),
            server.get_metric("flawgate_images_total", model="1", verdict="pass"),
            server.get_metric("flawgate_detections_total", label="pit"),
            server.get_metric("flawgate_requests_total", status="400"),
            server.get_metric("flawgate_request_seconds_count"),
        ]

    initial_counts = get_counts()
    for body in (DARK, DARK, LIGHT, b"x"):
        server.post(body)
    assert [new - old for old, new in zip(initial_counts, get_counts(), strict=True)] == [2, 1, 2, 1, 3]
    assert server.get_metric("flawgate_model_version") == 1


def test_twenty_reloads_under_load_lose_no_request_and_each_reply_names_its_model(server, registry, root):
    stop_event = threading.Event()

    def run_client():
        reply_counts = Counter()
        while not stop_event.wait(0.005):
            reply = server.post(DARK).json()
            reply_counts[reply["model"], reply["detections"][0]["label"]] += 1
        return reply_counts

    with ThreadPoolExecutor(4) as pool:
        clients = [pool.submit(run_client) for _ in range(4)]
        try:
            for _ in range(10):
                deploy_version(server, registry, "2")
                registry.roll_back_champion("a test")
                wait_until(lambda: server.get_status()["model"] == "1")
        finally:
            stop_event.set()
    assert all(client.result().keys() == set(LABELS.items()) for client in clients)
    assert (root / "server.log").read_text().count("Now serving version 2") >= 10


def test_a_version_that_fails_its_check_images_is_reported_and_not_served(server, registry, root):
    model = write_stand_in(root / "mismatched", "rust")
    (model / "checks/1.png").write_bytes(LIGHT)
    promote_version(registry, register(registry, model))
    assert "does not reproduce" in wait_until(lambda: server.get_status()["problem"])
    assert server.post(DARK).json()["model"] == "1"
    assert server.get_metric("flawgate_problem") == 1


def test_a_model_card_with_an_unknown_key_is_reported_as_needing_an_upgrade(server, registry, root):
    card = write_stand_in(root / "newer", "rust") / "model.json"
    card.write_text(json.dumps(json.loads(card.read_text()) | {"future_key": {}}))
    promote_version(registry, register(registry, card.parent))
    problem = wait_until(lambda: server.get_status()["problem"])
    assert "'future_key'" in problem
    assert problem.endswith("Upgrade flawgate.")
    assert server.post(DARK).json()["model"] == "1"


def test_a_recreated_registry_with_another_version_1_replaces_the_model(server, registry, root):
    with move_registry_away(root):
        assert "no champion" in wait_until(lambda: server.get_status()["problem"])
        assert server.get_metric("flawgate_problem") == 1
        deploy_version(server, registry, register(registry, write_stand_in(root / "recreated", "rust")))
        assert server.post(DARK).json()["detections"][0]["label"] == "rust"
    wait_until(lambda: server.get_status()["classes"] == ["pit"])


def test_a_killed_worker_restarts_while_the_store_is_down(server, root):
    with move_registry_away(root):
        wait_until(lambda: server.get_status()["problem"])
        assert server.post(DARK).status == 200
        (worker,) = psutil.Process(server.pid).children()
        worker.kill()
        wait_until(lambda: not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE)
        server.reconnect()  # Connections to the dead worker may still be open.
        assert server.post(DARK).json()["verdict"] == "fail"
        assert server.get_status()["problem"]
    wait_until(lambda: server.get_metric("flawgate_problem") == 0)
