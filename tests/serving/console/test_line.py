"""The simulated line and the console, on the demo's workspace: two workers, no key and no further set-up."""

import json
import shutil
import threading
import time
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from itertools import islice

import pytest
from playwright.sync_api import expect

from flawgate.artifacts.digests import compute_checksum
from flawgate.boxes import Box
from flawgate.dataset.versions import open_dataset
from flawgate.demo.line import generate_frames
from flawgate.workspace.layout import WorkspaceLayout
from tests.inference.stand_in import png, register
from tests.registry.publishing import promote_version
from tests.serving.console.cards import set_review_band
from tests.serving.servers import run_server, wait_until
from tests.support import SCRIPTS, command_environment, free_port, run

pytestmark = pytest.mark.end_to_end

CROSS_SITE_SCRIPT = """async ([url, id]) => {
    const load = (tag, attributes) => new Promise((resolve) => {
        const handlers = { onload: () => resolve(true), onerror: () => resolve(false) };
        document.body.append(Object.assign(document.createElement(tag), attributes, handlers));
    });
    const read = (path, options) => fetch(url + path, options).then((reply) => reply.text(), () => "");
    const post = { method: "POST", body: JSON.stringify({ decision: "pass" }) };
    const paths = ["/inspections", `/inspections/${id}`, "/inspections/export", "/reviews", "/models"];
    const texts = await Promise.all([
        ...paths.map((path) => read(path)),
        read(`/reviews/${id}`, { ...post, headers: { "Content-Type": "application/json" } }),
        read(`/reviews/${id}`, { ...post, mode: "no-cors" }),
        read("/predict?serial=cross-site", { ...post, mode: "no-cors" }),
    ]);
    await load("iframe", { src: `${url}/console#inspection?id=${id}` });
    return { text: texts.join(""), hasImage: await load("img", { src: `${url}/inspections/${id}/image` }) };
}"""


@pytest.fixture(scope="module")
def served_workspace(demo_run, tmp_path_factory):
    """The demo's model may need no review band, so the champion is a copy that has one."""
    directory = tmp_path_factory.mktemp("line")
    workspace = WorkspaceLayout(shutil.copytree(demo_run.root, directory / "workspace"))
    workspace.registry.download_model("1", directory / "model")
    set_review_band(directory / "model", 0.125, 0.5)
    promote_version(workspace.registry, register(workspace.registry, directory / "model"))
    return workspace


@pytest.fixture(scope="module")
def server(served_workspace):
    command = [SCRIPTS / "flawgate", "serve", "--workers", "2", "--device", "cpu"]
    with run_server(command, served_workspace.root, command_environment()) as server:
        yield server


@pytest.fixture
def other_site_port(tmp_path):
    (tmp_path / "index.html").write_text("<!doctype html><body>Another site</body>")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as site:
        threading.Thread(target=site.serve_forever).start()
        yield site.server_port
        site.shutdown()


def find_rows(server, query):
    return server.request("GET", f"/inspections?{query}").json()


def test_the_console_shows_the_simulated_line(server, page):
    page.goto(f"{server.url}/console#live?station=simulator")
    options = ["--count", 30, "--rate", 200, "--seed", 42, "--defect-rate", 0.4, "--invalid-rate", 0.1]
    counts = json.loads(run("flawgate", "simulate", "--url", server.url, *options, "--json").stdout)
    expect(page.locator(".latest .serial")).to_have_text("SIM-002A-00030")
    expect(page.locator(".latest .frame canvas")).to_be_visible()

    wait_until(lambda: len(find_rows(server, "station=simulator")) == 30)
    dispositions = {row["serial"]: row["disposition"] for row in find_rows(server, "station=simulator")}
    assert counts == {"total": 30} | {name: [*dispositions.values()].count(name) for name in [*counts][1:]}
    frames = list(islice(generate_frames(0.4, 0.1, seed=42), 30))
    assert {dispositions[frame.serial] for frame in frames if frame.description == "unlit"} == {"invalid"}
    valid_frames = [frame for frame in frames if frame.description != "unlit"]
    matches = [
        (dispositions[frame.serial] == "pass") == (frame.description == "good") for frame in valid_frames
    ]
    assert sum(matches) >= 0.8 * len(matches)


def test_simulate_says_how_to_start_a_service_that_is_not_running():
    result = run("flawgate", "simulate", "--url", f"http://127.0.0.1:{free_port()}", status=1)
    assert "Start the service with `flawgate serve`" in result.stderr


def test_the_drop_page_shows_why_a_frame_is_invalid(server, page):
    page.goto(server.url)
    page.set_input_files("input", {"name": "a.png", "mimeType": "image/png", "buffer": png(0, (128, 128))})
    expect(page.locator(".disposition")).to_have_text("Invalid")
    assert page.text_content(".reasons") == "Too dark"
    assert "was not inspected" in page.text_content(".explanation")


def test_a_review_reaches_label_studio_and_returns_with_its_serial_as_its_part(
    server, served_workspace, page, label_studio
):
    frame = next(generate_frames(1, 0, seed=7))
    # The review band moves with the threshold, to 0.25 ≤ confidence < 1.
    assert server.post(frame.content, "?serial=SN123&threshold=1").json()["disposition"] == "review"
    wait_until(lambda: find_rows(server, "serial=SN123"))
    page.goto(f"{server.url}/console#review")
    for item in server.request("GET", "/reviews").json()["items"][:-1]:
        expect(page.locator(".serial")).to_have_text(item["serial"] or "No serial")
        page.keyboard.press("s")
    expect(page.locator(".serial")).to_have_text("SN123")
    expect(page.get_by_role("button", name="Defective")).to_be_enabled()
    page.keyboard.press("d")
    expect(page.locator(".notice")).to_have_text("SN123Defective")
    [row] = find_rows(server, "serial=SN123")
    assert (row["disposition"], row["review"]["decision"]) == ("review", "fail")

    run("flawgate", "relabel", "push", "--budget", 1, cwd=served_workspace.root)
    [task] = label_studio.tasks()
    image_id = compute_checksum(frame.content)
    assert task["meta"]["flawgate"]["image_id"] == image_id
    label_studio.draw(task, [Box("crack", 10, 10, 30, 30)], 128, 128)
    run("flawgate", "relabel", "pull", cwd=served_workspace.root)
    assert open_dataset(served_workspace.data).entries[image_id].part == "SN123"


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_a_page_of_another_site_can_read_and_change_nothing(server, browser, other_site_port, host):
    frame = next(generate_frames(1, 0, seed=8))
    inspection_id = server.post(frame.content).json()["inspection_id"]
    wait_until(lambda: server.request("GET", f"/inspections/{inspection_id}/image").status == 200)
    with browser.new_context() as context:
        page = context.new_page()
        page.goto(f"http://{host}:{other_site_port}/")
        assert page.evaluate(CROSS_SITE_SCRIPT, [server.url, inspection_id]) == {
            "text": "",
            "hasImage": False,
        }
        assert page.frames[1].locator(".topbar").count() == 0
        time.sleep(1)  # Longer than the log's flush interval.
        assert find_rows(server, "serial=cross-site") == []
        assert not (server.request("GET", f"/inspections/{inspection_id}").json()["review"] or {}).get(
            "decision"
        )
