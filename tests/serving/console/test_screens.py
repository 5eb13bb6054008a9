"""The console in Chromium, against a real service with two workers and an API key, on a stub model."""

import csv
import re
import sys
from contextlib import ExitStack, contextmanager
from datetime import datetime, timedelta
from urllib.parse import urlencode, urlsplit
from uuid import uuid4
from zoneinfo import ZoneInfo

import psutil
import pytest
from playwright.sync_api import expect
from scipy.stats import binom

from flawgate.monitoring.log.writer import LogWriter
from flawgate.registry.registry import open_registry
from flawgate.settings.inspection_log import InspectionLogSettings
from flawgate.settings.store import StoreSettings
from tests.inference.stand_in import DARK, LIGHT, png, write_stand_in
from tests.registry.publishing import make_judgement, make_lineage, promote_version, write_dummy_model
from tests.serving.console.cards import set_review_band
from tests.serving.servers import run_server, wait_until
from tests.support import command_environment, run

pytestmark = pytest.mark.end_to_end


API_KEY = "a test's key"
MARKUP = "<img src=x onerror=alert(1)><b>'\"&amp;#?%41"
LABEL = f"dent{MARKUP}"
UNCERTAIN = png(150)
"""A confidence of 0.4, which is in the review band."""
REPORT = b"""<style>h1 { color: rgb(1, 2, 3) }</style><h1>Stored report</h1>
<a href="#end">To the end</a><p style="height: 3000px"></p><h2 id="end">The end</h2>
<script>document.querySelector("h1").textContent = "The script ran"</script>"""


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("console")


@pytest.fixture(scope="module")
def registry(root):
    """Version 1 is the champion, and has a report. Version 2 was rejected, and has no test score."""
    registry, directory = open_registry(StoreSettings(), root), write_stand_in(root / "model", LABEL)
    set_review_band(directory, 0.3, 0.5, mm_per_px=0.1)
    registry.register_model(directory, lambda *_: b"", make_lineage("first"), make_judgement("first"), REPORT)
    rejection = make_judgement(MARKUP, "reject", scored=False)
    registry.register_model(*write_dummy_model(root, "second"), make_lineage(MARKUP), rejection)
    promote_version(registry, "1", reason=MARKUP)
    return registry


@pytest.fixture(scope="module")
def server(registry, root):
    environment = command_environment(
        FLAWGATE_REGISTRY=registry.url,
        FLAWGATE_API_KEY=API_KEY,
        FLAWGATE_WORKERS="2",
        FLAWGATE_LOG_URL=str(root / "log.sqlite"),
        TMPDIR=str(root),
    )
    with run_server([sys.executable, "-m", "flawgate.serving"], root, environment) as server:
        yield server


@pytest.fixture
def station():
    """A station of this test's own."""
    return uuid4().hex[:8]


@pytest.fixture
def empty_queue(server):
    for item in server.request("GET", "/reviews?limit=1000").json()["items"]:
        server.request("POST", f"/reviews/{item['inspection_id']}", json={"decision": "pass"})


def open_page(page, server, path, **parameters):
    page.goto(f"{server.url}{path}?{urlencode(parameters)}".rstrip("?"))
    enter_key(page, API_KEY)


def enter_key(page, api_key):
    page.get_by_label("API key").fill(api_key)
    page.keyboard.press("Enter")


def inspect_part(server, content, **tags):
    """Return the inspection's ID, once it is in the log. A new connection can go to either worker."""
    server.reconnect()
    inspection_id = server.post(content, f"?{urlencode(tags)}").json()["inspection_id"]
    wait_until(lambda: server.request("GET", f"/inspections/{inspection_id}").status == 200)
    return inspection_id


def get_review(server, inspection_id):
    return server.request("GET", f"/inspections/{inspection_id}").json()["review"]


def read_pixel(canvas, x, y):
    """Return the RGB value at a position in the stub model's 64 × 64 frame."""
    script = """(canvas, [x, y]) =>
        [...canvas.getContext("2d").getImageData(x * canvas.width / 64, y * canvas.height / 64, 1, 1).data]"""
    return canvas.evaluate(script, [x, y])[:3]


def wait_for_review_item(page, title):
    expect(page.locator(".serial")).to_have_text(title)
    expect(page.get_by_role("button", name="Good")).to_be_enabled()


