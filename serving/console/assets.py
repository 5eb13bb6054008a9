"""The console's static files. They contain no data, so they are served without the API key."""

from importlib.resources import files
from pathlib import PurePath
from typing import NamedTuple

_CONTENT_TYPES = {
    ".html": b"text/html; charset=utf-8",
    ".css": b"text/css; charset=utf-8",
    ".js": b"text/javascript; charset=utf-8",
    ".svg": b"image/svg+xml",
}
_PAGE_PATHS = {"inspect.html": "/", "console.html": "/console", "report.html": "/console/report"}

_POLICY = {
    "default-src": "'none'",
    "script-src": "'self'",
    "style-src": "'self'",
    "img-src": "'self'",
    "connect-src": "'self'",
    "base-uri": "'none'",
    "form-action": "'none'",
    "frame-ancestors": "'none'",
    # With no Trusted Types policy, the browser rejects every assignment of a string as HTML.
    "require-trusted-types-for": "'script'",
    "trusted-types": "'none'",
}
# A gate report has inline styles and images, and its sandboxed frame inherits the viewer's policy.
_REPORT_VIEWER_POLICY = _POLICY | {
    "style-src": "'self' 'unsafe-inline'",
    "img-src": "'self' data:",
    "frame-src": "blob:",
}


class Asset(NamedTuple):
    body: bytes
    content_type: bytes
    headers: dict[str, str]


def load_assets() -> dict[str, Asset]:
    """Return each static file by its URL path."""
    assets = {}
    for file in (files("flawgate.serving.console") / "static").iterdir():
        if content_type := _CONTENT_TYPES.get(PurePath(file.name).suffix):
            policy = _REPORT_VIEWER_POLICY if file.name == "report.html" else _POLICY
            headers = {
                "Content-Security-Policy": "; ".join(f"{name} {value}" for name, value in policy.items()),
                "X-Content-Type-Options": "nosniff",
                "Cache-Control": "no-cache",
            }
            path = _PAGE_PATHS.get(file.name, f"/console/{file.name}")
            assets[path] = Asset(file.read_bytes(), content_type, headers)
    return assets
