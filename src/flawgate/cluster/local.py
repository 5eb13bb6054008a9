"""Runs a pipeline on kfp's local runner, which starts each step as a subprocess."""

import io
import logging
import os
import re
import sys
import tempfile
import warnings
from contextlib import redirect_stdout
from datetime import UTC, datetime
from pathlib import Path
from typing import TextIO

from kfp import local

from flawgate.components.step_context import END_MARKER, START_MARKER
from flawgate.errors import FlawgateError
from flawgate.pipelines.catalogue import PIPELINES
from flawgate.pipelines.pods import TaskOptions

_CACHE_HIT = re.compile(r"Task (\S+) cache hit")


def run_local_pipeline(pipeline: str, arguments: dict[str, object], state_directory: Path) -> Path:
    """Run `pipeline`, and return the new directory in `state_directory` with its artifacts and log.

    This changes the environment and the root logger, so only the CLI may call it.
    """
    run_directory = state_directory / "runs" / f"{pipeline}-{datetime.now(UTC):%Y%m%d-%H%M%S-%f}"
    run_directory.mkdir(parents=True)
    with (
        tempfile.TemporaryDirectory() as temporary_directory,
        (run_directory / "log.txt").open("w", buffering=1) as log,
        redirect_stdout(_StepOutputFilter(log)),
        warnings.catch_warnings(action="ignore", category=RuntimeWarning),  # the unused image
    ):
        os.environ.update(TMPDIR=temporary_directory, PYTHONUNBUFFERED="1")  # kfp leaks temporary files
        logging.basicConfig(stream=sys.stdout, level=logging.INFO, force=True)  # kfp logs cache hits
        local.init(
            local.SubprocessRunner(use_venv=False),
            pipeline_root=str(run_directory),
            workspace_root=str(Path(temporary_directory) / "workspace"),
            enable_caching=True,
            cache_root=str(state_directory / "cache"),
        )
        try:
            PIPELINES[pipeline](TaskOptions())(**arguments)
        except RuntimeError as error:
            raise FlawgateError(f"The {pipeline} run failed. The full log is in {log.name}.") from error
    return run_directory


class _StepOutputFilter(io.TextIOBase):
    """Writes all output to `log`, and the steps' own lines also to standard error."""

    def __init__(self, log: TextIO) -> None:
        self._log, self._partial_line, self._is_in_step = log, "", False

    def write(self, text: str) -> int:
        self._log.write(text)
        *lines, self._partial_line = (self._partial_line + text).split("\n")
        for line in lines:
            if visible_line := self._filter_line(line.removeprefix("    ")):
                sys.stderr.write(f"{visible_line}\n")
        return len(text)

    def _filter_line(self, line: str) -> str | None:
        if line.startswith(START_MARKER):
            self._is_in_step = True
            return f"{line.removeprefix(START_MARKER)}:"
        if line.startswith(END_MARKER) or "finished with status" in line:
            self._is_in_step = False
        elif self._is_in_step:
            return f"  {line}"
        elif hit := _CACHE_HIT.search(line):
            return f"{hit[1]}: cached"
        return None
