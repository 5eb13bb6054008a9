"""Merges finished tasks into the dataset."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from flawgate.artifacts.digests import compute_checksum
from flawgate.dataset.changes import Change
from flawgate.dataset.findings import Finding, finding
from flawgate.dataset.fitting import fit_labels
from flawgate.dataset.formats.label_studio import read_task
from flawgate.dataset.labels import LabelError, Labels
from flawgate.dataset.merging import merge_samples
from flawgate.dataset.sample import SPLITS, Sample, Split
from flawgate.dataset.scanning import scan_images
from flawgate.dataset.sources import SourceFile, UnreadableFileError
from flawgate.dataset.versions import Dataset
from flawgate.imaging.decode import Orientation
from flawgate.labelling.pool import bound_for_the_gate
from flawgate.labelling.results import PullResult
from flawgate.labelling.shadow_frames import record_shadow_labels
from flawgate.labelling.tasks import PickedAs, Task, Tasks
from flawgate.monitoring.frames import get_sent_frame_key, read_serial
from flawgate.records import compute_digest
from flawgate.settings.data import DataSettings
from flawgate.storage.store import Store
from flawgate.wording import count, printable, some_of

_OPEN_SPLITS: dict[PickedAs, tuple[Split, ...]] = {
    "informative": ("train",),
    "suspect": ("train",),
    "random": ("val", "test"),
    "unguided": SPLITS,
    "shadow": ("train",),
    "reviewed": ("train",),
    # A new product needs validation and test images too.
    "invalid": SPLITS,
}
_FOREIGN = "flawgate did not send it. Export the project as JSON, and use `flawgate import`"


@dataclass
class _Work:
    samples: list[Sample] = field(default_factory=list)
    repaired: list[Finding] = field(default_factory=list)
    set_aside: list[Finding] = field(default_factory=list)


def not_yet_pulled(tasks: Tasks, dataset: Dataset) -> list[tuple[Task, Labels]]:
    """Work that is new or edited. What was pulled once must not undo a later import or removal."""
    fresh = []
    for image_id, task in tasks.by_image.items():
        stored = dataset.entries.get(image_id)
        if task.state == "finished" and not (stored and stored.removed):
            raw = task.copies[0] | {"data": {"image": image_id}, "annotations": task.annotations}
            labels = read_task(f"task {raw['id']}", raw)
            if not (stored and stored.pulled == _digest(labels)):
                fresh.append((task, labels))
    return fresh


def merge_tasks(tasks: Tasks, change: Change, store: Store, settings: DataSettings) -> PullResult:
    before = change.before
    work = _fit(not_yet_pulled(tasks, before), change, store, settings)
    work.set_aside += [finding(f"task {id_}", _FOREIGN) for id_ in tasks.foreign]
    merge = merge_samples(before, work.samples, settings) if work.samples else None
    digests = {sample.id: sample.pulled for sample in work.samples}
    merged = [s.model_copy(update={"pulled": digests[s.id]}) for s in (merge.samples if merge else [])]
    merged, notes = _withhold_led_labels(merged, tasks, before)
    notes += merge.notes if merge else []
    listed = {"Repaired": work.repaired, "Set aside": work.set_aside}
    after, split_notes = change.commit(
        merged,
        f"Pull {count(len(merged), 'image')} from Label Studio",
        classes=merge.classes if merge else before.classes,
        window=before.window,
        notes=[*(f"{title}: {f.name}: {f.reason}" for title in listed for f in listed[title]), *notes],
        open_splits={s.id: _OPEN_SPLITS[tasks.by_image[s.id].ticket.picked_as] for s in merged},
    )
    earlier = {s.id: before.entries[s.id].boxes if s.id in before.entries else None for s in merged}
    new = [sample for sample in merged if earlier[sample.id] is None]
    splits = Counter(after.entries[sample.id].split for sample in new)
    return PullResult(
        version=after.version,
        changed=after is not before,
        labelled=_names(new),
        corrected=_names(s for s in merged if earlier[s.id] not in (None, s.boxes)),
        confirmed=_names(s for s in merged if earlier[s.id] == s.boxes),
        splits={split: splits[split] for split in SPLITS},
        new_classes=after.classes[len(before.classes) :],
        shadow_labels=record_shadow_labels(store, tasks, after),
        waiting=tasks.count("waiting"),
        skipped=tasks.count("skipped"),
        repaired=tuple(work.repaired),
        set_aside=tuple(work.set_aside),
        notes=(*notes, *split_notes),
    )


def _fit(fresh: list[tuple[Task, Labels]], change: Change, store: Store, settings: DataSettings) -> _Work:
    stored, work = change.before.entries, _Work()
    frames = {
        id_: _sent_frame(store, id_) for task, _ in fresh if (id_ := task.ticket.image_id) not in stored
    }
    # A new window would change what the person saw, and is for an import to set.
    scans = scan_images(frames, iter(()), change, change.before.window if settings.window else None)
    for task, labels in fresh:
        image_id, name = task.ticket.image_id, printable(task.source_name)
        try:
            if fault := scans.faults.get(image_id):
                raise LabelError(fault)
            sample = stored.get(image_id) or scans.images[image_id].sample.model_copy(
                update={"source_name": name, "part": read_serial(store, get_sent_frame_key(image_id))}
            )
            # The person saw an upright copy, whatever the file's EXIF says.
            boxes, repairs = fit_labels(labels, sample.width, sample.height, Orientation())
        except LabelError as error:
            work.set_aside.append(finding(name, f"{labels.file}: {error}"))
            continue
        work.samples.append(sample.model_copy(update={"boxes": boxes, "pulled": _digest(labels)}))
        work.repaired += [finding(name, repair) for repair in repairs]
    return work


def _sent_frame(store: Store, image_id: str) -> SourceFile:
    def fetch() -> bytes:
        content = store.read(get_sent_frame_key(image_id))
        if content is None or compute_checksum(content) != image_id:
            raise UnreadableFileError(
                f"its image is neither in this dataset nor whole in {store.url}. "
                "Pull in the workspace that pushed it, or run `dvc pull data.dvc`"
            )
        return content

    return SourceFile(0, fetch)


def _withhold_led_labels(
    samples: list[Sample], tasks: Tasks, dataset: Dataset
) -> tuple[list[Sample], list[str]]:
    """An image's group can reach validation or test after it was sent with the champion's boxes."""
    led = [s for s in samples if s.split is None and tasks.by_image[s.id].ticket.offered_model]
    if not (withheld := bound_for_the_gate(led, dataset)):
        return samples, []
    note = (
        f"Withheld {count(len(withheld), 'image')} labelled from the champion's boxes, as the same part or "
        f"picture is in validation or test: {some_of(s.source_name for s in led if s.id in withheld)}."
    )
    return [s.model_copy(update={"withheld": True}) if s.id in withheld else s for s in samples], [note]


def _digest(labels: Labels) -> str:
    return compute_digest(labels.shapes, labels.size_wh, labels.fault)[:16]


def _names(samples: Iterable[Sample]) -> tuple[str, ...]:
    return tuple(sample.source_name for sample in samples)
