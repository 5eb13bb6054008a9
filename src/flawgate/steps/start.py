"""Resolves a candidate's `start_from` setting to a weights file."""

from pathlib import Path
from typing import TYPE_CHECKING

from flawgate.errors import SettingsError
from flawgate.settings.candidate import CandidateSettings

if TYPE_CHECKING:
    from flawgate.registry.registry import Registry


def resolve_start_weights(
    candidate: CandidateSettings,
    baseline_version: str | None,
    registry: "Registry",
    cache_directory: Path,
    base_directory: Path,
) -> Path | None:
    """A version is fetched into `cache_directory`. A file name is relative to `base_directory`."""
    from flawgate.artifacts.model_card import WEIGHTS_FILE

    match candidate.start_from:
        case None:
            return None
        case "champion":
            return (
                registry.fetch_model(baseline_version, cache_directory) / WEIGHTS_FILE
                if baseline_version
                else None
            )
        case int(version):
            return registry.fetch_model(str(version), cache_directory) / WEIGHTS_FILE
    path = base_directory / Path(str(candidate.start_from)).expanduser()
    if not path.is_file():
        raise SettingsError(f"start_from names {path}, which is not a file. For a version, write its number.")
    return path
