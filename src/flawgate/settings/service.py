"""The service's settings. They are environment variables, because BentoML passes its workers nothing else."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, ConfigDict, PositiveInt, SecretStr, ValidationError
from pydantic_core import ErrorDetails
from pydantic_settings import BaseSettings, SettingsConfigDict

from flawgate.errors import SettingsError
from flawgate.settings.device import Device
from flawgate.settings.inspection_log import InspectionLogSettings, WatchSettings
from flawgate.settings.relabel import CaptureLimits
from flawgate.settings.store import StoreSettings

VARIABLE_PREFIX = "FLAWGATE_"


def _resolve_store_url(url: str) -> str:
    """Validate `url`, and make a path absolute, because the workers run in another directory."""
    StoreSettings(url=url)
    return url if url.startswith("s3://") else str(Path(url).expanduser().absolute())


_StoreUrl = Annotated[str, AfterValidator(_resolve_store_url)]


class ServiceCaptureSettings(CaptureLimits):
    model_config = ConfigDict(strict=False, extra="ignore")

    store: _StoreUrl | None = None
    """Capture is disabled without a store."""


class ServiceSettings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix=VARIABLE_PREFIX,
        env_nested_delimiter="_",
        env_nested_max_split=1,
        env_ignore_empty=True,
        enable_decoding=False,
        frozen=True,
    )

    registry: _StoreUrl | None = None
    # A key that was read from a file often ends with a newline, which no HTTP header can contain.
    api_key: Annotated[SecretStr | None, BeforeValidator(lambda key: (key or "").strip() or None)] = None
    workers: PositiveInt | None = None
    device: Device = "auto"
    capture: ServiceCaptureSettings = ServiceCaptureSettings()
    log: InspectionLogSettings = InspectionLogSettings()
    watch: WatchSettings = WatchSettings()

    def to_environment(self) -> dict[str, str]:
        """Return the variables that give a worker these settings. It inherits the API key."""
        values = self.model_dump(exclude={"api_key", "capture", "log", "watch"}, exclude_none=True)
        for name, value in self.capture.model_dump(exclude_none=True).items():
            values[f"capture_{name}"] = value
        variables = {VARIABLE_PREFIX + name.upper(): str(value) for name, value in values.items()}
        return variables | self.log.to_environment() | self.watch.to_environment()


def load_service_settings(**overrides: Any) -> ServiceSettings:
    """Read the environment. An override that is not None replaces its variable. Raises SettingsError."""
    try:
        return ServiceSettings(**{name: value for name, value in overrides.items() if value is not None})
    except ValidationError as error:
        # Not chained: the message of a ValidationError includes the input values.
        raise SettingsError(" ".join(map(_describe_error, error.errors()))) from None


def _describe_error(error: ErrorDetails) -> str:
    location = [str(part) for part in error["loc"] if part != "url" or error["loc"][0] == "log"]
    # A URL can contain a password.
    received = (
        "" if location[-1] in ("api_key", "registry", "store", "url", "log") else f", got {error['input']!r}"
    )
    reason = error["msg"].removeprefix("Value error, ").rstrip(".")
    return f"Invalid {VARIABLE_PREFIX}{'_'.join(location).upper()}: {reason}{received}."
