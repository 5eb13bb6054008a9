"""The service's access policies, attached to real users of a real MinIO server."""

import secrets
import sys
from pathlib import Path

import pytest
from minio import MinioAdmin
from minio.credentials import StaticProvider

from flawgate.errors import StorageError
from flawgate.monitoring.frames import CAPTURE_REASONS, get_sent_frame_key, list_captured_frames
from flawgate.settings.store import StoreSettings
from tests.inference.stand_in import DARK, register, write_stand_in
from tests.registry.publishing import StoreLocation, promote_version
from tests.serving.servers import run_server, wait_until
from tests.support import command_environment

POLICY_DIRECTORY = Path(__file__).parents[2] / "infra/policies"
READ_ONLY, READ_AND_CAPTURE = ["service-read"], ["service-read", "service-capture", "service-shadow"]
FRAME_KEYS = [f"captured/format-1/{reason}/frame" for reason in CAPTURE_REASONS]
EVIDENCE_KEY = "shadow/evidence/1/labels/frame.json"


@pytest.fixture
def location(bucket, tmp_path):
    """A registry whose champion is version 1."""
    settings = StoreSettings(url=f"s3://{bucket.name}/line-1/registry", endpoint=bucket.endpoint)
    location = StoreLocation(settings, tmp_path)
    promote_version(
        location.open_registry(), register(location.open_registry(), write_stand_in(tmp_path / "first"))
    )
    return location


@pytest.fixture
def create_user(minio_server, bucket, tmp_path):
    """A function that creates a user with the named policies, and returns its credential variables."""
    address, root_user, root_password = minio_server
    admin = MinioAdmin(endpoint=address, credentials=StaticProvider(root_user, root_password), secure=False)

    def create_user(policy_names):
        user, password = secrets.token_hex(8), secrets.token_hex(16)
        admin.user_add(user, password)
        for name in policy_names:
            text = (POLICY_DIRECTORY / f"{name}.json").read_text()
            (tmp_path / name).write_text(text.replace("BUCKET", bucket.name).replace("PREFIX", "line-1"))
            admin.policy_add(f"{name}-{user}", tmp_path / name)
        admin.attach_policy([f"{name}-{user}" for name in policy_names], user=user)
        return {"AWS_ACCESS_KEY_ID": user, "AWS_SECRET_ACCESS_KEY": password}

    return create_user


@pytest.mark.end_to_end
@pytest.mark.parametrize("policy_names", [READ_ONLY, READ_AND_CAPTURE], ids=["read", "capture"])
def test_the_service_starts_and_follows_the_champion(location, create_user, policy_names, tmp_path):
    captures_frames = policy_names == READ_AND_CAPTURE
    environment = command_environment(
        **create_user(policy_names),
        AWS_ENDPOINT_URL=location.settings.endpoint,
        FLAWGATE_REGISTRY=location.settings.url,
        FLAWGATE_CAPTURE_STORE=location.settings.url if captures_frames else "",
        FLAWGATE_CAPTURE_RANDOM_SHARE="1",
        FLAWGATE_WORKERS="1",
    )
    with run_server([sys.executable, "-m", "flawgate.serving"], tmp_path, environment) as server:
        reply = server.post(DARK).json()
        assert (reply["model"], reply["verdict"]) == ("1", "fail")
        promote_version(
            location.open_registry(),
            register(location.open_registry(), write_stand_in(tmp_path / "second", "dent")),
        )
        wait_until(lambda: server.post(DARK).json()["model"] == "2")
        wait_until(lambda: len(list_captured_frames(location.open_store())) == int(captures_frames))


@pytest.mark.parametrize("policy_names", [READ_ONLY, READ_AND_CAPTURE], ids=["read", "capture"])
def test_the_user_can_change_nothing_but_captured_frames_and_shadow_evidence(
    location, bucket, create_user, policy_names, monkeypatch
):
    stored = bucket.client.list_objects(bucket_name=bucket.name, recursive=True)
    keys = [item.object_name.removeprefix("line-1/registry/") for item in stored]
    assert {"pointer/000001.json", "versions/000001.json"} < set(keys)
    keys += [
        "pointer/000002.json",
        "shadow/pointer/000001.json",
        get_sent_frame_key("frame"),
        f"models/{FRAME_KEYS[0]}",
    ]
    for name, value in create_user(policy_names).items():
        monkeypatch.setenv(name, value)
    store = location.open_store()
    for key in keys + ([*FRAME_KEYS, EVIDENCE_KEY] if policy_names == READ_ONLY else []):
        with pytest.raises(StorageError, match="access is denied"):
            store.write(key, b"content")
        with pytest.raises(StorageError, match="access is denied"):
            store.delete(key)
    for key in FRAME_KEYS if policy_names == READ_AND_CAPTURE else []:
        store.write(key, bytes(6 * 2**20))  # A multipart upload.
        store.delete(key)
        assert store.read(key) is None
    if policy_names == READ_AND_CAPTURE:
        store.write(EVIDENCE_KEY, b"content")

    dataset_settings = StoreSettings(url=f"s3://{bucket.name}/line-1/dvc", endpoint=bucket.endpoint)
    with pytest.raises(StorageError, match="access is denied"):
        StoreLocation(dataset_settings, location.base_directory).open_store().read("files/image")
