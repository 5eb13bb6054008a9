"""An append-only sequence of numbered, immutable documents."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from flawgate.records import Document
from flawgate.storage.store import Store


@dataclass(frozen=True)
class Journal[Entry: Document]:
    store: Store
    prefix: str
    entry_type: type[Entry]

    def find_latest_number(self) -> int:
        """Return the highest entry number, or 0 if the journal is empty."""
        names = self.store.list_names(self.prefix)
        return max((int(name[:-5]) for name in names if re.fullmatch(r"[0-9]{6,}\.json", name)), default=0)

    def read_entry(self, number: int) -> Entry | None:
        content = self.store.read(self._get_key(number))
        return None if content is None else self.entry_type.parse(content, self.get_url(number))

    def list_entries(self) -> list[Entry]:
        return list(filter(None, map(self.read_entry, range(1, self.find_latest_number() + 1))))

    def create_entry(self, number: int, entry: Entry) -> Entry:
        """Write `entry` unless `number` exists, and return the entry that is stored under `number`."""
        content, url = entry.to_bytes(), self.get_url(number)
        # Entries are permanent, so one that cannot be parsed must not be written.
        self.entry_type.parse(content, f"The new entry for {url}")
        return self.entry_type.parse(self.store.create(self._get_key(number), content), url)

    def find_or_append(self, predicate: Callable[[Entry], bool], make_entry: Callable[[int], Entry]) -> Entry:
        """Return the first entry that satisfies `predicate`, appending `make_entry(number)` if none does.

        Concurrent writers compete for the same next number, so each sees what the others appended.
        """
        latest, number = self.find_latest_number(), 0
        while True:
            number += 1
            entry = (
                self.read_entry(number) if number <= latest else self.create_entry(number, make_entry(number))
            )
            if entry and predicate(entry):
                return entry

    def get_url(self, number: int) -> str:
        return f"{self.store.url}/{self._get_key(number)}"

    def _get_key(self, number: int) -> str:
        return f"{self.prefix}/{number:06d}.json"
