"""The retrain pipeline: the stages of `dvc repro`, from a shared workspace to a new champion."""

from typing import Any

from kfp import dsl

from flawgate.components.candidates import evaluate, export, train
from flawgate.components.data import pull, split, validate
from flawgate.components.endings import stop_early
from flawgate.components.verdict import gate, publish
from flawgate.pipelines.exit_handler import RUN_ID, create_exit_handler
from flawgate.pipelines.pods import GIT_KEYS, HUB_KEYS, STORE_KEYS, TaskOptions


def build_retrain_pipeline(options: TaskOptions) -> Any:
    @dsl.pipeline(name="flawgate-retrain", pipeline_config=options.pipeline_config)
    def retrain(git_url: str, revision: str = "main", store_endpoint: str = "", force: bool = False):  # type: ignore[no-untyped-def]
        """Trains the candidates of a flawgate workspace, and promotes the best if it passes the gate.

        Args:
            git_url: The URL of the workspace's repository.
            revision: A branch, tag or full commit id.
            store_endpoint: The S3 server's URL for pods, if it differs from the workspace's.
            force: Continue even if the data and settings are those of the last finished run.
        """
        with create_exit_handler(options, "retrain", git_url, revision, store_endpoint):
            pull_task = pull(
                run_id=RUN_ID, git_url=git_url, revision=revision, store_endpoint=store_endpoint, force=force
            )
            plan = options.apply(pull_task, STORE_KEYS + GIT_KEYS, cached=False).outputs
            with dsl.If(plan["is_due"] == True, name="changed"):  # noqa: E712  (this builds the condition)
                _add_training_tasks(plan, options)
            with dsl.Else(name="unchanged"):
                stop_task = stop_early(run=plan["run"], data=plan["data"])
                options.apply(stop_task, STORE_KEYS, cached=False, size="small")

    return retrain


def _add_training_tasks(plan: dict[str, Any], options: TaskOptions) -> None:
    data = plan["data"]
    validate_task = validate(data=data, baseline=plan["baseline"], limits=plan["limits"])
    report = options.apply(validate_task, STORE_KEYS, cached=True).outputs["report"]
    splits = options.apply(split(data=data).after(validate_task), STORE_KEYS, cached=True).output

    with dsl.ParallelFor(plan["candidates"], parallelism=options.parallelism) as candidate:
        train_task = train(data=data, candidate=candidate, splits=splits)
        trained = options.apply(train_task, STORE_KEYS + HUB_KEYS, cached=True, size="training").output
        exported = options.apply(export(trained=trained), cached=True).output
        evaluate_task = evaluate(data=data, thresholds=plan["thresholds"], splits=splits, exported=exported)
        evaluated = options.apply(evaluate_task, STORE_KEYS, cached=True).outputs["evaluated"]

    inputs = {"run": plan["run"], "data": data, "validation": report, "splits": splits}
    # The compiler mutates a Collected, so each task needs its own.
    gate_task = options.apply(gate(**inputs, evaluated=dsl.Collected(evaluated)), STORE_KEYS, cached=False)
    publish_task = publish(
        **inputs, evaluated=dsl.Collected(evaluated), decision=gate_task.outputs["decision"]
    )
    options.apply(publish_task, STORE_KEYS, cached=False)
