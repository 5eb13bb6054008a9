"""A model is identified by its version and its digest, wherever the worker loaded it from."""

import shutil
from pathlib import Path

import pytest

from flawgate.registry.registry import open_registry
from flawgate.serving import reloading
from flawgate.serving.reloading import ModelReloader
from flawgate.settings.store import StoreSettings
from flawgate.storage.s3_store import S3Store
from tests.inference.stand_in import LIGHT, register, write_stand_in
from tests.registry.publishing import promote_version


@pytest.fixture
def registry(tmp_path, monkeypatch):
    monkeypatch.setenv("BENTOML_HOME", str(tmp_path / "bentoml"))
    return open_registry(StoreSettings(), tmp_path)


@pytest.fixture
def publish(registry, tmp_path):
    """Replace the registry with one whose version 1 detects the class `label`."""

    def publish_model(label, passes_checks=True):
        shutil.rmtree(registry.url, ignore_errors=True)
        model = write_stand_in(tmp_path / label, label)
        if not passes_checks:
            (model / "checks/1.png").write_bytes(LIGHT)
        promote_version(registry, register(registry, model))

    return publish_model


def poll(reloader):
    reloader.reload_if_changed()
    inspector = reloader.model.inspector
    return inspector.version, *inspector.thresholds, reloader.problem


def test_a_registry_that_is_replaced_between_two_polls_is_followed(registry, publish):
    publish("pit")
    reloader = ModelReloader(registry.url, "cpu", 1)
    assert not reloader.reload_if_changed()
    publish("rust")
    assert poll(reloader) == ("1", "rust", None)


@pytest.mark.parametrize("fallback", ["cached copy", "bundled model"])
def test_a_fallback_model_is_replaced_by_another_version_1(
    registry, publish, fallback, tmp_path, monkeypatch
):
    if fallback == "cached copy":
        publish("pit")
        ModelReloader(registry.url, "cpu", 1)
        shutil.rmtree(registry.url)
    else:
        monkeypatch.setattr(reloading, "BUNDLED_DIRECTORY", write_stand_in(tmp_path / "bundled/1").parent)
    reloader = ModelReloader(registry.url, "cpu", 1)
    version, label, problem = poll(reloader)
    assert (version, label) == ("1", "pit")
    assert "no champion" in problem
    publish("rust")
    assert poll(reloader) == ("1", "rust", None)


def test_a_failed_version_1_is_a_problem_and_does_not_delay_its_replacement(registry, publish):
    publish("pit")
    reloader = ModelReloader(registry.url, "cpu", 1)
    publish("dent", passes_checks=False)
    for _ in range(3):
        _, label, problem = poll(reloader)
        assert label == "pit"
        assert "does not reproduce" in problem
    publish("rust")
    assert poll(reloader) == ("1", "rust", None)


def test_a_registry_that_is_overwritten_pointer_first_is_followed(registry, publish, tmp_path, monkeypatch):
    monkeypatch.setattr(reloading, "_DIGEST_TTL_SECONDS", 0)
    publish("rust")
    backup = Path(registry.url).rename(tmp_path / "backup")
    publish("pit")
    reloader = ModelReloader(registry.url, "cpu", 1)
    shutil.copytree(backup / "pointer", Path(registry.url, "pointer"), dirs_exist_ok=True)
    assert poll(reloader) == ("1", "pit", None)
    shutil.copytree(backup, registry.url, dirs_exist_ok=True)
    assert poll(reloader) == ("1", "rust", None)


@pytest.mark.end_to_end
def test_polling_an_unchanged_bucket_reads_only_the_pointer(bucket, tmp_path, monkeypatch):
    monkeypatch.setenv("BENTOML_HOME", str(tmp_path / "bentoml"))
    monkeypatch.setenv("AWS_ENDPOINT_URL", bucket.endpoint)
    monkeypatch.setattr(reloading, "_DIGEST_TTL_SECONDS", 600)
    registry = open_registry(StoreSettings(url=f"s3://{bucket.name}/registry"), tmp_path)
    promote_version(registry, register(registry, write_stand_in(tmp_path / "model")))
    reloader, keys, read = ModelReloader(registry.url, "cpu", 1), [], S3Store.read
    monkeypatch.setattr(S3Store, "read", lambda store, key: keys.append(key) or read(store, key))
    assert [poll(reloader) for _ in range(3)] == [("1", "pit", None)] * 3
    assert keys == ["pointer/000001.json"] * 3
