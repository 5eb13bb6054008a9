"""Records a verdict from shadow serving, through the same gate records and pointer as an offline one."""

from collections.abc import Sequence
from typing import Literal

from flawgate.artifacts.judgement import Judgement
from flawgate.errors import ModelError
from flawgate.evaluation.checks import Check
from flawgate.evaluation.comparison import Comparison
from flawgate.records import compute_digest
from flawgate.registry.registry import ChampionChangedError, Registry


def get_shadow_blocker(registry: Registry, version: str) -> str | None:
    """Return why a shadow test must not promote `version` over the current champion, or None if it may.

    A shadow test measures escapes and false rejects only. So the version's latest offline judgement must be
    against the current champion, and must show no regression in any other check.
    """
    model, champion = registry.get_version(version), registry.read_pointer().champion
    if champion is None:
        return "There is no champion to compare it with."
    if champion == version:
        return f"Version {version} is the champion already."
    if reason := registry.get_superseded_reason(model.digest, model.lineage.recipe):
        return reason
    judgements = [each for each in registry.list_judgements(version) if each.champion == champion]
    if any(each.source == "shadow" and each.comparison.verdict == "reject" for each in judgements):
        return f"Version {version} has lost a shadow test against version {champion}."
    offline = next((each.comparison for each in reversed(judgements) if each.source == "test"), None)
    if offline is None:
        return f"The gate has not compared version {version} with the champion, version {champion}."
    if offline.verdict == "reject" or not offline.checks:
        return f"The gate's verdict on version {version} was {offline.verdict}: {offline.reasons[0]}"
    if titles := dict.fromkeys(check.title for check in offline.checks if check.blocks_shadow_promotion):
        return f"Version {version} did not pass the offline checks of: {', '.join(titles)}."
    return None


def record_shadow_verdict(
    registry: Registry,
    version: str,
    *,
    expected_generation: int,
    verdict: Literal["promote", "reject"],
    reasons: Sequence[str],
    checks: Sequence[Check] = (),
    image_count: int = 0,
    part_count: int = 0,
) -> Judgement:
    """Append a gate record for `version`, and make it the champion if `verdict` is "promote".

    After an interruption, a second call completes the first. Call `notify_shadow_verdict` afterwards.

    Args:
        registry: The registry that holds `version`.
        version: The challenger.
        expected_generation: The generation of the champion pointer when the shadow test started.
        verdict: The result of the shadow test.
        reasons: The reasons, the decisive one first.
        checks: The measured rates.
        image_count: The number of labelled frames that the verdict rests on.
        part_count: The number of parts that those frames show.

    Raises:
        ChampionChangedError: The champion pointer has moved since `expected_generation`.
        ModelError: `verdict` is "promote", and `get_shadow_blocker` returns a reason.
    """
    pointer, judgements = registry.read_pointer(), registry.list_judgements(version)
    key = compute_digest("shadow", registry.get_version(version).digest, expected_generation)
    recorded = next((each for each in judgements if each.key == key), None)
    if recorded and (recorded.comparison.verdict == "reject" or pointer.champion == version):
        return recorded
    if pointer.generation != expected_generation:
        raise ChampionChangedError(
            f"The champion changed to version {pointer.champion} during the shadow test of version {version}."
        )
    if verdict == "promote" and (blocker := get_shadow_blocker(registry, version)):
        raise ModelError(f"A shadow test cannot promote version {version}. {blocker}")
    comparison = Comparison(
        verdict=verdict, reasons=tuple(reasons), checks=tuple(checks), images=image_count, groups=part_count
    )
    judgement = judgements[-1].model_copy(
        update={"key": key, "champion": pointer.champion, "comparison": comparison, "source": "shadow"}
    )
    registry.record_judgement(version, judgement)
    if verdict == "promote":
        # The best so far stays, since a shadow test shows nothing about mAP50.
        registry.promote_version(
            version,
            expected_generation=expected_generation,
            reason=" ".join(reasons),
            by_gate=True,
            sets_new_best=False,
        )
    return judgement
