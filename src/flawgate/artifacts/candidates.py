"""The records that `train`, `export` and `evaluate` write for a candidate. Each extends the one before."""

from pathlib import Path
from typing import Self

from pydantic import ConfigDict

from flawgate.artifacts.digests import select_identity_fields
from flawgate.artifacts.model_card import NetworkInterface
from flawgate.errors import WorkspaceError
from flawgate.evaluation.scoring import Score
from flawgate.records import Document, Record, compute_digest
from flawgate.settings.candidate import CandidateSettings
from flawgate.settings.inspection import InspectionSettings
from flawgate.settings.thresholds import ThresholdSettings

CANDIDATE_FILE = "outcome.json"
MODEL_DIRECTORY = "model"


class EpochScore(Record):
    epoch: int
    loss: float
    val_map50: float


class TrainedCandidate(Document):
    model_config = ConfigDict(extra="ignore")  # a later stage's record is also valid as an earlier one

    name: str
    settings: CandidateSettings
    network: NetworkInterface
    data_version: int
    data_digest: str
    start_digest: str | None
    """The checksum of the weights that training started from."""
    training_seconds: float
    curve: tuple[EpochScore, ...] = ()
    failure: str | None = None
    """Why this stage or an earlier one failed. Later stages pass a failed candidate through."""

    @classmethod
    def load_from_directory(cls, directory: Path) -> Self:
        return cls.load(directory / CANDIDATE_FILE)

    def require_trained_on(self, data_digest: str) -> None:
        if self.data_digest != data_digest:
            raise WorkspaceError(f"The data has changed since {self.name} was trained. Run `flawgate run`.")


class ExportedCandidate(TrainedCandidate):
    parameters: int | None = None


class EvaluatedCandidate(ExportedCandidate):
    validation: Score | None = None
    inspection: InspectionSettings = InspectionSettings()

    @property
    def thresholds(self) -> ThresholdSettings:
        return self.inspection.thresholds

    @property
    def recipe(self) -> str:
        """A digest of the data and settings, equal for two runs that differ only by nondeterminism."""
        later_settings = select_identity_fields(self.inspection)
        later_settings.pop("thresholds", None)
        return compute_digest(
            self.data_digest,
            select_identity_fields(self.settings),
            self.start_digest,
            select_identity_fields(self.thresholds) | later_settings,
        )
