"""The results of the `gate` and `publish` steps."""

from typing import Any

from flawgate.artifacts.candidates import EvaluatedCandidate
from flawgate.artifacts.judgement import Judgement
from flawgate.evaluation.scoring import Score
from flawgate.records import Document
from flawgate.wording import count, some_of

DECISION_FILE = "decision.json"
REPORT_FILE = "report.html"
SUMMARY_FILE = "summary.md"


def describe_left_out(left_out_count: int, compared_count: int) -> str:
    return (
        f"Left out {left_out_count:,} of {count(left_out_count + compared_count, 'test image')}: "
        "one of the models was trained on the image or on its part."
    )


class Decision(Document):
    candidates: tuple[EvaluatedCandidate, ...]
    """In descending order of validation score, failed ones last. Only the first, the winner, was tested."""
    model_digest: str
    judgement: Judgement
    """Its `champion` is the version that the winner was compared with, if any."""
    champion_test: Score | None
    """That version's score on the same images."""
    champion_refused: int = 0
    """The number of those images that the champion refuses to inspect."""
    left_out: int
    """The number of test images excluded because one of the models had seen them or their group."""
    generation: int
    """The generation of the champion pointer when the gate read it."""
    serving_as: str | None
    """The winner's version, if it was the champion before this run."""
    calibration_notes: tuple[str, ...] = ()
    """The limits and targets that the winner's thresholds could not be shown to meet on validation."""

    @property
    def winner(self) -> EvaluatedCandidate:
        return self.candidates[0]

    @property
    def champion_remark(self) -> str | None:
        """What the reader must know to interpret `champion_test`."""
        version, remarks = self.judgement.champion, []
        by_class = self.champion_test.classes if self.champion_test else {}
        if self.champion_test and by_class and not self.champion_test.has_detector:
            remarks.append(f"Version {version} has no detector, so only the dispositions are compared.")
        elif unknown := [name for name, score in by_class.items() if score.boxes and score.threshold is None]:
            remarks.append(
                f"Version {version} was not trained on {some_of(unknown)}, which counts here "
                "as missed. The verdict compares mAP50 and F1 on the classes that both know, "
                "and escapes on all."
            )
        if self.champion_refused:
            remarks.append(
                f"Version {version} refuses {count(self.champion_refused, 'test image')}, as its service "
                "would. The rates of the two models are compared on the other images."
            )
        return " ".join(remarks) or None

    @property
    def remarks(self) -> list[str]:
        """What the terminal and the summary state beside the verdict's reasons."""
        remarks = [self.champion_remark] if self.champion_remark else []
        if self.left_out:
            test = self.judgement.test
            remarks.append(describe_left_out(self.left_out, test.images if test else 0))
        warnings = self.judgement.comparison.champion_warnings
        return [*remarks, *self.calibration_notes, *(f"The champion misses a limit. {w}" for w in warnings)]

    def to_summary(self) -> dict[str, Any]:
        """Return the document that `--json` prints."""
        return {
            "verdict": self.judgement.comparison.verdict,
            "reasons": self.judgement.comparison.reasons,
            "winner": self.winner.name,
            "compared_with": self.judgement.champion,
            "test": self.judgement.test,
            "left_out": self.left_out,
            "champion_warnings": self.judgement.comparison.champion_warnings,
            "withheld_precisions": self.judgement.withheld_precisions,
            "candidates": {
                candidate.name: {"validation": candidate.validation, "failure": candidate.failure}
                for candidate in self.candidates
            },
        }


class Publication(Document):
    """The result of a pipeline run."""

    decision: Decision
    champion: str | None
    """The champion after the run."""
    version: str | None = None
    """The winner's version. None in a DVC experiment, which registers nothing."""
    is_new: bool = False
    """Whether this run registered `version`."""

    @property
    def verdict(self) -> str:
        """The gate's verdict on the winner: "promote", "hold" or "reject"."""
        return self.decision.judgement.comparison.verdict

    @property
    def reasons(self) -> tuple[str, ...]:
        """The reasons for the verdict, the decisive one first."""
        return self.decision.judgement.comparison.reasons

    def to_summary(self) -> dict[str, Any]:
        """Return the document that `--json` prints."""
        return {
            "champion": self.champion,
            "version": self.version,
            "is_new": self.is_new,
            **self.decision.to_summary(),
        }
