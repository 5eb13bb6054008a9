"""A page in the Chromium that is on PATH."""

import shutil

import pytest

# Without these, Chromium calls home as it starts.
QUIET_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


# Not for the session: while Playwright runs it holds the event loop, and asyncio.run fails in other tests.
@pytest.fixture(scope="module")
def browser():
    executable = shutil.which("chromium")
    if not executable:
        pytest.skip("chromium is not on PATH")
    from playwright.sync_api import sync_playwright

    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=executable, args=QUIET_FLAGS) as chromium,
    ):
        yield chromium


@pytest.fixture
def page(browser):
    with browser.new_context() as context:
        yield context.new_page()
