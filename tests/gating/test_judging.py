"""Decisions on whole bundles: rules, precisions, attempts, the plant's limits and shadow verdicts."""

import pytest

from flawgate.artifacts.model_card import CARD_FILE
from flawgate.artifacts.withheld_precisions import read_withheld_precisions
from flawgate.boxes import Box
from flawgate.errors import ModelError
from flawgate.gating.shadow_verdicts import get_shadow_blocker, record_shadow_verdict
from flawgate.inspection.inspector import Inspector
from flawgate.registry.registry import ChampionChangedError
from flawgate.settings.rules import ClassRules, RuleSettings
from flawgate.settings.thresholds import ThresholdSettings
from tests.gating.harness import GateHarness
from tests.registry.publishing import make_lineage, promote_version
from tests.report.runs import dataset_of

LARGE_DENT, SMALL_DENT = Box("dent", 20, 20, 40, 36), Box("dent", 20, 20, 24, 24)


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    """Images 0 to 19 have a large dent, 20 to 29 a small one, and 30 to 49 none."""
    labels = [[LARGE_DENT]] * 20 + [[SMALL_DENT]] * 10 + [[]] * 20
    return dataset_of(
        tmp_path_factory.mktemp("data"), {str(index): each for index, each in enumerate(labels)}
    )


@pytest.fixture
def gate(tmp_path):
    return GateHarness(tmp_path)


def make_predictor(misses=()):
    return lambda sample: [] if int(sample.source_name) in misses else sample.boxes


def register_candidate(gate, dataset, name, misses=(), **options):
    directory = gate.write_model(name, dataset, make_predictor(misses), **options)
    judgement = gate.judge_model(directory, dataset).judgement
    lineage = make_lineage(name).model_copy(update={"data_digest": dataset.digest})
    return gate.registry.register_model(directory, lambda *_: b"", lineage, judgement).version


def promote_champion(gate, dataset, misses=(), **options):
    gate.promote_model(gate.write_model("champion", dataset, make_predictor(misses), **options), dataset)


def test_a_size_rule_alone_is_promoted_and_its_small_defects_are_not_escapes(gate, dataset):
    promote_champion(gate, dataset, weights=b"same")
    rules = RuleSettings(mm_per_px=1.0, classes={"dent": ClassRules(min_size_mm=10.0)})
    candidate = gate.write_model("sized", dataset, make_predictor(), weights=b"same", rules=rules)
    decision = gate.judge_model(candidate, dataset)
    comparison, test = decision.judgement.comparison, decision.judgement.test
    assert (comparison.verdict, test.escape_rate, test.false_reject_rate) == ("promote", 0, 0)
    assert decision.champion_test.false_reject_rate == pytest.approx(10 / 30)
    assert comparison.reasons[-1].endswith("the rules allow their labelled defects: 10 test images.")


def test_a_precision_that_regresses_is_withheld_from_every_copy_of_the_model(gate, dataset, tmp_path):
    promote_champion(gate, dataset, misses=range(6))
    by_precision = {"int8": make_predictor(), "float16": make_predictor(range(20))}
    version = register_candidate(gate, dataset, "candidate", other_precisions=by_precision)
    (judgement,) = gate.registry.list_judgements(version)
    assert (judgement.comparison.verdict, list(judgement.withheld_precisions)) == ("promote", ["float16"])
    assert "Escape rate is 66.7% against 20.0%" in judgement.withheld_precisions["float16"]
    gate.registry.download_model(version, tmp_path / "download")
    for directory in (tmp_path / "download", gate.registry.fetch_model(version, tmp_path / "fetched")):
        assert read_withheld_precisions(directory) == judgement.withheld_precisions
        assert (directory / CARD_FILE).exists()
    assert read_withheld_precisions(gate.registry.fetch_model("1", tmp_path / "fetched")) == {}


def test_a_precision_that_cannot_be_loaded_is_withheld(gate, dataset, monkeypatch):
    def fail_check_images(*_):
        raise ModelError("The check images differ.")

    monkeypatch.setattr(Inspector, "load_precision", fail_check_images)
    version = register_candidate(gate, dataset, "candidate", other_precisions={"float16": None})
    (judgement,) = gate.registry.list_judgements(version)
    assert (judgement.comparison.verdict, list(judgement.withheld_precisions)) == ("promote", ["float16"])


def test_attempts_count_other_models_and_not_reruns(gate, dataset):
    promote_champion(gate, dataset)
    versions = [register_candidate(gate, dataset, name) for name in "abc"]
    assert [gate.registry.list_judgements(each)[0].comparison.attempt for each in versions] == [1, 2, 3]
    assert gate.judge_model(gate.root / "models/b", dataset).judgement.comparison.attempt == 2
    promote_version(gate.registry, versions[0])
    assert gate.judge_model(gate.root / "models/c", dataset).judgement.comparison.attempt == 1


@pytest.mark.parametrize(("candidate", "warning_count"), [("champion", 1), ("equal", 1), ("perfect", 0)])
def test_a_champion_that_misses_the_plants_limit_is_reported(gate, dataset, candidate, warning_count):
    promote_champion(gate, dataset, misses=range(9))
    directory = gate.write_model(candidate, dataset, make_predictor(range(9 * warning_count)))
    decision = gate.judge_model(directory, dataset, ThresholdSettings(max_escape_rate=0.05))
    warnings = decision.judgement.comparison.champion_warnings
    assert len(warnings) == len(decision.remarks) == warning_count
    assert all("30.0%" in each and "5.0% in thresholds.max_escape_rate" in each for each in warnings)


def record_verdict(gate, version, verdict, expected_generation=1):
    return record_shadow_verdict(
        gate.registry,
        version,
        expected_generation=expected_generation,
        verdict=verdict,
        reasons=["Live parts."],
    )


def test_a_shadow_promotion_has_a_gate_record_and_is_idempotent(gate, dataset):
    promote_champion(gate, dataset)
    version = register_candidate(gate, dataset, "equal")
    assert record_verdict(gate, version, "promote") == record_verdict(gate, version, "promote")
    records = [(each.source, each.comparison.verdict) for each in gate.registry.list_judgements(version)]
    assert records == [("test", "hold"), ("shadow", "promote")]
    pointer = gate.registry.read_pointer()
    assert (pointer.champion, pointer.generation, pointer.history[-1].by_gate) == (version, 2, True)


@pytest.mark.parametrize(("miss_count", "blocker"), [(3, "offline checks of: mAP50"), (20, "was reject")])
def test_the_offline_guards_apply_to_a_shadow_verdict(gate, dataset, miss_count, blocker):
    promote_champion(gate, dataset)
    version = register_candidate(gate, dataset, "worse", misses=range(miss_count))
    with pytest.raises(ModelError, match=blocker):
        record_verdict(gate, version, "promote")
    assert gate.registry.get_champion() == "1"


def test_a_shadow_verdict_applies_to_one_champion_and_one_test(gate, dataset):
    promote_champion(gate, dataset)
    dropped, stale, other = (register_candidate(gate, dataset, name) for name in "abc")
    record_verdict(gate, dropped, "reject")
    assert "lost a shadow test" in get_shadow_blocker(gate.registry, dropped)
    promote_version(gate.registry, stale)
    with pytest.raises(ChampionChangedError):
        record_verdict(gate, other, "promote")
    assert "has not compared" in get_shadow_blocker(gate.registry, other)
