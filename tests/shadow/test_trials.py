from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

from flawgate.errors import ModelError, StorageError
from flawgate.monitoring.frames import list_captured_frames, read_serial
from flawgate.monitoring.reviews import submit_reviewed_frame
from flawgate.monitoring.shadow.evidence import Evidence, EvidenceStore, ShadowSample, WorkerProgress
from flawgate.registry.shadow_pointer import ShadowPointer, TrialChangedError
from flawgate.settings.shadow import ShadowSettings
from flawgate.steps import shadow
from flawgate.steps.shadow import conclude_trial, get_shadow_status, start_trial_if_held, stop_trial
from tests.registry.publishing import make_judgement, promote_version
from tests.shadow.trials import (
    FAINT,
    GATE_SETTINGS,
    make_frame,
    make_held_judgement,
    register_models,
    register_stand_in,
    start_test_trial,
    write_samples,
    write_winning_samples,
)


def start_if_held(registry, data, version="2", **settings):
    return start_trial_if_held(registry, version, data, ShadowSettings(**settings), GATE_SETTINGS)


def list_events(webhook):
    return [(event["event"], event.get("verdict") or event["state"]) for event in webhook.events]


def test_a_winning_challenger_is_promoted_through_a_gate_record_and_the_pointer(registry, data, webhook):
    start_if_held(registry, data, audit_share=1.0)
    assert conclude_trial(registry) is None
    write_winning_samples(registry)
    assert (get_shadow_status(registry).verdict, registry.get_champion()) == ("promote", "1")

    assert conclude_trial(registry).state == "promoted"
    move, judgement = registry.read_pointer().history[-1], registry.list_judgements("2")[-1]
    assert (move.champion, move.by_gate, move.best_so_far) == ("2", True, "1")
    assert (judgement.source, judgement.comparison.verdict) == ("shadow", "promote")
    assert "fewer escapes" in move.reason
    assert list_events(webhook) == [("shadow", "running"), ("verdict", "promote")]
    assert get_shadow_status(registry).evidence.escapes.champion_only == 12
    assert registry.store.list_names("shadow/evidence/1/frames") == []
    assert conclude_trial(registry) is None


