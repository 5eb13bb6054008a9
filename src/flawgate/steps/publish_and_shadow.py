"""The last step of a pipeline run, on DVC and on Kubeflow: the shadow trial's verdict, then the winner's."""

from pathlib import Path

from flawgate.artifacts.decision import Publication
from flawgate.settings.shadow import ShadowSettings
from flawgate.steps.gate import GateInputs
from flawgate.steps.publish import publish_winner
from flawgate.steps.shadow import conclude_trial, start_trial_if_held


def publish_and_shadow(
    inputs: GateInputs,
    settings: ShadowSettings,
    gate_directory: Path,
    git_commit: str | None = None,
    *,
    is_experiment: bool = False,
) -> Publication:
    """Conclude the running trial, publish the winner, and make it the challenger if it is held.

    If the trial promotes its challenger, the winner is gated again, against the new champion.
    """
    if not is_experiment:
        conclude_trial(inputs.registry)
    publication = publish_winner(inputs, gate_directory, git_commit, is_experiment=is_experiment)
    start_trial_if_held(inputs.registry, publication.version, inputs.data, settings, inputs.settings)
    return publication
