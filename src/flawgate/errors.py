"""The exception hierarchy. A message states what is wrong, where, and how to correct it."""

from typing import Any


class FlawgateError(Exception):
    """The base class of every error that a user can act on."""


class SettingsError(FlawgateError):
    """params.yaml, an environment variable or an argument has an invalid value."""


class WorkspaceError(FlawgateError):
    """The workspace is missing or locked, or its git or DVC state forbids the operation."""


class DatasetError(FlawgateError):
    """The labels or the dataset cannot be imported, validated or split."""


class ImageError(FlawgateError):
    """The input is not a complete image that can be inspected. The part has no verdict."""


class ImageTooLargeError(ImageError):
    """The image exceeds the limit on pixels."""


class InvalidFrameError(ImageError):
    """The image is readable, but unlike the frames that the model was trained on.

    Attributes:
        reason: "resolution", "bit_depth", "too_dark", "too_bright", "no_part", "blurred" or "unfamiliar".
        result: The `InspectionResult` that was withheld, for analysis only. None if the network did not run.
    """

    result: Any = None

    def __init__(self, message: str, reason: str) -> None:
        super().__init__(message)
        self.reason = reason

    def __reduce__(self) -> tuple[type, tuple[str, str]]:
        return type(self), (str(self), self.reason)


class ModelError(FlawgateError):
    """A model version is missing, or cannot run correctly on this machine."""


class StorageError(FlawgateError):
    """The object store is unreachable or denies access, or a stored file is corrupt."""


class UnsupportedFormatError(StorageError):
    """A file was written by a newer release."""


class StageFailedError(FlawgateError):
    """A pipeline stage failed. Its process has written the cause to standard error."""


class CandidateFailedError(Exception):
    """A candidate failed, for example by diverging. This is recorded as its result, and the run continues."""


def find_root_cause(error: BaseException) -> BaseException:
    """Return the innermost exception. HTTP clients wrap "connection refused" in less specific layers."""
    while cause := error.__cause__ or error.__context__:
        error = cause
    return error
