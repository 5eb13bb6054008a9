"""A trial's evidence. It is in the registry's store, which both the service and Kubeflow's pods can reach.

Each file has one writer or one meaning, so workers, replicas and labellers need no lock.
"""

from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from typing import Literal, NamedTuple

from flawgate.artifacts.digests import compute_checksum
from flawgate.records import Document
from flawgate.registry.version import Sha256
from flawgate.storage.store import Store
from flawgate.storage.stored_file import StoredFile

Label = Literal["defective", "good", "skipped"]
_READER_THREAD_COUNT = 8


class ShadowSample(Document):
    """A part that was sampled for a label."""

    sampled_at: datetime
    serial: str | None
    champion_passes: bool
    challenger_passes: bool
    probability: float
    image_ids: tuple[Sha256, ...]
    """The frames to label. The part is defective if any of them is."""


class ShadowLabel(Document):
    label: Label


class WorkerProgress(Document):
    """The totals of one worker process."""

    updated_at: datetime
    compared: int
    crashes: int
    problem: str | None


class Evidence(NamedTuple):
    samples: list[ShadowSample]
    """In the order of sampling, with one for each part."""
    labels: Mapping[str, Label]
    """By image id."""
    workers: list[WorkerProgress]

    def get_part_label(self, sample: ShadowSample) -> Label | None:
        """Return the part's label, or None while it depends on a frame that has none."""
        labels = {self.labels.get(image_id) for image_id in sample.image_ids}
        precedence: tuple[Label | None, ...] = ("defective", None, "skipped", "good")
        return next(label for label in precedence if label in labels)


class EvidenceStore:
    """The files of one trial. An instance reads a file again only if it has changed."""

    def __init__(self, store: Store, trial_number: int) -> None:
        self._store, self._prefix = store, f"shadow/evidence/{trial_number}"
        self._cache: dict[str, dict[StoredFile, Document]] = {}
        self.frame_prefix = f"{self._prefix}/frames"

    def write_sample(self, sample: ShadowSample, frames: Iterable[bytes]) -> None:
        for content in frames:
            self._store.write(f"{self.frame_prefix}/{compute_checksum(content)}", content)
        # Written last, so that a sample is never visible without its frames.
        content = sample.to_bytes()
        self._store.write(f"{self._prefix}/samples/{compute_checksum(content)}.json", content)

    def write_label(self, image_id: str, label: Label) -> None:
        self._store.write(f"{self._prefix}/labels/{image_id}.json", ShadowLabel(label=label).to_bytes())

    def write_progress(self, worker_id: str, progress: WorkerProgress) -> None:
        self._store.write(f"{self._prefix}/workers/{worker_id}.json", progress.to_bytes())

    def read_evidence(self) -> Evidence:
        samples = self._read_documents("samples", ShadowSample)
        ordered = [samples[name] for name in sorted(samples, key=lambda n: (samples[n].sampled_at, n))]
        return Evidence(
            _drop_repeated_parts(ordered),
            {name: record.label for name, record in self._read_documents("labels", ShadowLabel).items()},
            list(self._read_documents("workers", WorkerProgress).values()),
        )

    def delete_frames(self) -> None:
        for name in self._store.list_names(self.frame_prefix):
            self._store.delete(f"{self.frame_prefix}/{name}")

    def _read_documents[T: Document](self, kind: str, document_type: type[T]) -> dict[str, T]:
        prefix, cached = f"{self._prefix}/{kind}", self._cache.get(kind, {})
        files = [file for file in self._store.list_files(prefix) if file.name.endswith(".json")]
        documents = {file: cached[file] for file in files if file in cached}
        changed = [file for file in files if file not in cached]
        with ThreadPoolExecutor(_READER_THREAD_COUNT) as executor:
            contents = executor.map(self._store.read, (f"{prefix}/{file.name}" for file in changed))
            for file, content in zip(changed, contents, strict=True):
                if content is not None:
                    documents[file] = document_type.parse(content, f"{self._store.url}/{prefix}/{file.name}")
        self._cache[kind] = documents
        return {
            file.name.removesuffix(".json"): document
            for file, document in documents.items()
            if isinstance(document, document_type)
        }


def _drop_repeated_parts(samples: Iterable[ShadowSample]) -> list[ShadowSample]:
    """Keep the first sample of each serial and image. A part that is inspected again is no new evidence."""
    seen_keys: set[tuple[str, str]] = set()
    unique = []
    for sample in samples:
        keys = {("image", image_id) for image_id in sample.image_ids}
        if sample.serial:
            keys.add(("serial", sample.serial))
        if seen_keys.isdisjoint(keys):
            unique.append(sample)
        seen_keys |= keys
    return unique
