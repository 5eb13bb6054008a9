import pytest
from hypothesis import given
from hypothesis import strategies as st

from flawgate.errors import ModelError, SettingsError, StorageError
from flawgate.registry.registry import ChampionChangedError
from flawgate.settings.store import StoreSettings
from tests.registry.publishing import StoreLocation, promote_version


@pytest.fixture
def registry(local_location):
    """Versions 1 to 4, each of its own recipe, and no champion."""
    for name in "1234":
        local_location.register_model(name)
    return local_location.open_registry()


def promote_all(registry, versions):
    for version in versions:
        promote_version(registry, version)


def get_superseded_reason(registry, version):
    return registry.get_superseded_reason(registry.get_version(version).digest, "another recipe")


def test_a_stale_generation_is_rejected_though_the_champion_is_the_same_again(registry):
    generation = promote_version(registry, "1").generation
    promote_version(registry, "2")
    registry.roll_back_champion("bad")
    with pytest.raises(ChampionChangedError, match="is now version 1"):
        registry.promote_version(
            "3", expected_generation=generation, reason="late", by_gate=True, sets_new_best=True
        )
    assert registry.read_pointer().generation == 3


def test_promoting_the_champion_adds_no_history(registry):
    assert (
        promote_version(registry, "1")
        == promote_version(registry, "1")
        == promote_version(registry, "1", by_gate=False)
    )


def test_a_move_needs_a_reason(registry):
    with pytest.raises(SettingsError, match="reason is empty"):
        promote_version(registry, "1", reason=" ")


def test_the_best_so_far_changes_only_on_a_new_best_or_a_manual_move(registry):
    assert promote_version(registry, "1", sets_new_best=False).best_so_far == "1"
    assert promote_version(registry, "2", sets_new_best=False).best_so_far == "1"
    assert promote_version(registry, "2", by_gate=False, sets_new_best=False).best_so_far == "2"
    assert promote_version(registry, "3", sets_new_best=False).best_so_far == "2"
    assert promote_version(registry, "4", sets_new_best=True).best_so_far == "4"
    assert registry.roll_back_champion("bad").best_so_far == "3"
    assert registry.read_pointer().fallbacks == ["2", "1"]


def test_repeated_rollbacks_restore_earlier_champions_until_none_is_left(registry):
    promote_all(registry, "123")
    assert registry.roll_back_champion("bad").champion == "2"
    promote_version(registry, "4")
    assert [registry.roll_back_champion("bad").champion for _ in range(2)] == ["2", "1"]
    with pytest.raises(ModelError, match="no earlier champion"):
        registry.roll_back_champion("bad")
    assert [move.champion for move in registry.read_pointer().history] == list("1232421")


@pytest.mark.parametrize(
    ("to", "message"),
    [
        ("3", "already the champion"),
        ("2", r"not an earlier champion \(1\)"),
        ("9", "no version '9'"),
    ],
)
def test_rollback_goes_only_to_an_earlier_champion(registry, to, message):
    promote_all(registry, "13")
    with pytest.raises(ModelError, match=message):
        registry.roll_back_champion("bad", to)


def test_rollback_works_from_a_corrupt_champion_but_not_to_one(registry, local_location):
    promote_all(registry, "123")
    for version in "23":
        local_location.open_store().write(f"models/{registry.get_version(version).digest}/model.onnx", b"")
    with pytest.raises(StorageError, match="Version 2 is corrupt"):
        registry.roll_back_champion("bad")
    assert registry.roll_back_champion("bad", to="1").champion == "1"


def test_the_champion_and_newer_models_are_not_superseded(registry):
    promote_all(registry, "13")
    assert get_superseded_reason(registry, "3") is get_superseded_reason(registry, "4") is None
    assert registry.get_superseded_reason("new digest", "new recipe") is None


def test_older_models_are_superseded_by_digest_or_recipe(registry):
    promote_all(registry, "13")
    assert (
        get_superseded_reason(registry, "2")
        == "This model is version 2, which was registered before the champion, version 3."
    )
    assert "same data and settings as version 1" in registry.get_superseded_reason("retrained", "recipe of 1")


def test_a_rollback_supersedes_every_champion_it_passes(registry):
    promote_all(registry, "123")
    registry.roll_back_champion("misses cracks", to="1")
    assert (
        get_superseded_reason(registry, "3")
        == "This model is version 3, which was rolled back (misses cracks)."
    )
    assert "version 2, which was rolled back" in registry.get_superseded_reason("retrained", "recipe of 2")
    assert get_superseded_reason(registry, "1") is get_superseded_reason(registry, "4") is None


def test_a_manually_replaced_champion_is_superseded_until_it_is_restored(registry):
    promote_version(registry, "3")
    promote_version(registry, "1", by_gate=False)
    assert "replaced manually" in get_superseded_reason(registry, "3")
    registry.roll_back_champion("a mistake")
    assert get_superseded_reason(registry, "3") is None


def test_the_recipe_of_the_champion_is_superseded_only_after_a_rollback_from_it(local_location):
    for name in "abc":
        local_location.register_model(name, recipe="same")
    registry = local_location.open_registry()
    promote_version(registry, "2")
    assert registry.get_superseded_reason("retrained", "same") is None
    promote_version(registry, "3")
    registry.roll_back_champion("bad")
    assert "version 3, which was rolled back" in registry.get_superseded_reason("retrained", "same")


@given(st.lists(st.sampled_from(["1", "2", "3", "back"]), max_size=7))
def test_rollback_undoes_promotions_in_reverse_and_history_only_grows(tmp_path_factory, steps):
    store_location = StoreLocation(StoreSettings(), tmp_path_factory.mktemp("walk"))
    for name in "123":
        store_location.register_model(name)
    registry, champions, history = store_location.open_registry(), [], ()
    for step in steps:
        if step != "back":
            promote_version(registry, step, by_gate=False)
            champions += [step] if champions[-1:] != [step] else []
        elif len(champions) > 1:
            registry.roll_back_champion("bad")
            assert get_superseded_reason(registry, champions.pop())
        pointer = registry.read_pointer()
        assert pointer.champion == (champions[-1] if champions else None)
        assert pointer.history[: len(history)] == history
        history = pointer.history
