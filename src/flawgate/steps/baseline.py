"""The `baseline` step: pins the version to compare data with and to fine-tune from."""

from pathlib import Path

from flawgate.artifacts.baseline import Baseline
from flawgate.artifacts.provenance import PROVENANCE_FILE, Provenance
from flawgate.dataset.versions import open_dataset
from flawgate.records import ReadablePath
from flawgate.registry.registry import Registry


def pin_baseline(registry: Registry, data: ReadablePath, output_path: Path) -> Baseline:
    """Pin the latest champion trained on other data, so that a run's own promotion never invalidates it."""
    pointer, digest = registry.read_pointer(), open_dataset(data).digest
    champions = [pointer.champion, *pointer.fallbacks] if pointer.champion else []
    baseline = Baseline()
    if version := next((v for v in champions if registry.get_version(v).lineage.data_digest != digest), None):
        provenance = Provenance.parse(registry.read_file(version, PROVENANCE_FILE), f"Version {version}")
        baseline = Baseline(version=version, statistics=provenance.statistics)
    baseline.save(output_path)
    return baseline
