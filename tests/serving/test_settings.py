import os
import subprocess
import sys
import traceback

import pytest

from flawgate.errors import SettingsError
from flawgate.settings.service import load_service_settings


@pytest.fixture
def set_variables(monkeypatch):
    for name in [name for name in os.environ if name.startswith("FLAWGATE_")]:
        monkeypatch.delenv(name)

    def set_all(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(f"FLAWGATE_{name}", value)

    return set_all


def test_empty_and_unknown_variables_give_the_defaults(set_variables):
    set_variables(REGISTRY="", API_KEY=" \n", WORKERS="", DEVICE="", CAPTURE_STORE="")
    # Kubernetes defines such variables for each Service in the namespace.
    set_variables(PORT="tcp://10.0.0.1:3000", REGISTRY_PORT="9000", CAPTURE_PORT="9000")
    settings = load_service_settings()
    assert (settings.registry, settings.api_key, settings.workers, settings.device) == (
        None,
        None,
        None,
        "auto",
    )
    assert (settings.capture.store, settings.capture.max_mb) == (None, 2000)


def test_options_override_variables_and_reach_a_worker_in_another_directory(
    set_variables, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    set_variables(REGISTRY="s3://plant/line", API_KEY="secret\n", WORKERS="invalid", DEVICE="cpu")
    set_variables(CAPTURE_STORE="frames", CAPTURE_MAX_MB="5", CAPTURE_UNCERTAIN_PER_MINUTE="7")
    settings = load_service_settings(workers=3, device=None)
    assert settings.api_key.get_secret_value() == "secret"
    assert settings.to_environment() == {
        "FLAWGATE_REGISTRY": "s3://plant/line",
        "FLAWGATE_WORKERS": "3",
        "FLAWGATE_DEVICE": "cpu",
        "FLAWGATE_CAPTURE_STORE": str(tmp_path / "frames"),
        "FLAWGATE_CAPTURE_MAX_MB": "5.0",
        "FLAWGATE_CAPTURE_RANDOM_SHARE": "0.01",
        "FLAWGATE_CAPTURE_UNCERTAIN_PER_MINUTE": "7",
        "FLAWGATE_LOG_ENABLED": "True",
        "FLAWGATE_CAPTURE_INVALID_PER_MINUTE": "6",
    }
    for name, value in settings.to_environment().items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir("/")
    assert load_service_settings() == settings


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("WORKERS", "0", "greater than 0, got '0'"),
        ("WORKERS", "two", "integer, got 'two'"),
        ("DEVICE", "gpu", "'auto', 'cpu' or 'cuda', got 'gpu'"),
        ("REGISTRY", "s3:/plant", "s3://bucket/prefix"),
        ("CAPTURE", "true", "got 'true'"),
        ("CAPTURE_STORE", "s4://frames", "s3://bucket/prefix"),
        ("CAPTURE_MAX_MB", "2GB", "number, got '2GB'"),
        ("CAPTURE_MAX_MB", "nan", "finite number, got 'nan'"),
        ("CAPTURE_RANDOM_SHARE", "5", "less than or equal to 1, got '5'"),
    ],
)
def test_an_invalid_variable_is_named(set_variables, name, value, expected):
    set_variables(**{name: value})
    with pytest.raises(SettingsError, match=f"^Invalid FLAWGATE_{name}: .*{expected}"):
        load_service_settings()


def test_all_errors_are_reported_at_once_without_secrets(set_variables):
    secret = "hunter2"
    set_variables(API_KEY=secret, REGISTRY=f"s3://user:{secret}@plant", WORKERS="0")
    with pytest.raises(SettingsError, match=r"REGISTRY.*WORKERS") as raised:
        load_service_settings()
    assert secret not in "".join(traceback.format_exception(raised.value))
    set_variables(REGISTRY="", WORKERS="")
    assert secret not in repr(load_service_settings())


def test_defining_the_serve_command_imports_no_heavy_library():
    script = "import sys, flawgate.serving.command; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert {"click", "pydantic", "numpy", "bentoml"} & set(modules) == {"click"}
