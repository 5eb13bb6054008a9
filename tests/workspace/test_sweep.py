import json

import dvc.api
import pytest
from PIL import Image

from flawgate.artifacts.candidates import EvaluatedCandidate
from flawgate.demo.pipes import write_pipe_images
from flawgate.errors import SettingsError, WorkspaceError
from flawgate.report.sweep_grid import draw_sweep_grid, format_sweep_table
from flawgate.settings.candidate import CandidateSettings
from flawgate.workspace.layout import WorkspaceLayout
from flawgate.workspace.sweep import plan_grid, run_sweep
from tests.support import run


@pytest.mark.parametrize(
    ("settings", "rates", "batch_sizes", "expected_rates", "expected_batch_sizes"),
    [
        ({}, [], [], [0.001, 0.002, 0.004], [8, 16, 32]),
        ({"learning_rate": 1.0, "batch_size": 2}, [], [], [0.5, 1.0], [2, 4]),
        ({}, [0.1, 0.01, 0.1], [64], [0.01, 0.1], [64]),
    ],
)
def test_the_grid_has_each_valid_pair_once(
    settings, rates, batch_sizes, expected_rates, expected_batch_sizes
):
    expected = [(rate, size) for rate in expected_rates for size in expected_batch_sizes]
    assert plan_grid(CandidateSettings(**settings), rates, batch_sizes) == expected


@pytest.mark.parametrize(
    ("name", "rates", "batch_sizes", "error_type", "message"),
    [
        ("other", [], [], SettingsError, "no candidate 'other'. It has a."),
        ("a", [float("nan")], [], SettingsError, "Invalid learning_rate nan"),
        ("a", [], [8, 1], SettingsError, "Invalid batch_size 1"),
        ("a", [], [], WorkspaceError, "need a git commit"),
    ],
)
def test_a_sweep_that_cannot_run_stops_before_training(
    tmp_path, name, rates, batch_sizes, error_type, message
):
    (tmp_path / "params.yaml").write_text("candidates: {a: {}}")
    with pytest.raises(error_type, match=message):
        run_sweep(WorkspaceLayout(tmp_path), name, rates, batch_sizes)


def test_the_table_and_the_chart_show_a_failed_cell(tmp_path):
    scores = {(0.01, 8): None, (0.01, 16): 0.5, (0.001, 8): 0.712, (0.001, 16): 0.7}
    rows = [line.split() for line in format_sweep_table(scores).splitlines()[-2:]]
    assert rows == [["0.001", "71.2", "70.0"], ["0.01", "failed", "50.0"]]
    draw_sweep_grid("a", scores, tmp_path / "a.png")
    assert Image.open(tmp_path / "a.png").size == (675, 405)


@pytest.mark.end_to_end
def test_a_cell_is_an_experiment_that_leaves_the_workspace_unchanged(tmp_path):
    root, source = tmp_path / "workspace", tmp_path / "source"
    write_pipe_images(source, count=40, seed=1)
    run("flawgate", "init", root)
    settings = "candidates:\n  small-net: {pretrained: false, epochs: 1, image_size: 64}\n"
    (root / "params.yaml").write_text(settings)
    run("flawgate", "import", source, cwd=root)
    for key, value in (("user.name", "tests"), ("user.email", "tests@localhost")):
        run("git", "config", key, value, cwd=root)
    run("git", "commit", "--all", "--message=Import", cwd=root)

    result = run("flawgate", "sweep", "--learning-rate=1e-5", "--batch-size=4", "--json", cwd=root)
    document = json.loads(result.stdout)
    assert Image.open(document["chart"]).format == "PNG"
    assert (root / "params.yaml").read_text() == settings
    assert WorkspaceLayout(root).registry.list_versions() == []

    [cell] = document["cells"]
    record = dvc.api.read("build/evaluated/small-net/outcome.json", str(root), cell["experiment"])
    evaluated = EvaluatedCandidate.model_validate_json(record)
    assert (evaluated.settings.learning_rate, evaluated.settings.batch_size) == (1e-5, 4)
    assert evaluated.settings.start_from is None
    assert cell["map50"] == round(evaluated.validation.map50, 4)
