"""Passes a person's decision in the review queue on to the relabel pool and the shadow trial."""

from flawgate.artifacts.digests import compute_checksum
from flawgate.monitoring.frames import FrameStore
from flawgate.monitoring.shadow.evidence import EvidenceStore, Label
from flawgate.registry.shadow_pointer import ShadowPointer
from flawgate.storage.store import Store

MAX_REVIEWED_BYTES = 2e9
"""The size limit of the reviewed frames, which is separate from `capture.max_mb`. The oldest are evicted."""


def submit_reviewed_frame(
    store: Store,
    content: bytes,
    serial: str | None,
    is_defective: bool,
    *,
    registry_store: Store | None = None,
) -> None:
    """Add the image file `content` to the pool in `store`, and label it in the running trial, if any.

    The call blocks, and is idempotent. A later decision on the same frame replaces the label.

    Args:
        registry_store: The store of the shadow trial, if it is not `store`.

    Raises:
        StorageError, OSError: The store is unreachable or denies access.
    """
    registry_store = registry_store or store
    try:
        if trial := ShadowPointer(registry_store).find_running_trial():
            label: Label = "defective" if is_defective else "good"
            EvidenceStore(registry_store, trial.number).write_label(compute_checksum(content), label)
    finally:
        # The two writes need separate permissions, so either is attempted if the other is denied.
        FrameStore(store, "reviewed", MAX_REVIEWED_BYTES).put(content, serial)
