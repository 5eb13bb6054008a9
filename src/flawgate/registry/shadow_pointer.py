"""The shadow pointer: which version is the challenger. It has its own journal, beside the champion's."""

from datetime import UTC, datetime, timedelta
from typing import Literal

from flawgate.artifacts.digests import compute_checksum
from flawgate.errors import StorageError
from flawgate.evaluation.sequential import ErrorComparison, SequentialDesign
from flawgate.records import Document, Record
from flawgate.registry.version import Sha256, VersionName
from flawgate.storage.journal import Journal
from flawgate.storage.store import Store

TrialState = Literal["running", "promoted", "dropped", "stopped"]


class TrialChangedError(StorageError):
    """The shadow pointer moved after the caller read it."""


class SeenParts(Document):
    """The images and serials of the parts that either model was trained or tuned on."""

    image_ids: tuple[str, ...]
    serials: tuple[str, ...]


class Trial(Record):
    """One comparison of a challenger with the champion on live frames. It never changes once started."""

    number: int
    challenger: VersionName
    champion: VersionName
    started_at: datetime
    design: SequentialDesign
    cpu_share: float
    idle_priority: bool
    max_pending: int
    max_labels: int
    max_days: float
    seen_parts: Sha256
    """The checksum of the trial's `SeenParts` file."""

    @property
    def expires_at(self) -> datetime:
        return self.started_at + timedelta(days=self.max_days)


class EvidenceSummary(Record):
    """The counts are of parts."""

    compared: int
    disagreements: int
    audits: int
    labelled: int
    pending: int
    """Sampled, and neither labelled nor skipped."""
    crashes: int
    is_paused: bool
    """Whether sampling has stopped at `max_pending`, at `max_labels` or at a verdict."""
    escapes: ErrorComparison
    false_rejects: ErrorComparison


class ShadowEntry(Document):
    """The start or the end of a trial."""

    generation: int
    at: datetime
    trial: Trial
    state: TrialState
    reasons: tuple[str, ...]
    evidence: EvidenceSummary | None = None
    """The final evidence, in an entry that ends a trial."""


class ShadowPointer:
    def __init__(self, store: Store) -> None:
        self._store, self._journal = store, Journal(store, "shadow/pointer", ShadowEntry)

    def read_latest_entry(self) -> ShadowEntry | None:
        generation = self._journal.find_latest_number()
        return self._journal.read_entry(generation) if generation else None

    def find_running_trial(self) -> Trial | None:
        entry = self.read_latest_entry()
        return entry.trial if entry and entry.state == "running" else None

    def list_entries(self) -> list[ShadowEntry]:
        return self._journal.list_entries()

    def append_entry(
        self,
        previous: ShadowEntry | None,
        trial: Trial,
        state: TrialState,
        reasons: tuple[str, ...],
        evidence: EvidenceSummary | None = None,
    ) -> ShadowEntry:
        """Write the entry after `previous`. Raise TrialChangedError if another writer has done so."""
        entry = ShadowEntry(
            generation=previous.generation + 1 if previous else 1,
            at=datetime.now(UTC),
            trial=trial,
            state=state,
            reasons=reasons,
            evidence=evidence,
        )
        if (stored := self._journal.create_entry(entry.generation, entry)) != entry:
            raise TrialChangedError(
                f"Another writer changed the shadow trial: that of version {stored.trial.challenger} is now "
                f"{stored.state}. See `flawgate shadow status`."
            )
        return entry

    def write_seen_parts(self, seen_parts: SeenParts) -> str:
        """Store `seen_parts`, and return the value for `Trial.seen_parts`."""
        content = seen_parts.to_bytes()
        checksum = compute_checksum(content)
        self._store.write(_get_seen_parts_key(checksum), content)
        return checksum

    def read_seen_parts(self, trial: Trial) -> SeenParts:
        key = _get_seen_parts_key(trial.seen_parts)
        content = self._store.read(key)
        if content is None or compute_checksum(content) != trial.seen_parts:
            raise StorageError(
                f"{self._store.url}/{key} is missing or corrupt. Run `flawgate shadow stop`, and start again."
            )
        return SeenParts.parse(content, f"{self._store.url}/{key}")


def _get_seen_parts_key(checksum: str) -> str:
    return f"shadow/seen/{checksum}.json"
