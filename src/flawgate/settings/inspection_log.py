"""The settings of the inspection log and of `serve --watch`. They are environment variables."""

import re
from pathlib import Path
from typing import Annotated, ClassVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, SecretStr

MAX_TAG_LENGTH = 200

_POSTGRESQL_SCHEMES = ("postgresql", "postgres", "postgresql+psycopg")
_SQLITE_PREFIX = "sqlite:///"


def normalize_database_url(url: str) -> str:
    """Return a SQLAlchemy URL for a SQLite path or a PostgreSQL URL. No ValueError quotes `url`."""
    scheme, separator, remainder = url.strip().partition("://")
    if separator and scheme in _POSTGRESQL_SCHEMES:
        # The driver would take the rest of the password for the host, and quote it in its errors.
        if remainder.count("@") > 1:
            raise ValueError("write an @ in the user name or password as %40")
        return f"postgresql+psycopg://{remainder}"
    path = url.removeprefix(_SQLITE_PREFIX)
    if not path or re.search(r"://|:memory:|password=|:.*@", path):
        raise ValueError("expected the path of a SQLite file, or postgresql://USER:PASSWORD@HOST/DATABASE")
    # Absolute, because the workers run in another directory.
    return f"{_SQLITE_PREFIX}{Path(path).expanduser().absolute()}"


def _normalize_secret_url(url: SecretStr) -> SecretStr:
    return SecretStr(normalize_database_url(url.get_secret_value()))


def _check_pattern(pattern: str) -> str:
    try:
        group_names = set(re.compile(pattern).groupindex)
    except re.error as error:
        raise ValueError(f"not a regular expression ({error})") from None
    if not group_names <= {"serial", "station", "lot"}:
        raise ValueError("a named group must be serial, station or lot")
    return pattern


class _EnvironmentSection(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, hide_input_in_errors=True)

    variable_prefix: ClassVar[str]

    def to_environment(self) -> dict[str, str]:
        """Return the variables that give a worker these settings."""
        return {
            self.variable_prefix + name.upper(): (
                value.get_secret_value() if isinstance(value, SecretStr) else str(value)
            )
            for name, value in self
            if value is not None
        }


class InspectionLogSettings(_EnvironmentSection):
    variable_prefix = "FLAWGATE_LOG_"

    enabled: bool = True
    url: Annotated[SecretStr, AfterValidator(_normalize_secret_url)] | None = None
    """In a workspace, the default is its SQLite file. Elsewhere nothing is logged without it."""
    retention_days: Annotated[float, Field(gt=0, le=36_500)] | None = None
    max_image_mb: Annotated[float, Field(ge=0, le=1e9)] | None = None
    """The database stores both limits, so a service that is started without them deletes nothing more."""

    @property
    def is_active(self) -> bool:
        return self.enabled and self.url is not None


class WatchSettings(_EnvironmentSection):
    variable_prefix = "FLAWGATE_WATCH_"

    directory: Annotated[Path, AfterValidator(lambda path: path.expanduser().resolve())] | None = None
    pattern: Annotated[str, AfterValidator(_check_pattern)] | None = None
    """Searched in a file's name. The default serial is the name without its suffix."""
    station: Annotated[str, Field(max_length=MAX_TAG_LENGTH)] | None = None