@contextmanager
def suspend_workers(server):
    with ExitStack() as stack:
        for process in psutil.Process(server.pid).children(recursive=True):
            process.suspend()
            stack.callback(process.resume)
        yield


def test_live_shows_each_part_with_its_image_and_the_counts_of_the_shift(server, page, station):
    # One shift a day, whose boundary is 12 hours away.
    open_page(
        page, server, "/console#live", station=station, shifts=f"{datetime.now() + timedelta(0.5):%H:%M}"
    )
    expect(page.locator(".latest")).to_contain_text("Waiting for the first part")
    canvas = page.locator(".latest .frame canvas")
    for serial, content, disposition, grey, box_color in [
        ("A", LIGHT, "Pass", 225, [225, 225, 225]),
        ("B", DARK, "Fail", 25, [255, 59, 48]),
        ("C", LIGHT, "Pass", 225, [225, 225, 225]),
        ("D", UNCERTAIN, "Review", 150, [255, 176, 32]),
    ]:
        inspect_part(server, content, serial=serial, station=station)
        expect(page.locator(".latest .serial")).to_have_text(serial)
        assert page.text_content(".latest .disposition") == disposition
        assert read_pixel(canvas, 50, 50) == pytest.approx([grey] * 3, abs=2)
        assert read_pixel(canvas, 8.5, 8) == pytest.approx(box_color, abs=2)
    assert page.text_content(".latest .size") == "1.60 × 3.20 mm"

    inspect_part(server, b"not an image", serial="E", station=station)
    inspect_part(server, DARK, serial="F", station="another station")
    expect(page.locator(".latest .disposition")).to_have_text("Invalid")
    expect(page.locator(".tile strong")).to_have_text(["50.0%", "5", "2", "1", "1", "1"])
    expect(page.locator(".card .badge")).to_have_text(["Invalid", "Review", "Fail"])
    expect(page.locator(".pareto .label")).to_have_text([LABEL])
    expect(page.locator(".control h2")).to_contain_text("Reject rate 50.0%")
    page.locator(".card").last.click()
    expect(page.locator(".stacked .serial")).to_have_text("B")


def test_a_run_of_invalid_frames_raises_an_alarm_that_a_valid_frame_clears(server, page):
    open_page(page, server, "/console")
    for _ in range(5):
        server.post(b"not an image", f"?{urlencode({'station': MARKUP})}")
    alarm = page.locator(".alarm", has_text="Invalid frames")
    expect(alarm).to_contain_text(MARKUP)
    inspect_part(server, LIGHT, station=MARKUP)
    expect(alarm).to_have_count(0)


def test_a_service_that_hangs_is_shown_as_disconnected_until_it_responds(server, page):
    open_page(page, server, "/console")
    expect(page.locator("#connection")).to_have_text("Connected")
    with suspend_workers(server):
        expect(page.locator("#connection")).to_have_text("Disconnected")
        expect(page.locator("#alarms")).to_contain_text("did not respond within 4 s")
        expect(page.locator(".latest")).to_have_css("filter", "grayscale(1)")
    inspect_part(server, DARK, serial="after the outage")
    expect(page.locator(".latest .serial")).to_have_text("after the outage")
    expect(page.locator("#connection")).to_have_text("Connected")
    expect(page.locator(".latest")).to_have_css("filter", "none")


def test_history_finds_a_part_by_its_serial_and_shows_its_image(server, page, station):
    inspection_id = inspect_part(server, DARK, serial="SN123", station=station, lot="L7")
    inspect_part(server, LIGHT, serial="SN1234", station=station)
    open_page(page, server, "/console#history")
    page.get_by_label("Serial").fill("SN123")
    page.keyboard.press("Enter")
    expect(page.locator("tbody td:nth-child(2)")).to_have_text(["SN123"])
    page.click("tbody tr")
    expect(page.locator(".record")).to_contain_text(inspection_id)
    assert page.locator("dd").all_text_contents()[:5] == ["SN123", station, "L7", "1", "64 × 64 px"]
    assert read_pixel(page.locator(".frame canvas"), 50, 50) == pytest.approx([25] * 3, abs=2)
    for expected_color in ([25] * 3, [255, 59, 48]):  # The zoomed view has no boxes.
        page.click(".frame")
        assert read_pixel(page.locator(".frame canvas"), 8.5, 8) == pytest.approx(expected_color, abs=2)
    with page.expect_download() as download:
        page.get_by_role("button", name="Download image").click()
    assert download.value.path().read_bytes() == DARK

    page.get_by_role("button", name="Good").click()
    expect(page.locator("dd .badge")).to_have_text("Good")
    assert get_review(server, inspection_id)["decision"] == "pass"
    assert page.text_content(".disposition") == "Fail"


