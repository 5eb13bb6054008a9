"""The whole of params.yaml."""

from typing import Annotated

from pydantic import Field

from flawgate.settings.candidate import CandidateSettings
from flawgate.settings.cluster import ClusterSettings
from flawgate.settings.data import DataSettings
from flawgate.settings.gate import GateSettings
from flawgate.settings.inspection import InspectionSettings
from flawgate.settings.relabel import CaptureSettings, RelabelSettings
from flawgate.settings.shadow import ShadowSettings
from flawgate.settings.store import StoreSettings
from flawgate.settings.validation import ValidationSettings

# A candidate's name goes into a directory name and a stage's command line.
CandidateName = Annotated[str, Field(pattern=r"^[a-z][a-z0-9_-]{0,39}$")]


class Settings(InspectionSettings):
    data: DataSettings = DataSettings()
    validation: ValidationSettings = ValidationSettings()
    candidates: Annotated[dict[CandidateName, CandidateSettings], Field(min_length=1)]
    gate: GateSettings = GateSettings()
    store: StoreSettings = StoreSettings()
    cluster: ClusterSettings = ClusterSettings()
    capture: CaptureSettings = CaptureSettings()
    relabel: RelabelSettings = RelabelSettings()
    shadow: ShadowSettings = ShadowSettings()

    @property
    def inspection(self) -> InspectionSettings:
        return InspectionSettings(**{name: getattr(self, name) for name in InspectionSettings.model_fields})
