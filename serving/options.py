"""Parses the options of a request to /predict: thresholds, tags and the format of raw buffers."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from flawgate.errors import SettingsError
from flawgate.imaging.raw import PIXEL_FORMATS, RawFormat
from flawgate.inspection.inspector import Inspector
from flawgate.monitoring.observation import Tags
from flawgate.serving.http_error import HttpError
from flawgate.settings.inspection_log import MAX_TAG_LENGTH

_THRESHOLD = "threshold"
# GS1 and ISO 15434 codes contain the control characters EOT, GS and RS.
_BARCODE_SEPARATORS = dict.fromkeys(b"\x04\x1d\x1e")
_NAMES = (*Tags._fields, *RawFormat._fields, _THRESHOLD)


class Options(NamedTuple):
    tags: Tags = Tags()
    thresholds: Mapping[str, float] | None = None
    raw_format: RawFormat | None = None
    source_file: str | None = None


def parse_options(fields: Sequence[tuple[str, str]], inspector: Inspector) -> Options:
    """Parse the query parameters and form fields in `fields`. Raises HttpError."""
    values: dict[str, str] = {}
    for name, text in fields:
        if name not in _NAMES and not name.startswith(f"{_THRESHOLD}."):
            raise HttpError(
                400, f"Unknown option {name[:80]!r}. The options are {', '.join(_NAMES)} and threshold.CLASS."
            )
        if values.setdefault(name, text) != text and not name.startswith(_THRESHOLD):
            raise HttpError(400, f"{name} is given twice, with different values. It applies to every image.")
        values[name] = text
    if not values:
        return Options()
    tags = Tags(*(_parse_tag(name, values.pop(name, "")) for name in Tags._fields))
    raw_format = _parse_raw_format(*(values.pop(name, None) for name in RawFormat._fields))
    return Options(tags, _parse_thresholds(values, inspector), raw_format)


def _parse_tag(name: str, text: str) -> str | None:
    # A scanner ends a code with a line break, and a PLC pads its strings with spaces or NUL.
    text = text.strip(" \t\r\n\0")
    if len(text) > MAX_TAG_LENGTH or not text.translate(_BARCODE_SEPARATORS).isprintable():
        raise HttpError(
            400, f"{name} must be at most {MAX_TAG_LENGTH} printable characters of UTF-8, got {text[:80]!a}."
        )
    return text or None


def _parse_raw_format(pixel_format: str | None, width: str | None, height: str | None) -> RawFormat | None:
    if pixel_format is width is height is None:
        return None
    if pixel_format is None or width is None or height is None:
        raise HttpError(400, "A raw buffer needs all of pixel_format, width and height.")
    if pixel_format not in PIXEL_FORMATS:
        raise HttpError(
            400, f"pixel_format must be one of {', '.join(PIXEL_FORMATS)}, got {pixel_format[:80]!r}."
        )
    return RawFormat(pixel_format, _parse_dimension("width", width), _parse_dimension("height", height))


def _parse_dimension(name: str, text: str) -> int:
    if not text.isdecimal() or len(text) > 9 or not int(text):
        raise HttpError(400, f"{name} must be a positive number of pixels, got {text[:80]!r}.")
    return int(text)


def _parse_thresholds(values: Mapping[str, str], inspector: Inspector) -> dict[str, float]:
    """Return the overrides by class. `threshold` sets all classes, and `threshold.CLASS` takes precedence."""
    overrides: dict[str, float] = {}
    for name in sorted(values):
        _, separator, label = name.partition(".")
        try:
            overrides |= dict.fromkeys([label] if separator else inspector.thresholds, float(values[name]))
            inspector.validate_thresholds(overrides)
        except ValueError:
            raise HttpError(400, f"{name[:80]} must be a number, got {values[name][:80]!r}.") from None
        except SettingsError as error:
            raise HttpError(400, str(error)) from None
    return overrides
