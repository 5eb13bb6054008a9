"""A labeller's work in Chromium."""

import numpy as np
import pytest

from flawgate.imaging.decode import decode
from flawgate.inspection.inspector import Inspector
from tests.label_studio_server import EMAIL
from tests.labelling.line import HEIGHT, WIDTH, encoded, surface

NAME = "<b>$image & co.tif"


def extent(mask, shown):
    """The corners of what `mask` marks on the screen, in the image's own pixels."""
    rows, columns = np.nonzero(mask)
    zoom = shown["width"] / WIDTH
    return [columns.min() / zoom, rows.min() / zoom, columns.max() / zoom, rows.max() / zoom]


def test_a_task_shows_its_boxes_in_place_and_what_is_submitted_comes_back(line, label_studio, page, tmp_path):
    line.add({NAME: encoded(surface(1).astype(np.uint16) * 16, ".tif")})
    line.push()
    [task] = label_studio.tasks()
    [served] = (
        Inspector.load(line.registry.fetch_model("1", tmp_path), "1")
        .inspect_image(line.dataset.pixels(line.sample(NAME)), check_frame=False)
        .detections
    )

    page.route(lambda url: not url.startswith(f"{label_studio.url}/"), lambda route: route.abort())
    page.set_viewport_size({"width": 1400, "height": 800})
    page.set_default_timeout(90_000)
    page.goto(f"{label_studio.url}/user/login/?next=/projects/{task['project']}/data?labeling=1")
    page.fill("#email", EMAIL)
    page.fill("#password", label_studio.password)
    page.click("button[type=submit]")
    page.get_by_text(NAME, exact=True).wait_for()
    page.get_by_text(task["data"]["reason"]).wait_for()
    stage = page.locator(".konvajs-content")
    stage.screenshot()  # Waits until the layout has settled.
    shown, visible = page.locator("img[alt=image]").bounding_box(), stage.bounding_box()
    assert shown["width"] <= visible["width"] + 1
    assert shown["height"] == pytest.approx(shown["width"] * HEIGHT / WIDTH, abs=1)
    screen = decode(page.screenshot(clip=shown)).astype(int)
    assert extent(screen.max(axis=2) < 35, shown) == pytest.approx([90, 40, 120, 60], abs=1)
    assert extent(screen[..., 0] - screen[..., 1] > 100, shown) == pytest.approx(served.xyxy, abs=1)

    def move_to(x, y):
        page.mouse.move(
            shown["x"] + x * shown["width"] / WIDTH, shown["y"] + y * shown["height"] / HEIGHT, steps=3
        )

    page.keyboard.press("1")
    move_to(10, 10)
    page.mouse.down()
    move_to(40, 30)
    page.mouse.up()
    page.screenshot(path=tmp_path / "task.png")
    with page.expect_response(lambda response: "/annotations" in response.url and response.status == 201):
        page.get_by_text("Submit", exact=True).click()

    assert line.pull().labelled == (NAME,)
    drawn, untouched = line.sample(NAME).boxes
    assert drawn.xyxy == pytest.approx((10, 10, 40, 30), abs=1)
    assert untouched.xyxy == pytest.approx(served.xyxy, abs=0.01)
