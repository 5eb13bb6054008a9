"""The records that `pull` passes to later steps.

Kubeflow's cache key contains a parameter's value but an artifact's identity, so an artifact from a step that
always runs would invalidate every later step. These records are therefore passed as JSON parameters.
"""

from flawgate.records import Record
from flawgate.settings.candidate import CandidateSettings
from flawgate.settings.gate import GateSettings
from flawgate.settings.shadow import ShadowSettings
from flawgate.settings.store import StoreSettings
from flawgate.sharing.bucket_data import DataReference

HEAT_MAPS_FILE = "heat-maps.json"

FileChecksums = tuple[tuple[str, str], ...]
"""Pairs of file name and checksum. The first is the weights file."""


class DataPlan(DataReference):
    flawgate: str
    """The image's release. It invalidates the cache when an image tag is moved to another release."""


class CandidatePlan(Record):
    name: str
    settings: CandidateSettings
    start_weights: FileChecksums
    """Empty for training from scratch."""
    store: StoreSettings


class RunPlan(Record):
    """The input of the steps that are never cached."""

    id: str
    """Kubeflow's ID of the run."""
    commit: str
    key: str
    candidates: tuple[str, ...]
    gate: GateSettings
    shadow: ShadowSettings
    store: StoreSettings
