"""Builds the Bento of one model version."""

import io
import lzma
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from importlib.resources import files
from pathlib import Path

from flawgate.artifacts.model_card import WEIGHTS_FILE
from flawgate.errors import ModelError
from flawgate.inference.devices import get_requested_device
from flawgate.serving.reloading import BUNDLED_DIRECTORY
from flawgate.settings.device import DEVICE_VARIABLE

_FASTEST_XZ = {"id": lzma.FILTER_LZMA2, "preset": 0, "dict_size": 4096, "depth": 1}


def build_bento(model_directory: Path, version: str) -> bytes:
    """Return an archive for `bentoml import`: the model, the installed code, and pinned requirements."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        # BentoML packs its whole working directory, so the build runs in a staging directory.
        staging, home = Path(temporary_directory, "staging"), Path(temporary_directory, "home")
        package, bundled = Path(str(files("flawgate"))), staging / BUNDLED_DIRECTORY.name / version
        shutil.copytree(package, staging / "flawgate", ignore=shutil.ignore_patterns("__pycache__", ".*"))
        shutil.copytree(model_directory, bundled, ignore=shutil.ignore_patterns(WEIGHTS_FILE))
        shutil.copyfile(package / "serving" / "bentofile.yaml", staging / "bentofile.yaml")
        # The device selects the requirements. The other settings belong to the host that serves.
        environment = {name: value for name, value in os.environ.items() if not name.startswith("FLAWGATE_")}
        result = subprocess.run(
            [sys.executable, "-m", "bentoml", "build", "--version", version],
            cwd=staging,
            env=environment | {"BENTOML_HOME": str(home), DEVICE_VARIABLE: get_requested_device()},
            capture_output=True,
            text=True,
        )
        if result.returncode:
            cause = (result.stderr or result.stdout).strip().rpartition("\n")[2]
            raise ModelError(f"BentoML could not build the Bento of version {version}: {cause}")
        return _create_archive(home / "bentos" / "flawgate" / version)


def _create_archive(bento_directory: Path) -> bytes:
    """Return the format of `bentoml export`, at the fastest level: weights and images barely compress."""
    archive = io.BytesIO()
    with (
        lzma.open(archive, "wb", filters=[_FASTEST_XZ]) as compressed,
        tarfile.open(fileobj=compressed, mode="w") as tar,
    ):
        tar.add(bento_directory, ".")
    return archive.getvalue()
