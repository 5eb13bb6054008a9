"""The origin of a model: its settings, the images it has seen and their statistics."""

from pydantic import JsonValue

from flawgate.data_statistics import DataStatistics
from flawgate.records import Document

PROVENANCE_FILE = "provenance.json"


class Provenance(Document):
    settings: dict[str, JsonValue]
    seen_images: tuple[str, ...]
    """Ids of the training and validation images of this model, and of every model it was fine-tuned from."""
    statistics: DataStatistics
