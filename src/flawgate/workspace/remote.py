"""The DVC remote, and transfers to and from it."""

import logging
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from flawgate.errors import StorageError, WorkspaceError
from flawgate.records import write_atomically
from flawgate.workspace.dvc_repository import load_config, translate_dvc_errors

_REMOTE_NAME = "store"


@dataclass(frozen=True)
class Remote:
    url: str
    endpoint: str | None

    @classmethod
    def load_default(cls, root: Path) -> Self:
        """Return the default remote of the DVC repository in `root`."""
        config = load_config(root / ".dvc")
        if not (remote := config["remote"].get(config["core"].get("remote"))):
            raise WorkspaceError(
                "The workspace has no DVC remote. Add one with `flawgate connect s3://BUCKET/PREFIX`."
            )
        return cls(url=str(remote["url"]), endpoint=remote.get("endpointurl"))

    def save_as_default(self, root: Path) -> None:
        # DVC truncates the file before it writes, and an empty file enables its analytics. So edit a copy.
        with tempfile.TemporaryDirectory() as temporary_directory:
            config_path = Path(shutil.copy(root / ".dvc/config", temporary_directory))
            with translate_dvc_errors(), load_config(config_path.parent).edit(validate=False) as config:
                config["core"]["remote"] = _REMOTE_NAME
                config["remote"][_REMOTE_NAME] = {"url": self.url, "verify": True}
                if self.endpoint:
                    config["remote"][_REMOTE_NAME]["endpointurl"] = self.endpoint
            write_atomically(root / ".dvc/config", config_path.read_bytes())

    def check_access(self) -> None:
        """Raise at once an error that DVC would retry for a minute, and then report without its cause."""
        if self.url.startswith("s3://"):
            from flawgate.storage.s3_store import S3Store

            S3Store(self.url, self.endpoint).list_names("files")


@contextmanager
def translate_transfer_errors(root: Path) -> Iterator[None]:
    """Raise any failure of a transfer with the default remote as a StorageError that names its cause."""
    remote = Remote.load_default(root)
    remote.check_access()
    # DVC logs the cause for each file that fails, and omits it from its exception.
    causes: list[str] = []

    def record_cause(record: logging.LogRecord) -> bool:
        causes.extend([str(record.exc_info[1])] if record.exc_info else [])
        return False

    logger = logging.getLogger("dvc_data.hashfile.transfer")
    level = logger.level
    logger.setLevel(logging.ERROR)
    logger.addFilter(record_cause)
    try:
        with translate_dvc_errors():
            yield
    # A lost connection comes out of DVC as an exception of any of four libraries.
    except Exception as error:
        remote.check_access()
        summary = f"The dataset's transfer to or from {remote.url} failed. Nothing was committed. Try again."
        raise StorageError("\n".join([summary, str(error), *causes[:1]])) from error
    finally:
        logger.removeFilter(record_cause)
        logger.setLevel(level)
