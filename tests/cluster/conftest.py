import pytest

from flawgate.report.webhook import WEBHOOK_URL_VARIABLE
from tests.cluster.services import GitHandler, WebhookHandler, serve_http


@pytest.fixture
def webhook(monkeypatch):
    with serve_http(WebhookHandler, events=[]) as server:
        monkeypatch.setenv(WEBHOOK_URL_VARIABLE, server.url)
        monkeypatch.setenv("no_proxy", "*")
        yield server


@pytest.fixture
def git_url(tmp_path, monkeypatch):
    """The HTTP URL of `tmp_path`/origin.git."""
    monkeypatch.setenv("no_proxy", "*")
    with serve_http(GitHandler, directory=tmp_path) as server:
        yield f"{server.url}/origin.git"
