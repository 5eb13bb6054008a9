import json
import sys

import pytest
from click.testing import CliRunner

from flawgate.cli.models import models
from flawgate.errors import ModelError, SettingsError
from flawgate.settings.store import StoreSettings
from tests.registry.publishing import StoreLocation, make_judgement, promote_version, publish_model
from tests.support import run


@pytest.fixture
def location(tmp_path, monkeypatch):
    """The registry of an empty workspace, which is the working directory."""
    (tmp_path / "params.yaml").write_text("candidates: {small: {}}\n")
    (tmp_path / "dvc.yaml").touch()
    monkeypatch.chdir(tmp_path)
    return StoreLocation(StoreSettings(), tmp_path)


@pytest.fixture
def registry(location):
    """Version 1 is the champion, and version 2 was held with nothing scored."""
    promote_version(location.open_registry(), location.register_model("small").version)
    location.register_model("large")
    location.add_judgement("large", make_judgement("thin", "hold", scored=False))
    return location.open_registry()


def invoke_text(*arguments):
    result = CliRunner().invoke(models, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def invoke_json(*arguments):
    return json.loads(invoke_text(*arguments, "--json"))


def test_an_empty_registry_is_reported_and_not_created(location):
    assert "No model is registered yet" in invoke_text("list")
    assert "No model has been promoted yet" in invoke_text("history")
    assert invoke_json("list") == invoke_json("history") == []
    assert "There is no champion yet" in run("flawgate", "models", "show", status=1).stderr
    assert not (location.base_directory / "registry").exists()


def test_list_marks_the_champion_and_gives_the_latest_verdicts(registry):
    rows = [(row["version"], row["champion"], row["verdict"]) for row in invoke_json("list")]
    assert rows == [("1", True, "promote"), ("2", False, "hold")]
    first, second = (line.split() for line in invoke_text("list").splitlines()[2:])
    assert first[:2] + first[-3:] == ["1", "(champion)", "0.505", "0.667", "promote"]
    assert second[-3:] == ["-", "-", "hold"]


def test_show_defaults_to_the_champion(registry):
    details = invoke_json("show")
    assert (details["version"], details["architecture"], details["test"]["recall"]) == ("1", "yolov8n", 0.5)
    assert details["lineage"]["settings"]["epochs"] == 3
    assert "1 (champion)" in invoke_text("show")
    assert "Because of small." in invoke_text("show")


def test_show_gives_every_judgement_of_a_named_version(registry):
    details = invoke_json("show", "2")
    assert (details["test"], [entry["key"] for entry in details["judgements"]]) == (None, ["large", "thin"])
    assert "nothing could be scored" in invoke_text("show", "2")
    with pytest.raises(ModelError, match="There is no version '7'"):
        invoke_text("show", "7")


def test_promote_and_rollback_are_recorded_with_their_reasons(registry):
    assert "Missing option '--reason'" in CliRunner().invoke(models, ["promote", "2"]).output
    assert invoke_json("promote", "2", "--reason", "new\nlight\x1b[2J")["champion"] == "2"
    assert "already" in invoke_text("promote", "2", "--reason", "again")
    assert invoke_text("rollback", "--reason", "1e3") == "Rolled back from version 2 to version 1.\n"
    moves = [(move["champion"], move["by_gate"], move["reason"]) for move in invoke_json("history")]
    assert moves == [("1", True, "better"), ("2", False, "new\nlight\x1b[2J"), ("1", False, "1e3")]
    _, promoted, rolled_back = invoke_text("history").splitlines()[2:]
    assert promoted.endswith(r"new\nlight\x1b[2J")
    assert rolled_back.split()[2:] == ["rollback", "manual", "2", "1", "1e3"]


def test_bento_saves_the_archive(registry, tmp_path):
    assert invoke_json("bento", "--out", "out/champion.bento")["version"] == "1"
    assert (tmp_path / "out/champion.bento").read_text() == "bento of small as version 1"


def test_a_download_that_fails_does_not_block_a_retry(registry, tmp_path):
    invoke_json("download", "--out", "first")
    run("sh", "-c", "ulimit -f 0; flawgate models download --out second", cwd=tmp_path, status=1)
    invoke_json("download", "--out", "second")
    assert (tmp_path / "second/model.onnx").read_text() == "graph of small"
    with pytest.raises(SettingsError, match="second already exists"):
        invoke_text("download", "--out", "second")


def test_the_settings_can_name_a_bucket(location, bucket):
    settings = StoreSettings(url=f"s3://{bucket.name}", endpoint=bucket.endpoint)
    (location.base_directory / "params.yaml").write_text(
        f"candidates: {{small: {{}}}}\nstore: {settings.model_dump_json()}"
    )
    publish_model(
        StoreLocation(settings, location.base_directory).open_registry(), location.base_directory, "small"
    )
    assert invoke_json("show")["candidate"] == "small"
    assert not (location.base_directory / "registry").exists()


def test_a_local_registry_is_listed_without_heavy_libraries(registry):
    imports = run(
        sys.executable,
        "-X",
        "importtime",
        "-c",
        "from flawgate.cli.main import main; main()",
        "models",
        "list",
    ).stderr
    loaded = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
    assert "flawgate.registry.registry" in loaded
    assert not loaded & {"minio", "botocore", "torch", "scipy.stats", "dvc"}