def test_history_filters_pages_and_exports(server, browser, station):
    for number in range(52):
        server.post(LIGHT, f"?serial=P{number}&station={station}")
    inspect_part(server, DARK, serial="defective", station=station)
    wait_until(lambda: len(server.request("GET", f"/inspections?station={station}").json()) == 53)
    with browser.new_context(timezone_id="Asia/Kathmandu") as context:
        page = context.new_page()
        serials = page.locator("tbody td:nth-child(2)")
        open_page(page, server, "/console#history", station=station)
        expect(serials).to_have_count(50)
        page.get_by_role("button", name="Load older").click()
        expect(serials).to_have_count(53)
        assert len(set(serials.all_text_contents())) == 53
        expect(page.get_by_role("button", name="Load older")).to_be_hidden()
        with page.expect_download() as download:
            page.get_by_role("button", name="Export CSV").click()
        with download.value.path().open(encoding="utf-8-sig") as file:
            assert {row["serial"] for row in csv.DictReader(file)} == set(serials.all_text_contents())

        now = datetime.now(ZoneInfo("Asia/Kathmandu"))
        earlier, later = (f"{now + timedelta(minutes=offset):%Y-%m-%dT%H:%M}" for offset in (-30, 30))
        for filters, expected_serials in [
            ({"disposition": "fail", "since": earlier, "until": later}, ["defective"]),
            ({"since": later}, []),
            ({"class": LABEL}, ["defective"]),
            ({"until": earlier}, []),
        ]:
            page.goto(f"{server.url}/console#history?{urlencode({'station': station, **filters})}")
            expect(page.locator(".results")).to_contain_text(
                "1 inspection" if expected_serials else "No inspection"
            )
            assert serials.all_text_contents() == expected_serials


def test_review_settles_one_part_for_each_key_press(server, page, empty_queue):
    first, second, third = (inspect_part(server, UNCERTAIN, serial=serial) for serial in ("R1", "R2", "R3"))
    open_page(page, server, "/console#review")
    wait_for_review_item(page, "R1")
    page.get_by_label("Reviewer").press_sequentially("night shift g d\n")
    page.keyboard.press("Control+g")
    page.keyboard.down("d")
    wait_for_review_item(page, "R2")
    page.keyboard.down("d")  # Auto-repeat.
    page.keyboard.up("d")
    page.keyboard.press("s")
    wait_for_review_item(page, "R3")
    assert [get_review(server, part)["decision"] for part in (first, second, third)] == ["fail", None, None]

    page.keyboard.press("c")
    wait_for_review_item(page, "R1")
    page.keyboard.press("g")
    wait_for_review_item(page, "R3")
    assert get_review(server, first).items() >= {"decision": "pass", "reviewer": "night shift g d"}.items()

    server.request("POST", f"/reviews/{third}", json={"decision": "fail"})
    page.keyboard.press("g")
    wait_for_review_item(page, "R2")
    expect(page.locator("main .alert")).to_contain_text("The decision was not recorded")
    page.get_by_role("button", name="Defective").click()
    expect(page.locator("main")).to_contain_text("Nothing to review")
    assert [get_review(server, part)["decision"] for part in (first, second, third)] == [
        "pass",
        "fail",
        "fail",
    ]


def test_a_shadow_sample_is_reviewed_blind(server, page, root, empty_queue):
    inspection_id = inspect_part(server, DARK, serial="sampled")
    writer = LogWriter(InspectionLogSettings(url=str(root / "log.sqlite")))
    writer.request_review(inspection_id, DARK, "trial")
    writer.stop()
    open_page(page, server, "/console#review")
    wait_for_review_item(page, "Blind sample")
    assert read_pixel(page.locator(".frame canvas"), 8.5, 8) == pytest.approx([25] * 3, abs=2)
    assert page.text_content("aside .findings") == "This review is blind: what the models found is hidden."
    assert page.text_content(".disposition") == "Review"
    page.keyboard.press("d")
    expect(page.locator(".notice")).to_have_text("Blind sampleDefective")
    assert get_review(server, inspection_id)["decision"] == "fail"


