"""The gate records of a model: its judgements, each with the report that was written for it."""

from datetime import UTC, datetime
from typing import NamedTuple

from flawgate.artifacts.judgement import Judgement, JudgementEntry
from flawgate.storage.journal import Journal
from flawgate.storage.store import Store


class GateRecord(NamedTuple):
    number: int
    """The position among the version's records, from 1."""
    recorded_at: datetime
    judgement: Judgement
    has_report: bool
    """False for a shadow verdict, and for a record of release 0.1.0."""


class GateRecords:
    """The records of the model with `model_digest`."""

    def __init__(self, store: Store, model_digest: str) -> None:
        self._store, self._report_prefix = store, f"reports/{model_digest}"
        self.journal = Journal(store, f"judgements/{model_digest}", JudgementEntry)

    def list_records(self) -> list[GateRecord]:
        report_names = set(self._store.list_names(self._report_prefix))
        return [
            GateRecord(number, entry.recorded_at, entry.judgement, _get_report_name(number) in report_names)
            for number in range(1, self.journal.find_latest_number() + 1)
            if (entry := self.journal.read_entry(number))
        ]

    def read_report(self, number: int) -> bytes | None:
        return self._store.read(f"{self._report_prefix}/{_get_report_name(number)}")

    def append_record(self, judgement: Judgement, report: bytes | None) -> None:
        """Store `judgement` and `report`, unless a record has the same key and verdict."""

        def is_duplicate(stored: Judgement) -> bool:
            return (stored.key, stored.comparison.verdict) == (judgement.key, judgement.comparison.verdict)

        self.journal.find_or_append(
            lambda entry: is_duplicate(entry.judgement),
            lambda _: JudgementEntry(recorded_at=datetime.now(UTC), judgement=judgement),
        )
        if report is not None:
            record = next(record for record in self.list_records() if is_duplicate(record.judgement))
            if not record.has_report:
                self._store.create(f"{self._report_prefix}/{_get_report_name(record.number)}", report)


def _get_report_name(number: int) -> str:
    return f"{number:06d}.html"
