"""Immutable model versions, their judgements, and the champion pointer."""

import re
import tempfile
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from flawgate.artifacts.digests import compute_checksum, compute_file_checksums
from flawgate.artifacts.judgement import Judgement
from flawgate.artifacts.withheld_precisions import serialize_withheld_precisions
from flawgate.errors import ModelError, SettingsError, StorageError
from flawgate.records import compute_digest, write_atomically
from flawgate.registry.cache import cache_model_files
from flawgate.registry.gate_records import GateRecord, GateRecords
from flawgate.registry.pointer import Move, Pointer
from flawgate.registry.version import VERSION_NAME, Lineage, ModelVersion
from flawgate.settings.store import StoreSettings
from flawgate.storage.journal import Journal
from flawgate.storage.store import Store, open_store


class ChampionChangedError(StorageError):
    """The pointer moved after the caller read it."""


def open_registry(settings: StoreSettings, base_directory: Path) -> "Registry":
    return Registry(open_store(settings, base_directory))


class Registry:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._versions = Journal(store, "versions", ModelVersion)
        self._pointers = Journal(store, "pointer", Pointer)

    @property
    def url(self) -> str:
        return self._store.url

    @property
    def store(self) -> Store:
        """The underlying store, which also holds the captured frames."""
        return self._store

    def register_model(
        self,
        model_directory: Path,
        build_bento: Callable[[Path, str], bytes],
        lineage: Lineage,
        judgement: Judgement,
        report: bytes | None = None,
    ) -> ModelVersion:
        """Store a model. One that is already registered keeps its version, and its files are repaired.

        A Bento embeds its version, so `build_bento` is called for each version number that is attempted.
        """
        files = compute_file_checksums(model_directory)
        digest = compute_digest(files)
        for name, expected in files.items():
            content = (model_directory / name).read_bytes()
            if compute_checksum(content) != expected:
                raise StorageError(
                    f"{model_directory / name} changed while it was being registered. Run again."
                )
            self._write_if_different(_get_file_key(digest, name), content)
        GateRecords(self._store, digest).append_record(judgement, report)

        def make_version(number: int) -> ModelVersion:
            archive = build_bento(model_directory, str(number))
            self._write_if_different(_get_bento_key(compute_checksum(archive)), archive)
            return ModelVersion(
                version=str(number),
                registered_at=datetime.now(UTC),
                digest=digest,
                files=files,
                bento=compute_checksum(archive),
                lineage=lineage,
            )

        # Written last, so that a version is never visible without its files, its Bento and a judgement.
        return self._versions.find_or_append(lambda entry: entry.digest == digest, make_version)

    def list_versions(self) -> list[ModelVersion]:
        """Return all versions, oldest first."""
        return self._versions.list_entries()

    def get_version(self, name: str) -> ModelVersion:
        model = self._versions.read_entry(int(name)) if re.fullmatch(VERSION_NAME, name) else None
        if model is None:
            newest = self._versions.find_latest_number()
            advice = f"The newest is {newest}; see `flawgate models list`." if newest else "It has none yet."
            raise ModelError(f"There is no version {name!r} in the registry {self._store.url}. {advice}")
        if model.version != name:
            url = self._versions.get_url(int(name))
            raise StorageError(f"{url} is corrupt: it describes version {model.version}.")
        return model

    def find_version(self, model_digest: str) -> ModelVersion | None:
        return next((model for model in self.list_versions() if model.digest == model_digest), None)

    def list_gate_records(self, version: str) -> list[GateRecord]:
        """Return the gate records of `version`, oldest first. There is at least one."""
        gate_records = GateRecords(self._store, self.get_version(version).digest)
        if not (records := gate_records.list_records()):
            url = gate_records.journal.get_url(1)
            raise StorageError(f"Version {version} is corrupt: {url} is missing. Restore it from a backup.")
        return records

    def list_judgements(self, version: str) -> list[Judgement]:
        return [record.judgement for record in self.list_gate_records(version)]

    def read_report(self, version: str, record_number: int) -> bytes | None:
        """Return the HTML report of one gate record, or None if it has none."""
        return GateRecords(self._store, self.get_version(version).digest).read_report(record_number)

    def record_judgement(self, version: str, judgement: Judgement) -> None:
        GateRecords(self._store, self.get_version(version).digest).append_record(judgement, None)

    def read_pointer(self) -> Pointer:
        generation = self._pointers.find_latest_number()
        if generation == 0:
            return Pointer()
        pointer = self._pointers.read_entry(generation)
        if pointer is None or pointer.generation != generation:
            url = self._pointers.get_url(generation)
            raise StorageError(f"{url} is corrupt: it does not contain {generation} moves.")
        return pointer

    def get_champion(self) -> str:
        """Return the champion's version. Raise ModelError if there is none."""
        if champion := self.read_pointer().champion:
            return champion
        raise ModelError(
            f"There is no champion yet in {self.url}. "
            "Train one with `flawgate run`, or choose a version from `flawgate models list`."
        )

    def promote_version(
        self, version: str, *, expected_generation: int, reason: str, by_gate: bool, sets_new_best: bool
    ) -> Pointer:
        """Make `version` the champion. Raise ChampionChangedError if `expected_generation` is stale."""
        pointer = self.read_pointer()
        if pointer.generation != expected_generation:
            raise _make_conflict_error(pointer)
        keeps_best = by_gate and not sets_new_best
        best = pointer.best_so_far if keeps_best and pointer.best_so_far else version
        if (version, best) == (pointer.champion, pointer.best_so_far):
            self._verify_checksums(version)
            return pointer
        return self._move_pointer(pointer, "promote", version, best, reason, by_gate)

    def roll_back_champion(self, reason: str, to: str | None = None) -> Pointer:
        """Restore the previous champion, or the earlier champion `to`."""
        pointer = self.read_pointer()
        if to is not None and self.get_version(to).version == pointer.champion:
            raise ModelError(f"Version {to} is already the champion.")
        if not pointer.fallbacks:
            raise ModelError(
                "There is no earlier champion to roll back to. "
                "To choose any version, use `flawgate models promote`."
            )
        target = to or pointer.fallbacks[0]
        if target not in pointer.fallbacks:
            raise ModelError(
                f"Version {target} is not an earlier champion "
                f"({', '.join(pointer.fallbacks)}). To choose it, use `flawgate models promote`."
            )
        return self._move_pointer(pointer, "rollback", target, target, reason, by_gate=False)

    def get_superseded_reason(self, model_digest: str, recipe: str) -> str | None:
        """Return why the gate must not promote this model automatically, or None if it may."""
        pointer = self.read_pointer()
        if pointer.champion is None:
            return None
        champion, withdrawn = self.get_version(pointer.champion), pointer.withdrawn
        if champion.digest == model_digest:
            return None
        matches = [m for m in self.list_versions() if m.digest == model_digest or m.lineage.recipe == recipe]
        for model in sorted(
            matches, key=lambda model: (model.version not in withdrawn, model.digest != model_digest)
        ):
            is_same_model = model.digest == model_digest
            subject = "This model is" if is_same_model else "This model has the same data and settings as"
            if move := withdrawn.get(model.version):
                outcome = "rolled back" if move.action == "rollback" else "replaced manually"
                return f"{subject} version {model.version}, which was {outcome} ({move.reason})."
            # The champion's own recipe is never superseded, even if an older version shares it.
            if int(model.version) < int(champion.version) and (
                is_same_model or recipe != champion.lineage.recipe
            ):
                return (
                    f"{subject} version {model.version}, "
                    f"which was registered before the champion, version {champion.version}."
                )
        return None

    def fetch_model(self, version: str, cache_directory: Path) -> Path:
        """Return a local directory with the model's files. Each call verifies their checksums."""
        model = self.get_version(version)
        return cache_model_files(
            model, cache_directory, lambda name: self._read_file(model, name), self._get_extra_files(model)
        )

    def download_model(self, version: str, output_directory: Path) -> None:
        """Atomically create `output_directory` with the model's files."""
        model = self.get_version(version)
        if output_directory.exists():
            raise SettingsError(f"{output_directory} already exists. Choose a new directory.")
        output_directory.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(
            dir=output_directory.parent, prefix=".flawgate-", suffix=".partial"
        ) as temporary_directory:
            for name in model.files:
                write_atomically(Path(temporary_directory, "model", name), self._read_file(model, name))
            for name, content in self._get_extra_files(model).items():
                write_atomically(Path(temporary_directory, "model", name), content)
            Path(temporary_directory, "model").rename(output_directory)

    def read_file(self, version: str, name: str) -> bytes:
        return self._read_file(self.get_version(version), name)

    def download_bento(self, version: str, output_path: Path) -> None:
        write_atomically(output_path, self._read_bento(self.get_version(version)))

    def _move_pointer(
        self,
        pointer: Pointer,
        action: Literal["promote", "rollback"],
        version: str,
        best_so_far: str,
        reason: str,
        by_gate: bool,
    ) -> Pointer:
        if not reason.strip():
            raise SettingsError("The reason is empty. The registry's history requires one.")
        self._verify_checksums(version)
        move = Move(
            generation=pointer.generation + 1,
            at=datetime.now(UTC),
            action=action,
            by_gate=by_gate,
            champion=version,
            previous=pointer.champion,
            best_so_far=best_so_far,
            reason=reason.strip(),
        )
        updated = Pointer(history=(*pointer.history, move))
        # The compare-and-swap: only one writer can create the next generation.
        stored = self._pointers.create_entry(updated.generation, updated)
        if stored != updated:
            raise _make_conflict_error(stored)
        return updated

    def _verify_checksums(self, version: str) -> None:
        model = self.get_version(version)
        for name in model.files:
            self._read_file(model, name)
        self._read_bento(model)

    def _read_file(self, model: ModelVersion, name: str) -> bytes:
        if name not in model.files:
            raise ModelError(f"Version {model.version} has no file {name!r}.")
        return self._read_verified_content(model, _get_file_key(model.digest, name), model.files[name])

    def _read_bento(self, model: ModelVersion) -> bytes:
        return self._read_verified_content(model, _get_bento_key(model.bento), model.bento)

    def _read_verified_content(self, model: ModelVersion, key: str, expected: str) -> bytes:
        content = self._store.read(key)
        if content is None or compute_checksum(content) != expected:
            problem = "is missing" if content is None else "does not match its checksum"
            raise StorageError(
                f"Version {model.version} is corrupt: {self._store.url}/{key} {problem}. "
                "Restore that file from a backup, or choose another version."
            )
        return content

    def _write_if_different(self, key: str, content: bytes) -> None:
        if self._store.read(key) != content:
            self._store.write(key, content)

    def _get_extra_files(self, model: ModelVersion) -> dict[str, bytes]:
        records = GateRecords(self._store, model.digest).list_records()
        return serialize_withheld_precisions(records[-1].judgement.withheld_precisions if records else {})


def _get_file_key(digest: str, name: str) -> str:
    return f"models/{digest}/{name}"


def _get_bento_key(bento_checksum: str) -> str:
    return f"bentos/{bento_checksum}.bento"


def _make_conflict_error(pointer: Pointer) -> ChampionChangedError:
    current = f"version {pointer.champion}" if pointer.champion else "none"
    return ChampionChangedError(
        f"Another writer changed the champion, which is now {current}. "
        "The pointer was not updated. See `flawgate models history`, then try again."
    )
