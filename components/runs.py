"""The retrain pipeline's state in the store: the last finished run, and the candidates' initial weights."""

from datetime import UTC, datetime
from pathlib import Path

from flawgate.artifacts.decision import Publication
from flawgate.artifacts.digests import compute_checksum
from flawgate.artifacts.model_card import CARD_FILE
from flawgate.artifacts.provenance import PROVENANCE_FILE
from flawgate.components.plan import FileChecksums
from flawgate.errors import StorageError
from flawgate.records import Document, write_atomically
from flawgate.storage.store import Store

_LAST_RUN_KEY = "cluster/last-run.json"
_WEIGHTS_PREFIX = "cluster/weights"


class FinishedRun(Document):
    key: str
    """A digest of the labelled data, the settings and flawgate's version."""
    commit: str
    finished_at: datetime
    verdict: str
    version: str | None


def read_last_finished_run(store: Store) -> FinishedRun | None:
    content = store.read(_LAST_RUN_KEY)
    return None if content is None else FinishedRun.parse(content, f"{store.url}/{_LAST_RUN_KEY}")


def record_finished_run(store: Store, key: str, commit: str, publication: Publication) -> None:
    verdict = publication.decision.judgement.comparison.verdict
    run = FinishedRun(
        key=key, commit=commit, finished_at=datetime.now(UTC), verdict=verdict, version=publication.version
    )
    store.write(_LAST_RUN_KEY, run.to_bytes())


def upload_weights(store: Store, weights_path: Path) -> FileChecksums:
    """Store the weights and their metadata files by checksum. The checksums are part of the cache key."""
    metadata_paths = [weights_path.with_name(name) for name in (CARD_FILE, PROVENANCE_FILE)]
    checksums = []
    for path in (weights_path, *filter(Path.exists, metadata_paths)):
        content = path.read_bytes()
        checksum = compute_checksum(content)
        if store.read(f"{_WEIGHTS_PREFIX}/{checksum}") != content:
            store.write(f"{_WEIGHTS_PREFIX}/{checksum}", content)
        checksums.append((path.name, checksum))
    return tuple(checksums)


def download_weights(store: Store, checksums: FileChecksums, output_directory: Path) -> Path:
    """Download the files that `upload_weights` stored, and return the path of the weights."""
    for name, checksum in checksums:
        content = store.read(key := f"{_WEIGHTS_PREFIX}/{checksum}")
        if content is None or compute_checksum(content) != checksum:
            raise StorageError(f"{store.url}/{key} is missing or has the wrong checksum. Start a new run.")
        write_atomically(output_directory / name, content)
    return output_directory / checksums[0][0]
