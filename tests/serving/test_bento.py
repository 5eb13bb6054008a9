import io
import tarfile

import pytest
import yaml

from flawgate.serving.bento import build_bento
from tests.inference.stand_in import write_stand_in

# Makes BentoML see a Python version that is not on its list.
UNLISTED_PYTHON = """
from types import SimpleNamespace
import bentoml
from _bentoml_sdk.images import DEFAULT_PYTHON_VERSION, Image
from bentoml._internal.bento import build_config

assert build_config.version_info
build_config.version_info = SimpleNamespace(major=3, minor=99)
defaults = Image.__init__.__defaults__
Image.__init__.__defaults__ = tuple("3.99" if item == DEFAULT_PYTHON_VERSION else item for item in defaults)
open(__file__ + ".applied", "w").close()
"""


@pytest.mark.end_to_end
def test_the_bento_is_independent_of_the_builders_python_and_service_settings(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(UNLISTED_PYTHON)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv("FLAWGATE_WORKERS", "invalid")
    archive = build_bento(write_stand_in(tmp_path / "model"), "7")
    assert (tmp_path / "sitecustomize.py.applied").exists()
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        image = yaml.safe_load(tar.extractfile("./bento.yaml"))["image"]
        dockerfile = tar.extractfile("./env/docker/Dockerfile").read().decode()
    assert (image["base_image"], image["python_version"]) == ("python:3.14-slim", "3.14")
    assert "FROM python:3.14-slim " in dockerfile
    assert "uv venv --python 3.14 " in dockerfile
