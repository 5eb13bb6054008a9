"""The champion version that a pipeline run is pinned to."""

from flawgate.data_statistics import DataStatistics
from flawgate.records import Document


class Baseline(Document):
    version: str | None = None
    statistics: DataStatistics | None = None
    """The statistics of the training data of `version`."""
