"""Runs the challenger on live parts, and stores the disagreements and the audit sample."""

import math
import random
import time
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from flawgate.artifacts.digests import compute_checksum
from flawgate.errors import ImageError, SettingsError
from flawgate.imaging.memory import estimate_peak_bytes
from flawgate.inspection.inspector import Inspector
from flawgate.monitoring.observation import encode_image_file
from flawgate.monitoring.shadow.evidence import EvidenceStore, ShadowSample
from flawgate.monitoring.shadow.parts import LiveFrame, LivePart
from flawgate.monitoring.shadow.status import ShadowStatus, evaluate_trial
from flawgate.registry.registry import Registry
from flawgate.registry.shadow_pointer import ShadowEntry, ShadowPointer

REFRESH_INTERVAL_SECONDS = 3.0


class ReviewRequest(NamedTuple):
    inspection_id: str
    content: bytes


class PartComparer:
    """The challenger of one trial. It runs on one CPU core, at the precision that a CPU serves."""

    status: ShadowStatus

    def __init__(
        self, registry: Registry, entry: ShadowEntry, cache_directory: Path, max_image_bytes: int
    ) -> None:
        self._entry, self._trial, self._max_image_bytes = entry, entry.trial, max_image_bytes
        self._evidence_store = EvidenceStore(registry.store, entry.trial.number)
        seen_parts = ShadowPointer(registry.store).read_seen_parts(entry.trial)
        self._excluded_ids, self._excluded_serials = set(seen_parts.image_ids), set(seen_parts.serials)
        version = entry.trial.challenger
        self._inspector = Inspector.load(registry.fetch_model(version, cache_directory), version, "cpu", 1)
        self._rng = random.Random()
        self._refreshed_at = -math.inf
        self._remaining_samples = 0

    @property
    def is_sampling(self) -> bool:
        return self._remaining_samples > 0

    def refresh_status(self) -> bool:
        """Read all workers' evidence, and return True, unless that was done within the interval."""
        if time.monotonic() - self._refreshed_at < REFRESH_INTERVAL_SECONDS:
            return False
        evidence = self._evidence_store.read_evidence()
        for sample in evidence.samples:
            self._exclude_sample(sample)
        self.status, self._refreshed_at = evaluate_trial(self._entry, evidence), time.monotonic()
        summary = self.status.evidence
        assert summary is not None
        self._remaining_samples = 0 if summary.is_paused else self._trial.max_pending - summary.pending
        return True

    def compare_part(self, part: LivePart) -> list[ReviewRequest] | None:
        """Return the frames that need a label, or None if the part is no evidence and was not inspected."""
        if not self.is_sampling or part.serial in self._excluded_serials:
            return None
        if any(compute_checksum(frame.content) in self._excluded_ids for frame in part.frames):
            return None
        champion_passes = all(frame.champion_passes for frame in part.frames)
        challenger_passes = all(map(self._is_passed_by_challenger, part.frames))
        probability = self._trial.design.get_sampling_probability(champion_passes, challenger_passes)
        if self._rng.random() >= probability:
            return []
        requests = [
            ReviewRequest(frame.inspection_id, encode_image_file(frame.content, frame.raw_format))
            for frame in part.frames
        ]
        sample = ShadowSample(
            sampled_at=datetime.fromtimestamp(part.timestamp_ms / 1000, UTC),
            serial=part.serial,
            champion_passes=champion_passes,
            challenger_passes=challenger_passes,
            probability=probability,
            image_ids=tuple(dict.fromkeys(compute_checksum(request.content) for request in requests)),
        )
        if not self._excluded_ids.isdisjoint(sample.image_ids):  # A raw buffer has the id of its PNG file.
            return None
        self._evidence_store.write_sample(sample, (request.content for request in requests))
        self._exclude_sample(sample)
        self._remaining_samples -= 1
        return requests

    def _is_passed_by_challenger(self, frame: LiveFrame) -> bool:
        image = frame.raw_format.read_array(frame.content) if frame.raw_format else frame.content
        framing = self._inspector.detector.card.network.framing
        if (size := estimate_peak_bytes(image, framing)) > self._max_image_bytes:
            raise SettingsError(
                f"A frame needs {size >> 20} MiB of memory, and the challenger has "
                f"{self._max_image_bytes >> 20} MiB. Raise the service's memory limit, or use fewer workers."
            )
        try:
            return self._inspector.inspect_image(image).disposition == "pass"
        except ImageError:
            return False  # As the champion it would answer 422, and the part would not ship.

    def _exclude_sample(self, sample: ShadowSample) -> None:
        self._excluded_ids.update(sample.image_ids)
        if sample.serial:
            self._excluded_serials.add(sample.serial)
