"""The context in which a step runs in a pod: its environment, a temporary directory and error reporting."""

import json
import logging
import os
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from flawgate.errors import FlawgateError
from flawgate.process import configure_process
from flawgate.report.webhook import notify_failure

# These delimit the step's own output in a log that mostly consists of Kubeflow's.
START_MARKER = "--- flawgate step: "
END_MARKER = "--- end of the step"

# Kubeflow's launcher runs in the step's container, and may read AWS_* for its own artifact store.
STORE_VARIABLE_ALIASES = {
    name: f"FLAWGATE_POD_{name}"
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_REGION", "AWS_ENDPOINT_URL")
}


@contextmanager
def run_step(name: str) -> Iterator[Path]:
    """Configure the process and yield a temporary directory. An exception is sent to the webhook."""
    configure_process()
    _restore_store_variables()
    for handler in logging.getLogger().handlers:
        handler.setLevel(logging.ERROR)  # kfp sets the root logger to INFO
    print(f"{START_MARKER}{name}", flush=True)
    try:
        with tempfile.TemporaryDirectory() as temporary_directory:
            yield Path(temporary_directory)
    except Exception as error:
        notify_failure(name, error)
        if not isinstance(error, FlawgateError | OSError):
            raise
        print(f"Error: {error}\n{END_MARKER}", flush=True)
        sys.exit(1)
    print(END_MARKER, flush=True)


def _restore_store_variables() -> None:
    """If the Secret has keys, replace all of the launcher's S3 configuration in this process."""
    if STORE_VARIABLE_ALIASES["AWS_ACCESS_KEY_ID"] in os.environ:
        for name in (*STORE_VARIABLE_ALIASES, "AWS_SESSION_TOKEN", "AWS_DEFAULT_REGION"):
            os.environ.pop(name, None)
    for name, alias in STORE_VARIABLE_ALIASES.items():
        if alias in os.environ:
            os.environ[name] = os.environ[alias]


def write_metrics(artifact: Any, metrics: Mapping[str, float]) -> None:
    """Kubeflow displays the metadata. The local runner caches a step only if each artifact has a file."""
    artifact.metadata.update(metrics)
    Path(artifact.path).write_text(json.dumps(metrics))
