import json
import shutil

import pytest

from flawgate.artifacts.digests import compute_model_digest
from flawgate.errors import FlawgateError, ModelError, StorageError, UnsupportedFormatError
from flawgate.records import compute_digest
from tests.registry.publishing import make_judgement, make_lineage, promote_version, write_dummy_model


def test_reading_an_absent_registry_creates_nothing(local_location, tmp_path):
    registry = local_location.open_registry()
    assert registry.list_versions() == []
    assert registry.find_version("0" * 64) is None
    assert registry.get_superseded_reason("0" * 64, "recipe") is None
    assert (registry.read_pointer().generation, registry.read_pointer().champion) == (0, None)
    with pytest.raises(ModelError, match=r"no version '1'.*none yet"):
        registry.fetch_model("1", tmp_path / "cache")
    assert list(tmp_path.iterdir()) == []


def test_a_version_returns_what_was_registered(store_location, tmp_path):
    model, build_bento = write_dummy_model(tmp_path, "a")
    registered = store_location.open_registry().register_model(
        model, build_bento, make_lineage("a"), make_judgement("a")
    )

    registry = store_location.open_registry()
    assert (
        registry.list_versions()
        == [registry.get_version("1")]
        == [registry.find_version(compute_model_digest(model))]
        == [registered]
    )
    assert registered.lineage == make_lineage("a")
    assert registry.list_judgements("1") == [make_judgement("a")]
    assert registry.read_pointer().champion is None
    assert registry.read_file("1", "checks/Riß 1.png") == b"image"
    assert compute_model_digest(registry.fetch_model("1", tmp_path / "cache")) == compute_model_digest(model)
    registry.download_bento("1", tmp_path / "out.bento")
    assert (tmp_path / "out.bento").read_bytes() == b"bento of a as version 1"


def test_registering_again_keeps_the_version_and_adds_only_a_new_judgement(store_location, tmp_path):
    first = store_location.register_model("a")
    store_location.register_model("b")
    model, _ = write_dummy_model(tmp_path, "a")

    def build_bento(*_):
        return b"rebuilt, with other timestamps"

    for key in ["later", "a", "later"]:
        assert (
            store_location.open_registry().register_model(
                model, build_bento, make_lineage("renamed"), make_judgement(key)
            )
            == first
        )
    assert [entry.key for entry in store_location.open_registry().list_judgements("1")] == ["a", "later"]
    assert (
        len(store_location.open_registry().list_versions())
        == len(store_location.open_store().list_names("bentos"))
        == 2
    )


def test_the_digest_follows_names_and_contents_but_not_the_location(tmp_path):
    model, _ = write_dummy_model(tmp_path, "a")
    copy = shutil.copytree(model, tmp_path / "elsewhere")
    assert compute_model_digest(copy) == compute_model_digest(model)
    (copy / "model.onnx").rename(copy / "other.onnx")
    assert compute_model_digest(copy) != compute_model_digest(model)
    assert compute_model_digest(write_dummy_model(tmp_path, "b")[0]) != compute_model_digest(model)


def test_the_digest_is_fixed_by_the_stored_format(tmp_path):
    (tmp_path / "model.json").write_bytes(b"{}")
    assert (
        compute_model_digest(tmp_path) == "c3a18e3fc3299f2e9fb658c84c7c0651e85893d3e0e2309f3501e0383bd1aeed"
    )


def test_an_absent_model_directory_is_rejected(tmp_path):
    with pytest.raises(FlawgateError, match="holds no model files"):
        compute_model_digest(tmp_path / "absent")


@pytest.mark.parametrize("name", ["2", "0", "01", "latest", "../pointer/000001", "", "1\n", "9" * 5000])
def test_an_unknown_version_is_rejected(local_location, name):
    local_location.register_model("a")
    with pytest.raises(ModelError, match=r"There is no version .* The newest is 1"):
        local_location.open_registry().get_version(name)


def test_an_unknown_file_is_rejected(local_location):
    local_location.register_model("a")
    with pytest.raises(ModelError, match="Version 1 has no file"):
        local_location.open_registry().read_file("1", "../../versions/000001.json")


def test_a_corrupt_file_is_rejected_by_name_until_the_model_is_registered_again(store_location, tmp_path):
    model, registry = store_location.register_model("a"), store_location.open_registry()
    store_location.open_store().write(f"models/{model.digest}/model.onnx", b"graph of A")
    for operation in [
        lambda: registry.fetch_model("1", tmp_path / "cache"),
        lambda: registry.read_file("1", "model.onnx"),
        lambda: promote_version(registry, "1"),
    ]:
        with pytest.raises(StorageError, match=r"Version 1 is corrupt: .*model\.onnx does not match"):
            operation()
    assert registry.read_pointer().champion is None
    store_location.register_model("a")
    assert promote_version(registry, "1").champion == "1"


