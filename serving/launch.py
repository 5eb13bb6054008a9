"""Starts the service on a registry."""

import ipaddress
import logging
import os
import shutil
import socket
import sys
import tempfile
from pathlib import Path
from typing import Any, NoReturn

import flawgate
from flawgate.errors import SettingsError
from flawgate.monitoring.log.writer import prepare_log
from flawgate.serving.watching import check_watch_settings
from flawgate.serving.worker import create_reloader
from flawgate.settings.service import ServiceCaptureSettings, ServiceSettings, load_service_settings
from flawgate.settings.store import StoreSettings
from flawgate.storage.store import open_store

logger = logging.getLogger(__name__)


def launch_service(host: str, port: int, **overrides: Any) -> NoReturn:
    """Check everything that would make the workers crash-loop, then replace this process with BentoML."""
    settings = load_service_settings(**overrides)
    address = _check_listen_address(host, port, has_api_key=bool(settings.api_key))
    if settings.registry:
        home = Path(tempfile.mkdtemp(prefix="flawgate-"))
    else:
        settings, home = _apply_workspace(settings, f"{address}-{port}".replace(":", "_"))
    os.environ.update(settings.to_environment(), BENTOML_HOME=str(home))
    try:
        check_watch_settings(settings.watch, settings.log)
        inspector = create_reloader(settings).model.inspector
        if settings.log.is_active:
            prepare_log(settings.log)
        if settings.capture.store:
            open_store(StoreSettings(url=settings.capture.store), home)  # Validates the S3 endpoint.
    except BaseException:
        shutil.rmtree(home)
        raise

    url = f"http://{f'[{address}]' if ':' in address else address}:{port}"
    header = ' -H "Authorization: Bearer $FLAWGATE_API_KEY"' if settings.api_key else ""
    logger.info(
        f"Serving version {inspector.version} on the {inspector.detector.backend} at {url}, "
        f"and following the champion. Try:\n  curl{header} --data-binary @IMAGE {url}/predict\n"
        f"The console is at {url}/console"
    )
    # BentoML imports from its working directory, which therefore must not contain the user's files.
    if Path(flawgate.__file__).parents[1] == Path.cwd():
        (home / "flawgate").symlink_to(Path(flawgate.__file__).parent)
    os.chdir(home)
    arguments = ["flawgate.serving.service:InspectionService", "--host", address, "--port", str(port)]
    os.execv(sys.executable, [sys.executable, "-m", "bentoml", "serve", *arguments, "--quiet"])


def _check_listen_address(host: str, port: int, has_api_key: bool) -> str:
    """Return the IP address of `host`, if the service is allowed and able to listen on it."""
    try:
        address = ipaddress.ip_address("127.0.0.1" if host == "localhost" else host)
    except ValueError:
        raise SettingsError(f"--host must be an IP address, or 0.0.0.0 for all, got {host!r}.") from None
    if not address.is_loopback and not has_api_key:
        raise SettingsError(
            f"{host} is not a loopback address, so the service requires an API key. "
            "Set FLAWGATE_API_KEY to a long random string, or omit --host."
        )
    try:
        family = socket.AF_INET6 if address.version == 6 else socket.AF_INET
        socket.create_server((str(address), port), family=family).close()
    except OSError as error:
        raise SettingsError(
            f"Cannot listen on {host}:{port}: {error.strerror}. Choose another --port."
        ) from error
    return str(address)


def _apply_workspace(settings: ServiceSettings, instance_name: str) -> tuple[ServiceSettings, Path]:
    """Return `settings` with the workspace's registry, capture and log, and an empty working directory."""
    from flawgate.workspace.inspection_log import apply_default_log
    from flawgate.workspace.layout import WorkspaceLayout

    workspace = WorkspaceLayout.find_required()
    url, capture = workspace.registry.url, settings.capture
    if workspace.settings.capture.enabled:
        capture = ServiceCaptureSettings(store=url, **workspace.settings.capture.model_dump())
    if endpoint := workspace.settings.store.endpoint:
        os.environ["AWS_ENDPOINT_URL"] = endpoint
    home = workspace.state_directory / "services" / instance_name
    shutil.rmtree(home, ignore_errors=True)
    home.mkdir(parents=True)
    log = apply_default_log(workspace, settings.log)
    return settings.model_copy(update={"registry": url, "capture": capture, "log": log}), home
