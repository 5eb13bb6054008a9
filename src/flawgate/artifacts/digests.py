"""Content digests that identify files, models and settings. Registries store them, so none may change."""

import hashlib
import re
from pathlib import Path

from pydantic import JsonValue

from flawgate.errors import ModelError
from flawgate.records import compute_digest
from flawgate.settings.candidate import CandidateSettings
from flawgate.settings.gate import GateSettings
from flawgate.settings.section import Section
from flawgate.settings.thresholds import ThresholdSettings

# Never edit these lists: a changed digest would let a rolled-back model be promoted again.
_FORMAT_1_FIELDS: dict[type[Section], str] = {
    CandidateSettings: """
        architecture backbone pretrained ghost_v2 dynamic_atss fadh msa_sppf dynamic_conv orepa rep_head
        anchor_size attention routing recipe start_from preset max_minutes epochs image_size batch_size
        optimizer learning_rate backbone_learning_rate_share final_learning_rate_share momentum weight_decay
        mosaic flips seed""",
    ThresholdSettings: "max_escape_rate",
    GateSettings: """
        confidence resamples map50_margin f1_margin class_margin escape_margin false_reject_margin
        first_min_map50 first_min_f1 first_max_escape_rate first_max_false_reject_rate new_class_min_ap50
        max_latency_ms""",
}


def select_identity_fields(settings: Section) -> dict[str, JsonValue]:
    """Return the settings that enter a digest: format 1's, and any later one that is not at its default."""
    names = next((names for kind, names in _FORMAT_1_FIELDS.items() if isinstance(settings, kind)), "")
    values = settings.model_dump(mode="json")
    format_1_values = {name: values[name] for name in names.split()}
    return settings.model_dump(mode="json", exclude_defaults=True) | format_1_values


def compute_checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def compute_file_checksums(directory: Path) -> dict[str, str]:
    """Return the checksum of each file under `directory`, by its relative path."""
    paths = {path.relative_to(directory).as_posix(): path for path in directory.rglob("*") if path.is_file()}
    if not paths:
        raise ModelError(f"{directory} holds no model files. Export the model first.")
    if unsafe := [name for name in paths if not is_portable_path(name)]:
        raise ModelError(f"{directory} holds {unsafe[0]!r}, a name that not every system allows. Rename it.")
    return {name: compute_checksum(paths[name].read_bytes()) for name in sorted(paths)}


def compute_model_digest(model_directory: Path) -> str:
    return compute_digest(compute_file_checksums(model_directory))


def is_portable_path(name: str) -> bool:
    """Return whether `name` is a relative path that stays inside its directory on every operating system."""
    return name.isprintable() and not re.search(r"[\\:]", name) and not {"", ".", ".."} & set(name.split("/"))