def test_a_missing_bento_is_rejected_and_the_old_output_is_kept(local_location, tmp_path):
    model, output_path = local_location.register_model("a"), tmp_path / "out.bento"
    (tmp_path / f"registry/bentos/{model.bento}.bento").unlink()
    output_path.write_text("earlier")
    for operation in [
        lambda: local_location.open_registry().download_bento("1", output_path),
        lambda: promote_version(local_location.open_registry(), "1"),
    ]:
        with pytest.raises(StorageError, match=r"\.bento is missing"):
            operation()
    assert output_path.read_text() == "earlier"


def replace_with_symlink(path, target):
    shutil.rmtree(path)
    path.symlink_to(target)


CACHE_CORRUPTIONS = {
    "changed file": lambda cached, outside: (cached / "model.onnx").write_text("graph of A"),
    "missing file": lambda cached, outside: (cached / "model.onnx").unlink(),
    "stray file": lambda cached, outside: (cached / "checks/stray.png").touch(),
    "stray directory": lambda cached, outside: shutil.copytree(outside, cached / "stray"),
    "link out of the cache": lambda cached, outside: replace_with_symlink(cached / "checks", outside),
}


@pytest.mark.parametrize("corrupt_cache", CACHE_CORRUPTIONS.values(), ids=CACHE_CORRUPTIONS)
def test_a_corrupt_cache_is_repaired(local_location, tmp_path, corrupt_cache):
    model, outside = local_location.register_model("a"), tmp_path / "outside"
    outside.mkdir()
    (outside / "mine").touch()
    corrupt_cache(local_location.open_registry().fetch_model("1", tmp_path / "cache"), outside)
    assert (
        compute_model_digest(local_location.open_registry().fetch_model("1", tmp_path / "cache"))
        == model.digest
    )
    assert [path.name for path in outside.iterdir()] == ["mine"]


def edit_record(store_location, key, change):
    document = json.loads(store_location.open_store().read(key))
    change(document)
    store_location.open_store().write(key, json.dumps(document).encode())


@pytest.mark.parametrize(
    "name", ["../../escaped", "{tmp}/escaped", "a/../../../escaped", "..\\x", "C:x", "a\0"]
)
def test_a_file_name_cannot_leave_the_cache(local_location, tmp_path, name):
    files = {name.format(tmp=tmp_path): local_location.register_model("a").files["model.json"]}
    edit_record(
        local_location,
        "versions/000001.json",
        lambda record: record.update(files=files, digest=compute_digest(files)),
    )
    with pytest.raises(StorageError, match="is not a path inside the model directory"):
        local_location.open_registry().fetch_model("1", tmp_path / "cache")
    assert not (tmp_path / "escaped").exists()


@pytest.mark.parametrize(
    ("key", "change", "message"),
    [
        (
            "versions/000001.json",
            lambda record: record["files"].pop("model.onnx"),
            "does not match the model's",
        ),
        ("versions/000001.json", lambda record: record.update(version="2"), "it describes version 2"),
        ("pointer/000002.json", lambda record: record["history"].pop(), "does not contain 2 moves"),
        ("pointer/000002.json", lambda record: record["history"].reverse(), "move 1 is inconsistent"),
    ],
    ids=["file dropped", "renumbered", "move dropped", "moves reordered"],
)
def test_an_edited_record_is_rejected(local_location, key, change, message):
    for name in "ab":
        promote_version(local_location.open_registry(), local_location.register_model(name).version)
    edit_record(local_location, key, change)
    with pytest.raises(StorageError, match=f"{key} is (corrupt|damaged).*{message}"):
        local_location.open_registry().roll_back_champion("why")


@pytest.mark.parametrize("key", ["versions/000001.json", "pointer/000001.json", "judgements/{}/000001.json"])
def test_a_newer_format_is_rejected_and_nothing_is_appended(store_location, key):
    model = store_location.register_model("a")
    promote_version(store_location.open_registry(), "1")
    key = key.format(model.digest)
    edit_record(store_location, key, lambda record: record.update(format=9, novelty=True))
    with pytest.raises(UnsupportedFormatError, match=f"{key} has format 9.*Upgrade flawgate"):
        promote_version(store_location.open_registry(), store_location.register_model("a").version)
    assert store_location.open_store().list_names(key.rpartition("/")[0]) == ["000001.json"]


def test_a_version_without_its_judgement_is_rejected(local_location, tmp_path):
    shutil.rmtree(tmp_path / "registry/judgements" / local_location.register_model("a").digest)
    with pytest.raises(StorageError, match=r"Version 1 is corrupt: .*000001\.json is missing"):
        local_location.open_registry().list_judgements("1")


def test_a_truncated_pointer_is_an_error_and_not_an_empty_history(store_location):
    promote_version(store_location.open_registry(), store_location.register_model("a").version)
    store_location.open_store().write("pointer/000001.json", b"")
    with pytest.raises(StorageError, match=r"pointer/000001\.json is (corrupt|damaged)"):
        store_location.open_registry().read_pointer()


def test_stray_files_and_a_deleted_old_version_do_not_affect_the_numbering(local_location, tmp_path):
    for name in "ab":
        local_location.register_model(name)
    (tmp_path / "registry/versions/000001.json").rename(tmp_path / "registry/versions/000009 copy.json")
    local_location.register_model("c")
    assert [model.version for model in local_location.open_registry().list_versions()] == ["2", "3"]
