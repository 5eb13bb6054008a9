import socket

import pytest

from flawgate.artifacts.decision import Publication
from flawgate.errors import FlawgateError
from flawgate.monitoring import webhook
from flawgate.report.webhook import (
    WEBHOOK_URL_VARIABLE,
    notify_champion_warnings,
    notify_failure,
    notify_verdict,
)
from tests.report.runs import dataset_of, model, parts, run_of
from tests.support import free_port, run
from tests.webhook_server import serve_webhook  # noqa: F401


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")


def publication(directory, misses=(), champion="2", **options):
    dataset = dataset_of(directory, parts())
    rival = model(dataset) if misses else None
    decision = run_of(dataset, model(dataset, misses), rival, **options)["decision"]
    return Publication(decision=decision, version="2", champion=champion, is_new=True)


def test_a_promotion_is_posted_once(webhook_server, tmp_path, caplog):
    promoted = publication(tmp_path)
    notify_verdict(promoted)
    (post,) = webhook_server.posts
    reasons = list(promoted.decision.judgement.comparison.reasons)
    assert post.pop("text").replace("\u200b", "").splitlines() == [
        "flawgate: Promote. Candidate small is fit to be the first champion. Version 2 is the new champion.",
        *(f"• {reason}" for reason in reasons),
    ]
    assert post == {
        "event": "verdict",
        "verdict": "promote",
        "reasons": reasons,
        "version": "2",
        "champion": "2",
    }
    assert caplog.messages == []


def test_a_rejection_names_the_champion_that_stays(webhook_server, tmp_path):
    notify_verdict(publication(tmp_path, misses=range(11), champion="1"))
    assert webhook_server.posts[0]["verdict"] == "reject"
    assert "It is kept as version 2. Version 1 stays the champion." in webhook_server.posts[0]["text"]


def test_a_failure_names_the_step_and_pings_nobody(webhook_server):
    message = "See <!channel> @all ~town-square [a](http://example.invalid) www.example.test"
    notify_failure("validate", FlawgateError(message))
    (post,) = webhook_server.posts
    text = post.pop("text")
    assert post == {"event": "failure", "step": "validate", "message": message}
    assert text.startswith("flawgate: The validate step failed.\nSee &lt;")
    assert [
        trigger for trigger in ("<", "@all", "~town", "](", "://", "www.", ".test") if trigger in text
    ] == []


def test_a_failed_stage_of_a_run_reaches_the_webhook(webhook_server, tmp_path):
    (tmp_path / "params.yaml").write_text("gaet: {}\n")
    (tmp_path / "dvc.yaml").touch()
    (tmp_path / ".dvc").mkdir()
    result = run("flawgate", "settings", cwd=tmp_path, status=1, DVC_STAGE="settings")
    (post,) = webhook_server.posts
    assert post["step"] == "settings"
    assert "gaet" in post["message"]
    assert post["message"] in result.stderr


def test_with_no_url_nothing_is_said(monkeypatch, caplog):
    monkeypatch.delenv(WEBHOOK_URL_VARIABLE, raising=False)
    notify_failure("train", MemoryError())
    assert caplog.messages == []


def get_warning(caplog):
    notify_failure("train", MemoryError())
    [err] = caplog.messages
    assert "s3cret" not in err
    assert "127.0.0.1" not in err
    return err


@pytest.mark.parametrize("status", [302, 403, 500])
def test_a_refusal_is_a_warning(webhook_server, caplog, status):
    webhook_server.status = status
    assert f"answered with status {status}" in get_warning(caplog)
    assert len(webhook_server.posts) == 1


def test_a_server_that_is_down_is_a_warning(monkeypatch, caplog):
    monkeypatch.setenv(WEBHOOK_URL_VARIABLE, f"http://127.0.0.1:{free_port()}/s3cret")
    assert "could not be reached (ConnectionRefusedError)" in get_warning(caplog)


def test_a_silent_server_is_a_warning(monkeypatch, caplog):
    monkeypatch.setattr(webhook, "TIMEOUT_S", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv(WEBHOOK_URL_VARIABLE, f"http://127.0.0.1:{silent.getsockname()[1]}/s3cret")
        assert "did not answer in 0.1 s" in get_warning(caplog)


@pytest.mark.parametrize("url", ["127.0.0.1:{}/s3cret", "http://127.0.0.1:{}/s3cret x", "http://[/s3cret"])
def test_a_malformed_url_is_a_warning(webhook_server, monkeypatch, caplog, url):
    monkeypatch.setenv(WEBHOOK_URL_VARIABLE, url.format(webhook_server.server_port))
    assert "is not a valid http or https URL" in get_warning(caplog)


def test_a_missed_limit_is_an_event(webhook_server):
    notify_champion_warnings("3", ())
    notify_champion_warnings("3", ("Escape rate is 27%",))
    (post,) = webhook_server.posts
    assert (post["event"], post["champion"], post["reasons"]) == ("limit", "3", ["Escape rate is 27%"])
