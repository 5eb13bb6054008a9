"""Sweeps a candidate's learning rate against its batch size, with one DVC experiment for each pair."""

import itertools
import json
import logging
import os
import subprocess
import sys
import sysconfig
import time
from collections.abc import Mapping, Sequence

from pydantic import ValidationError

from flawgate.errors import SettingsError, WorkspaceError
from flawgate.records import Record
from flawgate.settings.candidate import CandidateSettings
from flawgate.workspace.data_sync import synchronize_data
from flawgate.workspace.git import query_git
from flawgate.workspace.layout import WorkspaceLayout
from flawgate.workspace.tracking import lock_repository

logger = logging.getLogger(__name__)

_DEFAULT_FACTORS = (0.5, 1, 2)
_STDERR_DESCRIPTOR = 2


class SweepCell(Record):
    learning_rate: float
    batch_size: int
    experiment: str
    """The name that `dvc exp` commands take."""
    map50: float | None
    """On the validation split. None if the candidate failed."""


def run_sweep(
    workspace: WorkspaceLayout, name: str, learning_rates: Sequence[float], batch_sizes: Sequence[int]
) -> list[SweepCell]:
    """Train and evaluate the candidate `name` at each pair of values. An empty sequence takes its default.

    The experiments run in temporary copies of the workspace and end before the gate, so none sees the test
    split or publishes. Raises SettingsError for an invalid argument, and WorkspaceError if DVC fails.
    """
    candidates = workspace.settings.candidates
    if name not in candidates:
        raise SettingsError(f"params.yaml has no candidate {name!r}. It has {', '.join(candidates)}.")
    grid = plan_grid(candidates[name], learning_rates, batch_sizes)
    if not query_git(workspace.root, "rev-parse", "--verify", "--quiet", "HEAD"):
        raise WorkspaceError("DVC's experiments need a git commit to start from. Run `git commit --all`.")
    # Only the cell with the champion's settings could be a warm start, which would bias the grid.
    common_overrides = {"start_from": None} if candidates[name].start_from == "champion" else {}
    cells, timestamp = [], time.strftime("%Y%m%d-%H%M%S")
    with lock_repository(workspace) as repo:
        synchronize_data(repo, workspace)
        for number, (rate, batch_size) in enumerate(grid, start=1):
            experiment = f"sweep-{timestamp}-lr{rate}-batch{batch_size}"
            logger.info("Experiment %d of %d: %s", number, len(grid), experiment)
            overrides = {"learning_rate": rate, "batch_size": batch_size, **common_overrides}
            _run_experiment(workspace, name, experiment, overrides)
            with repo.switch(experiment):
                metrics = json.loads(repo.dvcfs.read_text(f"/build/metrics/validation/{name}.json"))
            cells.append(
                SweepCell(
                    learning_rate=rate,
                    batch_size=batch_size,
                    experiment=experiment,
                    map50=metrics.get("map50"),
                )
            )
    return cells


def plan_grid(
    candidate: CandidateSettings, learning_rates: Sequence[float], batch_sizes: Sequence[int]
) -> list[tuple[float, int]]:
    """Return the distinct (learning rate, batch size) pairs. Raises SettingsError for an invalid value."""
    rates = learning_rates or [min(1.0, candidate.learning_rate * factor) for factor in _DEFAULT_FACTORS]
    sizes = batch_sizes or [max(2, int(candidate.batch_size * factor)) for factor in _DEFAULT_FACTORS]
    grid = sorted(set(itertools.product(rates, sizes)))
    try:
        for rate, batch_size in grid:
            CandidateSettings(learning_rate=rate, batch_size=batch_size)
    except ValidationError as error:
        problem = error.errors()[0]
        raise SettingsError(f"Invalid {problem['loc'][0]} {problem['input']}: {problem['msg']}.") from error
    return grid


def _run_experiment(
    workspace: WorkspaceLayout, name: str, experiment: str, overrides: Mapping[str, object]
) -> None:
    # `++` adds a key or replaces it.
    options = [
        f"--set-param=++candidates.{name}.{key}={json.dumps(value)}" for key, value in overrides.items()
    ]
    command = ["exp", "run", "--temp", f"--name={experiment}", *options, f"evaluate@{name}"]
    # The stages must call this installation, whether or not its environment is activated.
    search_path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")])
    process = subprocess.run(
        [sys.executable, "-Pm", "dvc", *command],
        cwd=workspace.root,
        env=os.environ | {"PATH": search_path},
        stdout=_STDERR_DESCRIPTOR,
    )
    if process.returncode:
        raise WorkspaceError(f"The experiment {experiment} failed with exit status {process.returncode}.")
