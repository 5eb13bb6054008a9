"""Exchanges a shadow trial's sampled frames and their labels with Label Studio."""

from collections.abc import Sequence

from flawgate.dataset.versions import Dataset
from flawgate.labelling.pool import PoolImage
from flawgate.labelling.tasks import Tasks
from flawgate.monitoring.frames import CapturedFrame
from flawgate.monitoring.shadow.evidence import EvidenceStore, Label
from flawgate.registry.shadow_pointer import ShadowPointer
from flawgate.storage.store import Store


def list_pending_frames(store: Store, dataset: Dataset) -> Sequence[PoolImage]:
    """Return the running trial's frames that need a label, in the order of sampling."""
    if not (trial := ShadowPointer(store).find_running_trial()):
        return []
    evidence_store = EvidenceStore(store, trial.number)
    evidence, images = evidence_store.read_evidence(), []
    for sample in evidence.samples:
        for image_id in sample.image_ids if evidence.get_part_label(sample) is None else ():
            stored = dataset.entries.get(image_id)
            # A pull takes the label of an image that the dataset has.
            if image_id not in evidence.labels and not (stored and stored.boxes is not None):
                key = f"{evidence_store.frame_prefix}/{image_id}"
                frame = CapturedFrame(image_id, "shadow", 0, sample.sampled_at.timestamp(), key)
                images.append(PoolImage(image_id, frame.name, "", frame, sample.serial))
    return images


def record_shadow_labels(store: Store, tasks: Tasks, dataset: Dataset) -> int:
    """Store the labels of the running trial's frames, and return how many are new or changed.

    `dataset` has the pulled annotations. Its label replaces a decision in the review queue.
    """
    if not (trial := ShadowPointer(store).find_running_trial()):
        return 0
    evidence_store = EvidenceStore(store, trial.number)
    evidence, changed_count = evidence_store.read_evidence(), 0
    for image_id in (image_id for sample in evidence.samples for image_id in sample.image_ids):
        stored, task = dataset.entries.get(image_id), tasks.by_image.get(image_id)
        label: Label | None = evidence.labels.get(image_id)
        if stored and stored.boxes is not None:
            label = "defective" if stored.boxes else "good"
        elif label is None and task and task.state != "waiting":
            label = "skipped"  # by the labeller, or set aside by the pull
        if label and label != evidence.labels.get(image_id):
            evidence_store.write_label(image_id, label)
            changed_count += 1
    return changed_count
