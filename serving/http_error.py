"""Error responses."""

from collections.abc import Mapping


class HttpError(Exception):
    """A response whose JSON body has `message` as `error`, and `fields` beside it."""

    def __init__(
        self,
        status: int,
        message: str,
        headers: dict[str, str] | None = None,
        fields: Mapping[str, object] | None = None,
    ) -> None:
        super().__init__(message)
        self.status, self.headers, self.fields = status, headers or {}, fields or {}


class OverloadedError(HttpError):
    def __init__(self) -> None:
        super().__init__(503, "The service is overloaded. Try again.", {"Retry-After": "1"})
