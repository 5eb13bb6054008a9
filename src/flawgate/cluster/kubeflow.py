"""Starts and schedules runs through Kubeflow Pipelines' API."""

import io
import json
import os
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import kfp
from kfp_server_api import ApiException
from urllib3.exceptions import HTTPError

from flawgate.errors import FlawgateError, SettingsError
from flawgate.pipelines.catalogue import compile_pipeline
from flawgate.records import Record, compute_digest
from flawgate.settings.schema import Settings
from flawgate.storage.s3 import get_ca_bundle

TOKEN_VARIABLE = "FLAWGATE_KUBEFLOW_TOKEN"
_TIMEOUT_SECONDS = 10
_PAGE_SIZE = 100
_ACTIVE_STATES = {"PENDING", "RUNNING", "PAUSED"}


class SubmittedRun(Record):
    run_id: str
    url: str


class Schedule(Record):
    recurring_run_id: str
    cron: str
    change: str
    """`made`, `updated` or `unchanged`."""


class _Client(kfp.Client):
    def get_kfp_healthz(self, sleep_duration: int = 0) -> Any:
        """kfp's implementation has no timeout, and logs five tracebacks in 25 s if the connection fails."""
        return self._healthz_api.healthz_service_get_healthz(_request_timeout=_TIMEOUT_SECONDS)


class KubeflowExperiment:
    """One workspace's experiment. It is named after the registry, so workspaces never share a schedule."""

    def __init__(self, client: _Client, host: str, settings: Settings) -> None:
        self._client, self._host, self._cluster = client, host, settings.cluster
        name = f"flawgate {settings.store.url.removeprefix('s3://').rstrip('/')}"
        self._experiment_id = client.create_experiment(name, namespace=self._cluster.namespace).experiment_id
        if (
            not self._experiment_id
        ):  # the client parses any page, such as a sign-in form, as an empty response
            raise FlawgateError(
                f"{host} is not the Kubeflow Pipelines API. Check the URL, and {TOKEN_VARIABLE}."
            )

    def submit_run(self, pipeline: str, arguments: dict[str, object]) -> SubmittedRun:
        with self._compile_job(pipeline, arguments) as job:
            run = self._client.run_pipeline(
                job_name=f"{pipeline} {datetime.now(UTC):%Y-%m-%d %H:%M:%S}", **job
            )
        return SubmittedRun(run_id=run.run_id, url=f"{self._host}/#/runs/details/{run.run_id}")

    def set_schedule(self, pipeline: str, arguments: dict[str, object], cron: str) -> Schedule:
        """The API cannot edit a recurring run. The replacement starts disabled, so only one is enabled."""
        with self._compile_job(pipeline, arguments) as job:
            content = Path(job["pipeline_package_path"]).read_text(), arguments, cron, job["service_account"]
            description = f"Managed by `flawgate cluster schedule` ({compute_digest(content)[:16]})."
            existing = self._list_recurring_runs(pipeline)
            current = next((run for run in existing if run.description == description), None)
            outdated = [run for run in existing if run is not current]
            self._check_no_active_run(outdated)
            is_unchanged = current is not None and current.status == "ENABLED" and not outdated
            current = current or self._client.create_recurring_run(
                job_name=pipeline,
                description=description,
                cron_expression=cron,
                max_concurrency=1,
                no_catchup=True,
                enabled=False,
                **job,
            )
        for run in outdated:
            self._client.delete_recurring_run(run.recurring_run_id)
        self._client.enable_recurring_run(current.recurring_run_id)
        change = "unchanged" if is_unchanged else "updated" if existing else "made"
        return Schedule(recurring_run_id=current.recurring_run_id, cron=cron, change=change)

    def delete_schedule(self, pipeline: str) -> int:
        existing = self._list_recurring_runs(pipeline)
        self._check_no_active_run(existing)
        for run in existing:
            self._client.delete_recurring_run(run.recurring_run_id)
        return len(existing)

    @contextmanager
    def _compile_job(self, pipeline: str, arguments: dict[str, object]) -> Iterator[dict[str, Any]]:
        with tempfile.TemporaryDirectory() as temporary_directory:
            yield {
                "experiment_id": self._experiment_id,
                "pipeline_package_path": str(
                    compile_pipeline(pipeline, self._cluster, Path(temporary_directory))
                ),
                "params": arguments,
                "service_account": self._cluster.service_account,
            }

    def _list_recurring_runs(self, pipeline: str) -> list[Any]:
        recurring_runs, token = [], ""
        while True:
            page = self._client.list_recurring_runs(token, _PAGE_SIZE, experiment_id=self._experiment_id)
            recurring_runs += [run for run in page.recurring_runs or () if run.display_name == pipeline]
            if not (token := page.next_page_token):
                return recurring_runs

    def _check_no_active_run(self, recurring_runs: list[Any]) -> None:
        """Deleting a recurring run may terminate its active run, or let the replacement overlap it."""
        ids = {run.recurring_run_id for run in recurring_runs}
        latest = self._client.list_runs("", _PAGE_SIZE, "created_at desc", experiment_id=self._experiment_id)
        for run in latest.runs or ():
            if run.recurring_run_id in ids and run.state in _ACTIVE_STATES:
                raise FlawgateError(
                    f"The schedule's run {run.display_name} is still active, so the schedule is unchanged. "
                    "Try again when that run has ended."
                )


@contextmanager
def open_experiment(settings: Settings, host: str | None) -> Iterator[KubeflowExperiment]:
    host = (host or settings.cluster.host or "").rstrip("/")
    if not host.startswith(("http://", "https://")) or "@" in host:
        raise SettingsError(
            "Give Kubeflow Pipelines' URL, such as http://127.0.0.1:8080, as cluster.host or with --host."
        )
    try:
        # The client prints links of its own, and warns every caller about releases before 2.0.
        with redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore", category=FutureWarning):
            client = _Client(host, existing_token=os.environ.get(TOKEN_VARIABLE), ssl_ca_cert=get_ca_bundle())
            if client.get_kfp_healthz().multi_user and not settings.cluster.namespace:
                raise SettingsError(
                    f"Kubeflow at {host} is multi-user. Set cluster.namespace to your profile."
                )
            yield KubeflowExperiment(client, host, settings)
    except ApiException as error:
        raise _translate_api_error(host, error) from error
    except HTTPError as error:
        raise FlawgateError(
            f"Kubeflow at {host} is unreachable ({getattr(error, 'reason', error)}). "
            "Check the URL, and any `kubectl port-forward` that it goes through."
        ) from error


def _translate_api_error(host: str, error: ApiException) -> FlawgateError:
    try:
        message = str(json.loads(error.body)["message"]).rstrip(".")
    except (ValueError, TypeError, KeyError):
        message = error.reason
    hints = {
        400: " The pipelines require Kubeflow Pipelines 2.18 or later." if "unknown field" in message else "",
        401: f" Check {TOKEN_VARIABLE}.",
        403: f" Check {TOKEN_VARIABLE} and cluster.namespace.",
        404: " Check the URL: on a full Kubeflow it ends in /pipeline.",
    }
    return FlawgateError(
        f"Kubeflow at {host} returned {error.status}: {message}.{hints.get(error.status, '')}"
    )
