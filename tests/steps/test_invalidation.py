import pytest

from flawgate.settings.schema import Settings
from flawgate.steps.invalidation import compute_step_keys

BASE = {"candidates": {"a": {}, "b": {}}}


def find_changed_steps(sections=None, start_checksums=None):
    before = compute_step_keys(Settings.model_validate(BASE), {})
    after = compute_step_keys(Settings.model_validate(BASE | (sections or {})), start_checksums or {})
    return [step for step in before if before[step] != after[step]]


@pytest.mark.parametrize(
    ("sections", "expected"),
    [
        ({"candidates": {"a": {"seed": 0}, "b": {"seed": 1}}}, ["train-b"]),
        ({"thresholds": {"max_escape_rate": 0.1}}, ["evaluate"]),
        ({"rules": {"mm_per_px": 0.1}}, ["evaluate"]),
        ({"frame_check": {"tolerance": 2.0}}, ["evaluate"]),
        ({"anomaly": {"enabled": False}}, ["evaluate"]),
        ({"gate": {"f1_margin": 0.5}}, ["gate"]),
        ({"store": {"url": "elsewhere"}}, ["baseline"]),
        ({"relabel": {"budget": 5}, "capture": {"enabled": True}}, []),
    ],
)
def test_a_setting_invalidates_only_its_own_step(sections, expected):
    assert find_changed_steps(sections) == expected


def test_other_starting_weights_invalidate_that_training():
    assert find_changed_steps(start_checksums={"a": "checksum"}) == ["train-a"]


def test_a_new_release_invalidates_every_step(monkeypatch):
    settings = Settings.model_validate(BASE)
    before = compute_step_keys(settings, {})
    monkeypatch.setattr("flawgate.steps.invalidation.__version__", "99")
    assert not set(before.values()) & set(compute_step_keys(settings, {}).values())
