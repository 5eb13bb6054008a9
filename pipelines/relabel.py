"""The relabel pipeline. It commits new labels to the branch, from which the next retrain run reads them."""

from typing import Any

from kfp import dsl

from flawgate.components.labels import pull_labels, push_batch
from flawgate.pipelines.exit_handler import RUN_ID, create_exit_handler
from flawgate.pipelines.pods import GIT_KEYS, LABEL_STUDIO_KEYS, STORE_KEYS, TaskOptions


def build_relabel_pipeline(options: TaskOptions) -> Any:
    @dsl.pipeline(name="flawgate-relabel", pipeline_config=options.pipeline_config)
    def relabel(git_url: str, revision: str = "main", store_endpoint: str = ""):  # type: ignore[no-untyped-def]
        """Shares the annotations that were completed in Label Studio, and sends the next batch there.

        Args:
            git_url: The URL of the workspace's repository.
            revision: The branch to read and to commit to.
            store_endpoint: The S3 server's URL for pods, if it differs from the workspace's.
        """
        secret_keys = STORE_KEYS + GIT_KEYS + LABEL_STUDIO_KEYS
        with create_exit_handler(options, "relabel", git_url, revision, store_endpoint):
            pull_task = pull_labels(git_url=git_url, branch=revision, store_endpoint=store_endpoint)
            commit = options.apply(pull_task, secret_keys, cached=False).outputs["Output"]
            push_task = push_batch(
                run_id=RUN_ID, git_url=git_url, commit=commit, store_endpoint=store_endpoint
            )
            options.apply(push_task, secret_keys, cached=False)

    return relabel
