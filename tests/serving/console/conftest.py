import pytest
from playwright.sync_api import expect

TIMEOUT_MS = 60_000

expect.set_options(timeout=TIMEOUT_MS)


@pytest.fixture
def page(page):
    """A page that must raise no script error and violate no Content-Security-Policy."""
    errors = []
    page.set_default_timeout(TIMEOUT_MS)
    page.on("pageerror", lambda error: errors.append(error.stack))
    page.on(
        "console", lambda message: "Content Security Policy" in message.text and errors.append(message.text)
    )
    yield page
    assert errors == []
