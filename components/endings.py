"""The early stop, and the exit handler."""

from kfp.dsl import PipelineTaskFinalStatus

from flawgate.components.decorator import component


@component
def stop_early(run: str, data: str) -> None:
    """Complete a run whose data and settings are those of the last finished run, and judge the challenger."""
    from flawgate.components.completion import Completion, record_completion
    from flawgate.components.plan import DataPlan, RunPlan
    from flawgate.components.runs import read_last_finished_run
    from flawgate.components.step_context import run_step
    from flawgate.registry.registry import open_registry
    from flawgate.steps.shadow import conclude_trial, start_trial_if_held

    with run_step("stop-early") as temporary_directory:
        plan = RunPlan.model_validate_json(run)
        message = "The data and settings are those of the last finished run, so nothing was trained."
        registry = open_registry(plan.store, temporary_directory)
        if outcome := conclude_trial(registry):
            message += f"\n{outcome.format_summary()}"
        if last_run := read_last_finished_run(registry.store):
            data_directory = DataPlan.model_validate_json(data).open_directory()
            start_trial_if_held(registry, last_run.version, data_directory, plan.shadow, plan.gate)
        record_completion(registry.store, plan.id, Completion(state="unchanged", message=message))
        print(message)


@component
def notify(
    pipeline: str,
    run_id: str,
    git_url: str,
    revision: str,
    store_endpoint: str,
    status: PipelineTaskFinalStatus,
) -> None:
    """Send the `ending` event of a run that has sent no verdict. This runs after success and failure."""
    from flawgate.components.completion import send_ending
    from flawgate.components.step_context import run_step

    with run_step("notify") as temporary_directory:
        send_ending(pipeline, run_id, status.state, git_url, revision, store_endpoint, temporary_directory)
