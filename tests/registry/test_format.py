"""The stored format, which later releases must still read."""

import hashlib
import json

from tests.registry.publishing import promote_version


def test_a_version_and_a_pointer_written_from_the_documentation_open(store_location):
    files = {"model.json": hashlib.sha256(b"{}").hexdigest()}
    digest = hashlib.sha256(json.dumps([files], sort_keys=True).encode()).hexdigest()
    lineage = {
        "candidate": "small",
        "architecture": "yolov8n",
        "data_version": 1,
        "data_digest": "data",
        "recipe": "recipe",
        "settings": {"epochs": 3},
        "code_version": "0.1.0",
        "git_commit": None,
        "parent": None,
    }
    version = {
        "format": 1,
        "version": "1",
        "registered_at": "2026-01-01T00:00:00Z",
        "digest": digest,
        "files": files,
        "bento": "0" * 64,
        "lineage": lineage,
    }
    move = {
        "generation": 1,
        "at": "2026-01-01T00:00:01Z",
        "action": "promote",
        "by_gate": True,
        "champion": "1",
        "previous": None,
        "best_so_far": "1",
        "reason": "first",
    }
    store = store_location.open_store()
    store.write(f"models/{digest}/model.json", b"{}")
    store.write("versions/000001.json", json.dumps(version).encode())
    store.write("pointer/000001.json", json.dumps({"format": 1, "history": [move]}).encode())

    registry = store_location.open_registry()
    assert registry.read_file(registry.read_pointer().champion, "model.json") == b"{}"


def test_a_directory_copied_into_a_bucket_is_the_same_registry(local_location, s3_location, tmp_path):
    promote_version(local_location.open_registry(), local_location.register_model("a").version)
    root, store = tmp_path / "registry", s3_location.open_store()
    for path in root.rglob("*"):
        if path.is_file():
            store.write(path.relative_to(root).as_posix(), path.read_bytes())
    assert s3_location.open_registry().list_judgements("1") == local_location.open_registry().list_judgements(
        "1"
    )
    assert promote_version(
        s3_location.open_registry(), s3_location.register_model("b").version
    ).fallbacks == ["1"]
