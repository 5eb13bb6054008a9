"""The real BentoML server, on the demo's trained model."""

import io
import json
import shutil
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from xml.etree import ElementTree

import psutil
import pytest
from PIL import Image, ImageEnhance, ImageFilter

from flawgate.dataset.versions import open_dataset
from flawgate.monitoring.drift import WINDOW_FRAMES
from flawgate.monitoring.frames import list_captured_frames
from flawgate.serving.replies import ReplyIdentity
from flawgate.storage.store import open_store
from flawgate.workspace.layout import WorkspaceLayout
from tests.demo_run import guarded_environment
from tests.serving.servers import run_server, wait_until
from tests.support import SCRIPTS, command_environment, run


@pytest.fixture(scope="module")
def served_workspace(demo_run, tmp_path_factory):
    root = shutil.copytree(demo_run.root, tmp_path_factory.mktemp("service") / "workspace")
    with (root / "params.yaml").open("a") as settings:
        settings.write("\ncapture:\n  enabled: true\n  random_share: 1.0\n")
    return WorkspaceLayout(root)


@pytest.fixture(scope="module")
def server(served_workspace, tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    command = [SCRIPTS / "flawgate", "serve", "--workers", "1", "--device", "cpu"]
    with run_server(command, served_workspace.root, guarded_environment(home)) as server:
        yield server
    log = [entry.split() for entry in (home / "network.log").read_text().splitlines()]
    # BentoML's process manager resolves the local host name.
    assert {host for event, host, *_ in log if event == "blocked"} <= {socket.gethostname()}


@pytest.fixture(scope="module")
def images(served_workspace):
    return sorted((served_workspace.build / "samples").glob("*.bmp"))


def test_replies_are_correct_and_equal_those_of_predict(server, served_workspace, images):
    result = run("flawgate", "predict", *images, "--json", "--device", "cpu", cwd=served_workspace.root)

    def request_result(image):
        reply = server.post(image.read_bytes()).json()
        return {key: value for key, value in reply.items() if key not in ReplyIdentity.__annotations__}

    sequential_replies = list(map(request_result, images))
    with ThreadPoolExecutor(8) as clients:
        assert list(clients.map(request_result, images * 8)) == sequential_replies * 8
    expected_output = [
        {"image": str(image), **reply} for image, reply in zip(images, sequential_replies, strict=True)
    ]
    assert expected_output == json.loads(result.stdout)
    expected_labels = [
        {name.text for name in ElementTree.parse(image.with_suffix(".xml")).iter("name")} for image in images
    ]
    detected_labels = [{box["label"] for box in reply["detections"]} for reply in sequential_replies]
    assert (
        sum(actual == expected for actual, expected in zip(detected_labels, expected_labels, strict=True))
        >= len(images) - 2
    )
    assert [reply["verdict"] for reply in sequential_replies] == [
        "fail" if labels else "pass" for labels in detected_labels
    ]


def test_the_precision_that_was_gated_is_the_one_served(server, served_workspace):
    gated_precision = json.loads(served_workspace.registry.read_file("1", "model.json")).get(
        "precision", "float32"
    )
    assert (
        server.get_status().items()
        >= {"device": "cpu", "precision": gated_precision, "problem": None}.items()
    )


def test_frames_are_captured_when_capture_is_enabled(server, served_workspace, images):
    content = images[1].read_bytes()
    server.post(content)
    store = open_store(served_workspace.settings.store, served_workspace.root)
    wait_until(
        lambda: content in [store.read(frame.key) for frame in list_captured_frames(store)],
        timeout_seconds=20,
    )
    assert server.get_status()["capture"] == {"problem": None}


@pytest.mark.parametrize(
    ("transform", "measure"),
    [
        pytest.param(lambda image: image, None, id="the test images"),
        pytest.param(lambda image: ImageEnhance.Brightness(image).enhance(0.75), "brightness", id="dimmer"),
        pytest.param(
            lambda image: image.filter(ImageFilter.GaussianBlur(1.5)), "sharpness", id="out of focus"
        ),
    ],
)
def test_a_shift_raises_the_drift_gauge_within_200_frames(server, served_workspace, transform, measure):
    dataset, frames = open_dataset(served_workspace.data), []
    for sample in dataset.in_split("test"):
        transform(Image.fromarray(dataset.pixels(sample))).save(content := io.BytesIO(), "BMP")
        frames.append(content.getvalue())
    assert WINDOW_FRAMES == 200
    with ThreadPoolExecutor(3) as clients:
        list(clients.map(server.post, (frames * WINDOW_FRAMES)[:WINDOW_FRAMES]))
    if measure:
        assert server.get_metric("flawgate_drift_alarm", measure=measure) == 1
        assert server.get_metric("flawgate_drift", measure=measure) > 0.4
    else:
        assert server.get_metric("flawgate_drift_alarm") == 0
        assert 0 < server.get_metric("flawgate_drift", measure="brightness") < 0.2


def test_a_port_in_use_gives_a_clear_error(served_workspace):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        result = run(
            "flawgate", "serve", "--port", listener.getsockname()[1], cwd=served_workspace.root, status=1
        )
    assert "Choose another --port" in result.stderr


def test_a_non_loopback_address_requires_an_api_key(served_workspace):
    result = run(
        "flawgate", "serve", "--host", "0.0.0.0", cwd=served_workspace.root, status=1, FLAWGATE_API_KEY=" "
    )
    assert "Set FLAWGATE_API_KEY" in result.stderr


# Hides connection installed package that the Bento does not pin, flawgate's own checkout included.
ONLY_PINNED = """
import importlib.metadata, re, sys
pinned = set(re.findall(r"^[a-z0-9-]+", open({requirements!r}).read(), re.MULTILINE))
for module, distributions in importlib.metadata.packages_distributions().items():
    names = {{re.sub(r"[-_.]+", "-", name).lower() for name in distributions}}
    if module != "flawgate" and not pinned & names:
        sys.modules.setdefault(module, None)
sys.path[:] = [path for path in sys.path if path != {source!r}]
"""


def test_the_bento_serves_with_only_its_own_requirements_and_no_workspace(served_workspace, images, tmp_path):
    run("flawgate", "models", "bento", "1", "--out", tmp_path / "a.bento", cwd=served_workspace.root)
    run("bentoml", "import", tmp_path / "a.bento", BENTOML_HOME=str(tmp_path / "home"))
    bento = tmp_path / "home/bentos/flawgate/1"
    assert {path.name for path in (bento / "src").iterdir()} == {"flawgate", "bundled", "bentofile.yaml"}
    image_paths = [path for path in bento.rglob("*") if path.suffix in (".bmp", ".png", ".jpg")]
    assert {path.parent for path in image_paths} == {bento / "src/bundled/1/checks"}
    requirements = bento / "env/python/requirements.txt"
    assert not {"torch", "ultralytics", "dvc"} & {
        row.split("=")[0] for row in requirements.read_text().split()
    }
    source = str(Path(__file__).parents[2] / "src")
    (tmp_path / "sitecustomize.py").write_text(
        ONLY_PINNED.format(requirements=str(requirements), source=source)
    )
    environment = command_environment(
        BENTOML_HOME=str(tmp_path / "home"),
        PYTHONPATH=str(tmp_path),
        FLAWGATE_REGISTRY=str(tmp_path / "registry"),
        FLAWGATE_WORKERS="1",
    )
    import_attempt = subprocess.run(
        [sys.executable, "-c", "import ultralytics"], env=environment, capture_output=True
    )
    assert import_attempt.returncode == 1

    with run_server([SCRIPTS / "bentoml", "serve", "flawgate:1"], tmp_path, environment) as server:
        reply = server.post(images[0].read_bytes()).json()
        assert (reply["model"], reply["verdict"]) == ("1", "fail")
        listening = [
            connection
            for connection in psutil.Process(server.pid).net_connections()
            if connection.status == "LISTEN"
        ]
        assert {connection.laddr.ip for connection in listening} == {"127.0.0.1"}
        assert server.get_status()["capture"] is None

        assert "no champion" in server.get_status()["problem"]
        (tmp_path / "registry").symlink_to(served_workspace.registry.url)
        wait_until(lambda: server.get_status()["problem"] is None)
