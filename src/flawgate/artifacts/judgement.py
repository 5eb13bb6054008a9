"""The stored result of one gate comparison."""

from datetime import datetime
from typing import ClassVar, Literal

from pydantic import Field

from flawgate.evaluation.comparison import Comparison
from flawgate.evaluation.scoring import Score
from flawgate.records import Document, Record


class Judgement(Record):
    key: str
    """A digest of the candidate, the test set, the champion and the gate's settings."""
    champion: str | None
    comparison: Comparison
    test: Score | None
    """None if no test image could be scored."""
    validation: Score
    source: Literal["test", "shadow"] = "test"
    """The evidence: the test split, or live parts. A shadow verdict repeats the last offline scores."""
    withheld_precisions: dict[str, str] = Field(default_factory=dict)
    """The precisions that failed the gate and are not served, each with the reason."""


class JudgementEntry(Document):
    NEWEST_FORMAT: ClassVar[int] = 2

    format: int = 2
    recorded_at: datetime
    judgement: Judgement
