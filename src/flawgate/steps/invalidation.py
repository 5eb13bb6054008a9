"""The one definition of the settings that invalidate each step, for DVC's stages and for Kubeflow runs."""

from collections.abc import Mapping

from flawgate import __version__
from flawgate.records import compute_digest
from flawgate.settings.schema import Settings
from flawgate.settings.section import Section


def compute_step_keys(settings: Settings, start_checksums: Mapping[str, object]) -> dict[str, str]:
    """Return a digest for each step, which changes with the step's settings and with flawgate's release.

    `start_checksums` identifies the weights that candidates start from, by candidate name.
    """
    sections: dict[str, Section | None] = {
        "baseline": settings.store,
        "validate": settings.validation,
        "split": None,
        **{f"train-{name}": candidate for name, candidate in settings.candidates.items()},
        "export": None,
        "evaluate": settings.inspection,
        "illustrate": None,
        "gate": settings.gate,
    }
    weights = {f"train-{name}": checksum for name, checksum in start_checksums.items()}
    return {
        step: compute_digest(__version__, section and section.model_dump(mode="json"), weights.get(step))
        for step, section in sections.items()
    }