def test_a_promotion_that_was_interrupted_is_completed(registry, data, monkeypatch):
    start_test_trial(registry, data)
    write_winning_samples(registry)
    with monkeypatch.context() as patch:
        patch.setattr(shadow, "_end_trial", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            conclude_trial(registry)
    assert conclude_trial(registry).state == "promoted"
    assert registry.read_pointer().generation == 2


def test_concurrent_runs_promote_once(registry, data):
    start_test_trial(registry, data)
    write_winning_samples(registry)
    with ThreadPoolExecutor(4) as executor:
        list(executor.map(conclude_trial, [registry] * 4))
    assert [entry.state for entry in ShadowPointer(registry.store).list_entries()] == ["running", "promoted"]
    assert registry.read_pointer().generation == 2


def test_a_challenger_with_more_escapes_is_rejected_and_not_started_again(registry, data, webhook):
    start_test_trial(registry, data)
    write_samples(registry, 12, champion_passes=False, challenger_passes=True, label="defective")
    assert conclude_trial(registry).state == "dropped"
    assert (registry.get_champion(), registry.list_judgements("2")[-1].comparison.verdict) == ("1", "reject")
    assert list_events(webhook) == [("verdict", "reject")]
    assert start_if_held(registry, data) is None


def test_a_challenger_that_crashes_is_rejected_despite_its_evidence(registry, data):
    start_test_trial(registry, data)
    write_winning_samples(registry)
    progress = WorkerProgress(updated_at=datetime.now(UTC), compared=50, crashes=3, problem=None)
    EvidenceStore(registry.store, 1).write_progress("worker", progress)
    assert conclude_trial(registry).reasons[0] == "The challenger's process crashed on 3 parts."
    assert registry.get_champion() == "1"


@pytest.mark.parametrize("limit", [{"max_days": 1e-9}, {"max_labels": 3}])
def test_an_undecided_challenger_is_dropped_at_a_limit_and_may_be_tried_again(registry, data, limit):
    start_test_trial(registry, data, **limit)
    write_samples(registry, 3, champion_passes=True, challenger_passes=True, label="good")
    outcome = conclude_trial(registry)
    assert outcome.state == "dropped"
    assert next(iter(limit)) in outcome.reasons[0]
    assert start_if_held(registry, data) is None
    assert len(start_test_trial(registry, data).reasons) == 1
    alphas = [entry.trial.design.alpha for entry in ShadowPointer(registry.store).list_entries()]
    assert alphas == pytest.approx([0.05 / 2, 0.05 / 2, 0.05 / 6])


def test_a_loss_in_map50_on_the_test_split_blocks_the_promotion(empty_registry, data, tmp_path):
    register_models(empty_registry, tmp_path, map50_difference=-0.1)
    assert start_if_held(empty_registry, data) is None
    assert "cannot promote" in start_test_trial(empty_registry, data).reasons[1]
    write_winning_samples(empty_registry)
    outcome = conclude_trial(empty_registry)
    assert (outcome.state, empty_registry.get_champion()) == ("stopped", "1")
    assert "mAP50" in outcome.reasons[0]


def test_evidence_against_an_earlier_champion_promotes_nothing(registry, data, tmp_path):
    start_test_trial(registry, data)
    write_winning_samples(registry)
    promote_version(registry, register_stand_in(registry, tmp_path / "third", 0.4, make_judgement("third")))
    assert get_shadow_status(registry).verdict == "hold"
    assert (conclude_trial(registry).state, registry.get_champion()) == ("stopped", "3")


def test_a_held_candidate_waits_for_the_running_trial(registry, data, tmp_path):
    assert start_if_held(registry, data, enabled=False) is None
    start_if_held(registry, data)
    register_stand_in(registry, tmp_path / "third", 0.4, make_held_judgement("third"))
    assert start_if_held(registry, data, "3") is None
    assert stop_trial(registry).state == "stopped"
    status = start_if_held(registry, data, "3")
    assert (status.trial, status.challenger, status.champion) == (2, "3", "1")


def test_invalid_commands_change_nothing(registry, data):
    with pytest.raises(ModelError, match="No shadow trial"):
        stop_trial(registry)
    for version, message in [("1", "is the champion"), ("7", "no version '7'")]:
        with pytest.raises(ModelError, match=message):
            start_test_trial(registry, data, version)
    assert get_shadow_status(registry).state == "none"
    start_test_trial(registry, data)
    with pytest.raises(ModelError, match="shadow stop"):
        start_test_trial(registry, data)
    pointer = ShadowPointer(registry.store)
    with pytest.raises(TrialChangedError):
        pointer.append_entry(None, pointer.find_running_trial(), "stopped", ())


def test_a_trial_with_corrupt_evidence_is_reported_and_can_be_stopped(registry, data):
    start_test_trial(registry, data)
    registry.store.write("shadow/evidence/1/labels/a.json", b"{")
    with pytest.raises(StorageError, match=r"a\.json is corrupt"):
        conclude_trial(registry)
    assert stop_trial(registry).state == "stopped"


def test_a_review_labels_the_sample_and_adds_the_frame_to_the_pool(registry, data):
    start_test_trial(registry, data)
    write_samples(registry, 1, champion_passes=True, challenger_passes=False, label=None)
    assert get_shadow_status(registry).evidence.pending == 1
    for is_defective in (True, False):
        submit_reviewed_frame(registry.store, make_frame(FAINT, seed=0), "SN0", is_defective)
        evidence = get_shadow_status(registry).evidence
        counts = evidence.pending, evidence.escapes.champion_only, evidence.false_rejects.challenger_only
        assert counts == (0, is_defective, not is_defective)
    [frame] = list_captured_frames(registry.store)
    assert (frame.capture_reason, read_serial(registry.store, frame.key)) == ("reviewed", "SN0")


def make_sample(second, serial, *image_digits):
    return ShadowSample(
        sampled_at=datetime.fromtimestamp(second, UTC),
        serial=serial,
        champion_passes=True,
        challenger_passes=False,
        probability=1,
        image_ids=tuple(digit * 64 for digit in image_digits),
    )


def test_a_part_counts_once_however_often_it_is_inspected(empty_registry):
    store = EvidenceStore(empty_registry.store, 1)
    first, other = make_sample(1, "A", "1"), make_sample(4, None, "3")
    for sample in (other, make_sample(3, None, "1"), make_sample(2, "A", "2"), first):
        store.write_sample(sample, [])
    assert store.read_evidence().samples == [first, other]


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (["good", "good"], "good"),
        (["good"], None),
        (["defective"], "defective"),
        (["skipped", "good"], "skipped"),
        (["skipped", "defective"], "defective"),
    ],
)
def test_a_part_is_good_only_if_all_its_frames_are(labels, expected):
    sample = make_sample(1, "A", "1", "2")
    evidence = Evidence([sample], dict(zip(sample.image_ids, labels, strict=False)), [])
    assert evidence.get_part_label(sample) == expected
