import ast
import inspect
import json
import shutil
import sys
from pathlib import Path

import pytest

import flawgate
from flawgate.registry.registry import open_registry
from flawgate.settings.store import StoreSettings
from tests.inference.stand_in import DARK, register, write_stand_in
from tests.support import run


def register_two_models(registry, directory):
    for label in ("pit", "crack"):
        version = register(registry, write_stand_in(directory / label, label))
        generation = registry.read_pointer().generation
        registry.promote_version(
            version, expected_generation=generation, reason="a", by_gate=True, sets_new_best=True
        )


def inspect_dark_image(inspector):
    result = inspector.inspect_image(DARK)
    return result.model, result.detections[0].label


@pytest.fixture
def line(tmp_path):
    workspace = flawgate.Workspace.create(tmp_path / "line 1")
    register_two_models(open_registry(StoreSettings(), workspace.root), tmp_path)
    return workspace


def test_the_public_names_are_documented_and_match_the_type_stub():
    stub = ast.parse(Path(flawgate.__file__).with_suffix(".pyi").read_text())
    assert {node.name for node in ast.walk(stub) if isinstance(node, ast.alias)} == set(flawgate.__all__)
    page = (Path(__file__).parents[1] / "docs/python-api.md").read_text()
    for name in flawgate.__all__:
        assert getattr(flawgate, name).__doc__
        assert f"`{name}" in page
    for owner in (flawgate.Workspace, flawgate.Inspector, flawgate.InspectionResult):
        methods = inspect.getmembers(owner, inspect.isroutine)
        assert all(method.__doc__ for name, method in methods if not name.startswith("_"))


def test_importing_switches_telemetry_off_and_keeps_the_callers_variables():
    program = (
        "import json, os, sys; os.environ.clear();"
        "os.environ.update(ULTRALYTICS_API_KEY='key', YOLO_OFFLINE='no');"
        "import flawgate; print(json.dumps([dict(os.environ), 'numpy' in sys.modules]))"
    )
    variables, is_numpy_loaded = json.loads(run(sys.executable, "-c", program).stdout)
    assert (variables["ULTRALYTICS_API_KEY"], variables["YOLO_OFFLINE"]) == ("key", "no")
    assert (variables["DVC_NO_ANALYTICS"], variables["BENTOML_DO_NOT_TRACK"]) == ("1", "True")
    assert not is_numpy_loaded


def test_a_process_that_flawgate_owns_overrides_the_callers_variables():
    program = (
        "import os; from flawgate.process import configure_process; configure_process();"
        "print(repr(os.environ['ULTRALYTICS_API_KEY']), os.environ['YOLO_OFFLINE'])"
    )
    assert (
        run(sys.executable, "-c", program, ULTRALYTICS_API_KEY="key", YOLO_OFFLINE="no").stdout == "'' true\n"
    )


def test_an_inspector_loads_from_a_workspace_a_registry_or_a_model_directory(line, tmp_path, monkeypatch):
    assert inspect_dark_image(flawgate.load_inspector(line.root)) == ("2", "crack")
    assert inspect_dark_image(flawgate.load_inspector(str(line.root / "registry"), version=1)) == ("1", "pit")
    assert inspect_dark_image(flawgate.load_inspector(tmp_path / "pit", device="cpu")) == ("pit", "pit")
    monkeypatch.chdir(line.root / "registry")
    assert inspect_dark_image(flawgate.load_inspector(version="1")) == ("1", "pit")


def test_an_inspector_loads_from_a_bucket(bucket, tmp_path, monkeypatch):
    url = f"s3://{bucket.name}/line 1"
    monkeypatch.setenv("AWS_ENDPOINT_URL", bucket.endpoint)
    register_two_models(open_registry(StoreSettings(url=url), tmp_path), tmp_path)
    assert inspect_dark_image(flawgate.load_inspector(url)) == ("2", "crack")


def test_a_trained_model_from_a_registry_gives_the_reply_of_predict(demo_run, tmp_path):
    sample = demo_run.root / "build/samples/generated_0001.bmp"
    expected = json.loads(
        run("flawgate", "predict", sample, "--json", "--out", tmp_path, cwd=demo_run.root).stdout
    )
    result = flawgate.load_inspector(demo_run.root / "registry", device="cpu").inspect_image(sample)
    assert [{"image": str(sample), **result.to_dict()}] == expected


def test_promotion_and_rollback_move_the_champion(line):
    assert line.roll_back_model("false rejects").champion == "1"
    assert [model["champion"] for model in line.list_models()] == [True, False]
    assert line.promote_model(2, "the lamp was at fault").history[-1].reason == "the lamp was at fault"
    assert line.load_inspector().version == "2"


def test_each_cause_has_its_exception_type(line, tmp_path):
    (tmp_path / "empty").mkdir()
    calls = [
        (flawgate.WorkspaceError, lambda: flawgate.Workspace(tmp_path / "missing")),
        (flawgate.WorkspaceError, line.run_pipeline),
        (flawgate.DatasetError, lambda: line.import_dataset(tmp_path / "empty")),
        (flawgate.ModelError, lambda: flawgate.load_inspector(tmp_path / "empty")),
        (flawgate.ModelError, lambda: line.load_inspector(version=3)),
        (flawgate.SettingsError, lambda: line.load_inspector(device="tpu")),
        (flawgate.SettingsError, lambda: flawgate.load_inspector("s4://bucket")),
        (flawgate.SettingsError, lambda: flawgate.load_inspector(tmp_path / "pit", version=1)),
    ]
    for error_type, call in calls:
        with pytest.raises(error_type):
            call()
    shutil.rmtree(line.root / "registry/models")
    with pytest.raises(flawgate.StorageError):
        flawgate.load_inspector(line.root / "registry")
    (line.root / "params.yaml").write_text("candidats: {}")
    with pytest.raises(flawgate.SettingsError, match="Did you mean candidates"):
        line.list_models()
