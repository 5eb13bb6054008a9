"""The steps that exchange data with Label Studio. Both read its current state, so neither is cached."""

from kfp.dsl import Metrics, Output

from flawgate.components.decorator import component


@component
def pull_labels(git_url: str, branch: str, store_endpoint: str, metrics: Output[Metrics]) -> str:
    """Share the completed annotations as a new dataset version, and return the commit that contains it."""
    from flawgate.components.step_context import run_step, write_metrics
    from flawgate.steps.share_labels import share_labels

    with run_step("pull-labels") as temporary_directory:
        result, commit = share_labels(git_url, branch, store_endpoint, temporary_directory)
        print(result.summary())
    counts = {
        name: len(getattr(result, name)) for name in ("labelled", "corrected", "confirmed", "set_aside")
    }
    write_metrics(metrics, {"data_version": result.version, **counts})
    return commit


@component
def push_batch(run_id: str, git_url: str, commit: str, store_endpoint: str, metrics: Output[Metrics]) -> None:
    """Send the next batch of images to Label Studio."""
    from flawgate.components.completion import Completion, record_completion
    from flawgate.components.step_context import run_step, write_metrics
    from flawgate.dataset.versions import newest_version
    from flawgate.sharing.checkout import check_out_workspace
    from flawgate.steps.push_batch import push_batch

    with run_step("push-batch") as temporary_directory:
        workspace, _, data = check_out_workspace(git_url, commit, store_endpoint, temporary_directory)
        data_directory, registry = data.open_directory(), workspace.registry
        result = push_batch(
            data_directory, workspace.settings.relabel, registry, temporary_directory / "models"
        )
        print(result.summary())
        message = f"The shared dataset is at version {newest_version(data_directory)}. {result.summary()}"
        record_completion(registry.store, run_id, Completion(state="finished", message=message))
    write_metrics(metrics, {"sent": len(result.sent), "waiting": result.waiting, "pool": result.pool})
