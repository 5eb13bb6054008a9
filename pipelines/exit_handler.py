"""The exit handler that both pipelines use."""

from kfp import dsl

from flawgate.components.endings import notify
from flawgate.pipelines.pods import GIT_KEYS, STORE_KEYS, TaskOptions

RUN_ID = dsl.PIPELINE_JOB_ID_PLACEHOLDER


def create_exit_handler(
    options: TaskOptions, pipeline: str, git_url: str, revision: str, store_endpoint: str
) -> dsl.ExitHandler:
    task = notify(
        pipeline=pipeline, run_id=RUN_ID, git_url=git_url, revision=revision, store_endpoint=store_endpoint
    )
    return dsl.ExitHandler(options.apply(task, STORE_KEYS + GIT_KEYS, cached=False, size="small"))
