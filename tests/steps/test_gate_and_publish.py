import dataclasses
from pathlib import Path

import pytest

from flawgate.artifacts.candidates import CANDIDATE_FILE, EvaluatedCandidate
from flawgate.artifacts.splits import SplitLists
from flawgate.errors import FlawgateError
from flawgate.registry.registry import open_registry
from flawgate.settings.store import StoreSettings
from flawgate.steps.gate import run_gate
from flawgate.steps.publish import publish_winner
from tests.cli.test_models import invoke_json, invoke_text
from tests.steps.models import variant
from tests.webhook_server import serve_webhook  # noqa: F401

# Wide enough that an equal model gets through.
LENIENT = {"map50_margin": 0.3, "f1_margin": 0.3}


@pytest.fixture
def gated(tmp_path):
    return tmp_path / "gated"


def gate_and_publish(inputs, gated):
    run_gate(inputs, gated)
    return publish_winner(inputs, gated)


def comparison(publication):
    return publication.decision.judgement.comparison


def test_a_first_model_that_finds_nothing_is_kept_but_not_promoted(workspace, gated):
    publication = gate_and_publish(variant(workspace, "blind", threshold=0.9999), gated)
    assert (comparison(publication).verdict, publication.version, publication.champion) == (
        "reject",
        "1",
        None,
    )


def test_neither_a_reverted_setting_nor_the_next_run_undoes_a_newer_decision(workspace, gated, bucket):
    registry = open_registry(StoreSettings(url=f"s3://{bucket.name}", endpoint=bucket.endpoint), gated)
    old, new = (
        dataclasses.replace(variant(workspace, name, **LENIENT), registry=registry) for name in ("old", "new")
    )
    assert [gate_and_publish(inputs, gated).champion for inputs in (old, new)] == ["1", "2"]

    reverted = gate_and_publish(old, gated)
    assert (comparison(reverted).verdict, reverted.champion) == ("hold", "2")
    assert "registered before the champion" in comparison(reverted).reasons[0]

    registry.roll_back_champion("too many false rejects")
    rerun = gate_and_publish(new, gated)
    assert (comparison(rerun).verdict, rerun.champion) == ("hold", "1")
    assert "rolled back" in comparison(rerun).reasons[0]
    assert len(registry.list_versions()) == 2


def test_the_gate_runs_again_if_the_champion_changed_meanwhile(workspace, gated, tmp_path):
    slow, quick = variant(workspace, "slow", threshold=0.9999), variant(workspace, "quick")
    floors = {"first_min_f1": 0.0, "first_max_escape_rate": 1.0}
    slow = dataclasses.replace(slow, settings=slow.settings.model_copy(update=floors))
    assert run_gate(slow, gated).judgement.comparison.verdict == "promote"
    gate_and_publish(quick, tmp_path / "other")

    publication = publish_winner(slow, gated)
    assert (comparison(publication).verdict, publication.champion) == ("reject", "1")
    assert publication.decision.judgement.champion == "1"


def test_a_verdict_does_not_pass_to_a_model_evaluated_after_it(workspace, gated):
    good, blind = variant(workspace, "good"), variant(workspace, "blind", threshold=0.9999)
    assert run_gate(good, gated).judgement.comparison.verdict == "promote"
    assert publish_winner(blind, gated).champion is None


def test_images_that_a_model_has_seen_are_left_out(workspace, gated):
    test_ids = SplitLists.load(workspace.build / "split.json").test
    decision = run_gate(variant(workspace, "leaky", also_seen=test_ids[:20], store="registry"), gated)
    assert decision.left_out == 20
    assert decision.judgement.test.images == decision.champion_test.images == len(test_ids) - 20

    decision = run_gate(variant(workspace, "all seen", also_seen=test_ids, store="registry"), gated)
    assert (decision.judgement.comparison.verdict, decision.judgement.test) == ("hold", None)


@pytest.mark.parametrize(("budget_ms", "verdict"), [(0.001, "reject"), (60_000.0, "promote")])
def test_the_latency_budget_is_measured(workspace, gated, budget_ms, verdict):
    assert (
        run_gate(variant(workspace, "a", max_latency_ms=budget_ms), gated).judgement.comparison.verdict
        == verdict
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"failure": "it ran out of memory."}, "No candidate is left to judge:\n  a: it ran out of memory"),
        ({"data_digest": "other"}, "The data has changed since a was trained"),
    ],
)
def test_the_gate_refuses_what_it_cannot_judge(workspace, gated, change, message):
    inputs = variant(workspace, "a")
    directory = inputs.evaluated["a"]
    EvaluatedCandidate.load_from_directory(directory).model_copy(update=change).save(
        directory / CANDIDATE_FILE
    )
    with pytest.raises(FlawgateError, match=message):
        run_gate(inputs, gated)


def test_a_promotion_is_announced_once_even_if_publish_is_killed(
    workspace, gated, webhook_server, monkeypatch
):
    first, second = variant(workspace, "first"), variant(workspace, "blind", threshold=0.9999)

    def interrupt_process(*_, **__):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr("flawgate.report.webhook.send_event", interrupt_process)
        gate_and_publish(first, gated)
    assert (first.registry.get_champion(), webhook_server.posts) == ("1", [])

    webhook_server.status = 503
    publish_winner(first, gated)
    webhook_server.status, webhook_server.posts = 200, []
    gate_and_publish(second, gated)
    gate_and_publish(first, gated)
    events = [(post["verdict"], post["version"]) for post in webhook_server.posts]
    assert events == [("promote", "1"), ("reject", "2")]


def test_a_registered_version_keeps_its_report_and_can_be_compared(
    workspace, gated, webhook_server, monkeypatch
):
    inputs = variant(workspace, "blind", threshold=0.9999, store="registry")
    version = gate_and_publish(inputs, gated).version
    assert [post["version"] for post in webhook_server.posts if post["verdict"] == "reject"] == [version]
    monkeypatch.chdir(workspace.root)
    invoke_json("report", version, "--out", "saved.html")
    assert (workspace.root / "saved.html").read_bytes() == (gated / "report.html").read_bytes()

    result = invoke_json("compare", "1", version)
    champion, blind = (each["test"] for each in result["versions"])
    assert (champion["map50"], blind["escape_rate"]) == (blind["map50"], 1)
    images = [image for part in result["differing_parts"] for image in part["images"]]
    escapes = [image for image in images if image["is_defective"] and image["dispositions"][1] == "pass"]
    assert len(escapes) == round((1 - champion["escape_rate"]) * champion["defective_parts"])
    assert Path(result["report"]).read_text().count('class="radar"') == 2
    assert f"differ on {len(result['differing_parts'])} parts" in invoke_text("compare", "1", version)
    with pytest.raises(FlawgateError, match="two different versions"):
        invoke_text("compare", "1", "1")