def test_markup_in_serials_stations_and_classes_stays_text_on_every_screen(server, page, empty_queue):
    serial, station = f"serial{MARKUP}", f"station{MARKUP}"
    inspect_part(server, DARK, serial=serial, station=station)
    inspection_id = inspect_part(server, UNCERTAIN, serial=serial, station=station, lot=MARKUP)
    open_page(page, server, "/console")
    for fragment, expected_texts in [
        (f"live?{urlencode({'station': station})}", [serial, station, LABEL]),
        (f"history?{urlencode({'serial': serial, 'class': LABEL})}", [serial, station, LABEL]),
        ("models", [f"Because of {MARKUP}."]),
        (f"inspection?id={inspection_id}", [serial, station, LABEL]),
        ("review", [serial, station, LABEL]),
    ]:
        page.goto(f"{server.url}/console#{fragment}")
        expect(page.locator("main")).to_have_class(re.compile(fragment[:4].replace("insp", "history")))
        for text in expected_texts:
            expect(page.locator("main")).to_contain_text(text)
        assert page.locator("main img, main b").count() == 0
    assert "TrustedHTML" in page.evaluate(
        "try { document.body.innerHTML = '<b>' } catch (error) { error.message }"
    )


def test_models_lists_the_verdicts_and_opens_a_report_without_its_scripts(server, page):
    open_page(page, server, "/console#models")
    expect(page.locator(".version")).to_have_text(["2", "1★ Champion"])
    assert page.locator(".versions .badge").all_text_contents() == ["Reject", "Promote"]
    assert page.locator(".versions td:nth-child(6)").all_text_contents() == ["–", "50.0%"]
    expect(page.locator(".score", has_text="Escape rate").locator(".point")).to_have_text(
        ["Version 1: 50.0%"]
    )
    expect(page.locator(".shadow")).to_contain_text("No challenger")
    page.get_by_role("link", name="Report").click()
    heading = page.frame_locator("iframe").locator("h1")
    expect(heading).to_have_css("color", "rgb(1, 2, 3)")
    assert heading.text_content() == "Stored report"
    page.frame_locator("iframe").get_by_role("link").click()
    expect(page.frame_locator("iframe").locator("h2")).to_be_in_viewport()


@pytest.mark.parametrize("path", ["2/reports/1", "1/reports/2", "9/reports/1", "1/reports/x", "x/reports/1"])
def test_a_missing_report_is_404(server, path):
    response = server.request("GET", f"/models/{path}")
    assert (response.status, list(response.json())) == (404, ["error"])


def test_the_key_is_needed_for_all_data_and_is_sent_only_in_a_header(server, page):
    inspection_id = inspect_part(server, DARK, serial="private")
    for path in (
        "/models",
        "/models/1/reports/1",
        "/shadow",
        "/reviews",
        f"/inspections/{inspection_id}/image",
    ):
        assert server._replace(api_key=None).request("GET", path).status == 401
    requests = []
    page.on("request", lambda request: requests.append(request))
    page.goto(f"{server.url}/console")
    enter_key(page, "wrong ключ")
    expect(page.locator("dialog")).to_contain_text("rejected that key")
    assert page.locator(".serial, .card, .tile").count() == 0
    enter_key(page, API_KEY)
    expect(page.locator(".latest .serial")).to_have_text("private")
    page.reload()
    expect(page.locator(".latest .frame canvas")).to_be_visible()
    assert {urlsplit(request.url).netloc for request in requests} == {urlsplit(server.url).netloc}
    assert [request.url for request in requests if "key" in request.url] == []
    assert page.context.storage_state() == {"cookies": [], "origins": []}


