"""Selects the models that the gate compares: the winner on validation, and its reference versions."""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from flawgate.artifacts.candidates import EvaluatedCandidate
from flawgate.errors import ModelError
from flawgate.evaluation.scoring import Score
from flawgate.gating.evidence import GatedModel
from flawgate.registry.pointer import Pointer
from flawgate.registry.registry import Registry


class References(NamedTuple):
    """The registered versions that a winner is compared with."""

    pointer: Pointer
    """The champion pointer that names them."""
    champion: GatedModel | None
    best_so_far: GatedModel | None
    """None where it is the champion."""
    generation: int
    """The generation of the registry's current pointer."""
    serving_as: str | None
    """The winner's version, if it is the champion already."""


def rank_candidates(candidates: Sequence[EvaluatedCandidate]) -> tuple[EvaluatedCandidate, ...]:
    """Sort by validation mAP50, then mAP50-95, with failed candidates last. Ties keep their order.

    Candidates that differ only by seed are ranked together by their mean, and among themselves by their own
    scores. The best of several seeds is biased upwards, and would otherwise beat a better single candidate.
    """
    if all(candidate.failure for candidate in candidates):
        failures = "".join(f"\n  {candidate.name}: {candidate.failure}" for candidate in candidates)
        raise ModelError(f"No candidate is left to judge:{failures}")

    def compute_sort_key(candidate: EvaluatedCandidate) -> tuple[float, ...]:
        if not candidate.validation:
            return (-1,)
        replicate_scores = [
            _get_scores(other.validation)
            for other in candidates
            if other.validation
            and other.settings.model_copy(update={"seed": candidate.settings.seed}) == candidate.settings
        ]
        return (*map(fmean, zip(*replicate_scores, strict=True)), *_get_scores(candidate.validation))

    return tuple(sorted(candidates, key=compute_sort_key, reverse=True))


def _get_scores(score: Score) -> tuple[float, float]:
    return score.map50 or 0, score.map50_95 or 0


def select_references(registry: Registry, winner_digest: str, cache_directory: Path) -> References:
    current = registry.read_pointer()
    is_serving = (
        current.champion is not None and registry.get_version(current.champion).digest == winner_digest
    )
    # A promoted model is compared with the one it replaced, so that a rerun reports the same evidence.
    pointer = current.drop_last_move() if is_serving and current.history[-1].by_gate else current

    def fetch_model(version: str | None) -> GatedModel | None:
        if version is None or registry.get_version(version).digest == winner_digest:
            return None
        return GatedModel(
            registry.fetch_model(version, cache_directory), version, registry.get_version(version).lineage
        )

    return References(
        pointer,
        champion=fetch_model(pointer.champion),
        best_so_far=fetch_model(pointer.best_so_far) if pointer.best_so_far != pointer.champion else None,
        generation=current.generation,
        serving_as=current.champion if is_serving else None,
    )
