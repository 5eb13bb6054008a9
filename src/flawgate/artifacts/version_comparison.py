"""The result of `flawgate models compare`."""

from flawgate.evaluation.scoring import Score
from flawgate.records import Record


class ScoredVersion(Record):
    version: str
    candidate: str
    architecture: str
    data_version: int
    """The dataset version that it was trained on."""
    test: Score


class DifferingImage(Record):
    file: str
    is_defective: bool
    dispositions: tuple[str, str]
    """In the order of the versions: "pass", "review", "fail", or "invalid" for a refused frame."""


class DifferingPart(Record):
    part: str
    """The part's name, or else its group."""
    images: tuple[DifferingImage, ...]
    """Only those with different dispositions."""


class VersionComparison(Record):
    """Two versions on the same images of the current test split."""

    data_version: int
    versions: tuple[ScoredVersion, ScoredVersion]
    left_out: int
    """The number of test images excluded because a version was trained on them or on their part."""
    differing_parts: tuple[DifferingPart, ...]
    """Those with a defective image first."""
    remarks: tuple[str, ...]
    report: str
    """The path of the HTML page with the charts."""
