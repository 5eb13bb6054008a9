"""The file through which the gate's verdict on each precision reaches the code that loads a model."""

from collections.abc import Mapping
from pathlib import Path

from flawgate.records import Document

WITHHELD_PRECISIONS_FILE = "withheld.json"
"""The registry adds it to a copy of a model directory. It is not part of the model's digest."""


class WithheldPrecisions(Document):
    reasons: dict[str, str]
    """The reason, by precision."""


def read_withheld_precisions(model_directory: Path) -> dict[str, str]:
    """Return the precisions that must not be served from `model_directory`, each with the reason."""
    path = model_directory / WITHHELD_PRECISIONS_FILE
    return WithheldPrecisions.load(path).reasons if path.exists() else {}


def serialize_withheld_precisions(reasons: Mapping[str, str]) -> dict[str, bytes]:
    """Return the files to add to a model directory, by name: none if `reasons` is empty."""
    return {WITHHELD_PRECISIONS_FILE: WithheldPrecisions(reasons=dict(reasons)).to_bytes()} if reasons else {}
