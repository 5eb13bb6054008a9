"""The BentoML service."""

from importlib.resources import files
from typing import Any

import bentoml

from flawgate.inference.devices import require_cuda
from flawgate.process import configure_logging
from flawgate.serving.routes import Routes
from flawgate.serving.watching import check_watch_settings
from flawgate.serving.worker import Worker, count_workers
from flawgate.settings.service import load_service_settings

_SETTINGS = load_service_settings()
_REQUIREMENTS_FILE = "requirements-cuda.txt" if _SETTINGS.device == "cuda" else "requirements.txt"
# The requirements are pinned for this Python version. bentofile.yaml names the matching base image.
_IMAGE = bentoml.images.Image(python_version="3.14", lock_python_packages=False).python_packages(
    *(files("flawgate.serving") / _REQUIREMENTS_FILE).read_text().splitlines()
)
_workers: list[Worker] = []


class _ServiceWithRoutes(bentoml.Service):
    def to_asgi(self, is_main: bool = True) -> Any:
        return Routes(super().to_asgi(is_main), lambda: _workers[-1], _SETTINGS.api_key)


@bentoml.service(
    name="flawgate",
    service_class=_ServiceWithRoutes,
    image=_IMAGE,
    workers=count_workers(_SETTINGS),
    http={"host": "127.0.0.1"},
    logging={"access": {"enabled": False}},
    envs=[
        {"name": "BENTOML_DO_NOT_TRACK", "value": "True"},
        # Otherwise glibc keeps the blocks that each thread frees in an arena of that thread's own.
        {"name": "MALLOC_ARENA_MAX", "value": "2"},
    ],
)
class InspectionService:
    def __init__(self) -> None:
        configure_logging()
        _workers.append(Worker(_SETTINGS))

    @bentoml.on_deployment
    def check_settings() -> None:
        """Runs before the workers start, because BentoML restarts a failing worker indefinitely."""
        check_watch_settings(_SETTINGS.watch, _SETTINGS.log)
        if _SETTINGS.device == "cuda":
            require_cuda()

    @bentoml.on_shutdown
    def stop(self) -> None:
        _workers.pop().stop()
