"""The expected digests are those that release 0.1.0 computed. Registries store them, so never update them."""

import pytest

from flawgate.artifacts.candidates import EvaluatedCandidate
from flawgate.artifacts.digests import select_identity_fields
from flawgate.records import compute_digest
from flawgate.settings.candidate import CandidateSettings
from flawgate.settings.gate import GateSettings
from flawgate.settings.inspection import InspectionSettings

DEFAULT_RECIPE = "5dc7c25939ebd52f2090bb44da268bf58e5f2813b6c9e3840dd8f40244446e36"


class ExtendedCandidateSettings(CandidateSettings):
    new_setting: int = 3


def compute_recipe(settings, start_digest=None, rules=None, **thresholds):
    return EvaluatedCandidate.model_construct(
        data_digest="data",
        settings=settings,
        start_digest=start_digest,
        inspection=InspectionSettings(thresholds=thresholds, rules=rules or {}),
    ).recipe


def test_recipes_keep_their_format_1_values():
    assert compute_recipe(CandidateSettings()) == DEFAULT_RECIPE
    settings = CandidateSettings(architecture="fp-yolov8", recipe="fp-yolov8", seed=3, start_from=2)
    expected = "2f77ff7d2bab6dca73cd27f03dff6a1b9a63b16bf426ca6e385d60b6b84e4122"
    assert compute_recipe(settings, "start", max_escape_rate=0.05) == expected


def test_the_gate_settings_keep_their_format_1_digest():
    expected = "1124c85c06513ddd43d0a807658b414f3fb930b3645ec34cb7b06fededa5ef33"
    format_1_defaults = GateSettings(first_max_escape_rate=0.7)
    assert compute_digest(select_identity_fields(format_1_defaults)) == expected


def test_a_new_setting_changes_a_recipe_only_when_it_is_not_at_its_default():
    assert compute_recipe(ExtendedCandidateSettings()) == DEFAULT_RECIPE
    assert compute_recipe(ExtendedCandidateSettings(new_setting=3)) == DEFAULT_RECIPE
    assert compute_recipe(ExtendedCandidateSettings(new_setting=4)) != DEFAULT_RECIPE


def test_a_rule_or_a_new_limit_changes_a_recipe():
    recipes = [compute_recipe(CandidateSettings(), rules={"mm_per_px": scale}) for scale in (0.1, 0.2)]
    recipes += [compute_recipe(CandidateSettings(), target_escape_rate=None), DEFAULT_RECIPE]
    assert len(set(recipes)) == 4


def test_a_whole_record_cannot_enter_a_digest():
    with pytest.raises(TypeError):
        compute_digest(GateSettings())