def test_the_drop_page_shows_the_disposition_or_the_error(server, page):
    page.goto(server.url)
    script = """(bytes) => {
        const transfer = new DataTransfer();
        transfer.items.add(new File([new Uint8Array(bytes)], "part.png"));
        return transfer;
    }"""
    page.dispatch_event("label", "drop", {"dataTransfer": page.evaluate_handle(script, list(DARK))})
    enter_key(page, API_KEY)
    expect(page.locator(".disposition")).to_have_text("Fail")
    assert page.locator("li .label").all_text_contents() == [LABEL]
    assert read_pixel(page.locator(".frame canvas"), 8.5, 8) == [255, 59, 48]
    for content, expected_text in [(UNCERTAIN, "Review"), (LIGHT, "Pass"), (b"x", "Not inspected")]:
        page.set_input_files(
            "input[type=file]", {"name": "a.png", "mimeType": "image/png", "buffer": content}
        )
        expect(page.locator(".disposition, .alert")).to_contain_text(expected_text)
    assert page.locator("li, canvas").count() == 0


def test_simulate_refuses_a_model_that_is_not_the_demos(server):
    arguments = ("flawgate", "simulate", "--url", server.url, "--count", "1")
    assert "reads it from FLAWGATE_API_KEY" in run(*arguments, status=1).stderr
    assert "does not run the demo's model" in run(*arguments, status=1, FLAWGATE_API_KEY=API_KEY).stderr
    assert server.request("GET", "/inspections?station=simulator").json() == []


def call_function(page, server, module, name, *arguments):
    page.goto(server.url)
    script = "async ([module, name, values]) => (await import(`/console/${module}.js`))[name](...values)"
    return page.evaluate(script, [module, name, arguments])


@pytest.mark.parametrize(
    ("subgroups", "expected_flags"),
    [
        pytest.param([(400, 30), (100, 5), (100, 25)], [False, False, True], id="a high rate"),
        pytest.param([(10**6, 50_000), (10**6, 46_000)], [True, True], id="large subgroups"),
        pytest.param([(5000, 5), (20, 1), (20, 0)], [False, False, False], id="one reject at a low rate"),
        pytest.param([(200, 14), (1, 1)], [False], id="a subgroup that has just begun"),
        pytest.param([(200, 2), (4, 4)], [False, True], id="a new subgroup that is out of control"),
        pytest.param([(9, 0), (9, 0)], [False, False], id="no rejects"),
    ],
)
def test_control_limits_are_binomial_quantiles(server, page, subgroups, expected_flags):
    buckets = [
        {
            "start": f"2027-01-08T10:0{minute}Z",
            "pass": size - count,
            "review": count // 2,
            "fail": count - count // 2,
        }
        for minute, (size, count) in enumerate(subgroups)
    ]
    chart = call_function(page, server, "shift", "computeControlChart", buckets)
    sizes, counts = zip(*subgroups, strict=True)
    assert chart["mean"] == pytest.approx(sum(counts) / sum(sizes))
    assert [point["isOutOfControl"] for point in chart["points"]] == expected_flags
    for point, size in zip(chart["points"], sizes, strict=False):
        expected_limits = binom.ppf([0.00135, 0.99865], size, chart["mean"]) / size
        assert [point["lowerLimit"], point["upperLimit"]] == pytest.approx(expected_limits)


def test_a_yield_is_never_rounded_to_100_percent(server, page):
    texts = [
        call_function(page, server, "format", "formatPercent", value) for value in (1, 0.99999, 1e-6, 0, None)
    ]
    assert texts == ["100.0%", "99.9%", "0.1%", "0.0%", "–"]


def test_a_shift_spans_midnight_and_a_change_to_summer_time(server, browser):
    with browser.new_context(timezone_id="Europe/Berlin") as context:
        page = context.new_page()
        for starts, now, expected_start, expected_end in [
            ("06:00, 14:00, 22:00", "2027-01-08T05:00Z", "2027-01-08T05:00Z", "2027-01-08T13:00Z"),
            ("22:00,6:00", "2027-03-28T02:00Z", "2027-03-27T21:00Z", "2027-03-28T04:00Z"),
            ("07:30", "2027-01-08T06:29Z", "2027-01-07T06:30Z", "2027-01-08T06:30Z"),
        ]:
            shift = call_function(page, server, "shift", "findShift", starts, datetime.fromisoformat(now))
            assert [shift["start"], shift["end"]] == [
                *map(datetime.fromisoformat, (expected_start, expected_end))
            ]
