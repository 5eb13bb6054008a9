"""The commands, on the default log of a workspace whose ignore files predate it."""

import json

import pytest
from click.testing import CliRunner

from flawgate import SettingsError, open_inspection_log
from flawgate.cli.inspections import inspections
from flawgate.settings.inspection_log import InspectionLogSettings
from flawgate.workspace.git import DEFAULT_IDENTITY, run_git
from flawgate.workspace.inspection_log import apply_default_log
from flawgate.workspace.layout import WorkspaceLayout
from tests.monitoring.log.observations import get_ids, make_observation, write_observations

FAILED = make_observation("fail", ["pit"], serial="00123", station="\x1b[2JL1", model="3")
OBSERVATIONS = [FAILED, make_observation("invalid"), *(make_observation(offset_ms=1) for _ in range(110))]


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("FLAWGATE_LOG_URL", raising=False)
    for name in ("params.yaml", "dvc.yaml"):
        (tmp_path / name).touch()
    run_git(tmp_path, "init")
    run_git(tmp_path, "add", ".")
    run_git(tmp_path, *DEFAULT_IDENTITY, "commit", "--message=Start")
    assert json.loads(run_command("list", "--json")) == []
    write_observations(
        apply_default_log(WorkspaceLayout(tmp_path), InspectionLogSettings()).url, OBSERVATIONS
    )
    return tmp_path


def run_command(*arguments):
    result = CliRunner().invoke(inspections, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def test_json_lists_every_row_and_the_table_says_that_it_is_cut(root):
    assert get_ids(json.loads(run_command("list", "--json"))) == get_ids(OBSERVATIONS[::-1])
    assert get_ids(json.loads(run_command("list", "--json", "--class", "pit", "--since", "2h"))) == get_ids(
        [FAILED]
    )
    lines = run_command("list").splitlines()
    assert (len(lines), lines[-1].startswith("These are the newest 100.")) == (103, True)
    cells = run_command("list", "--serial", "00123").splitlines()[-1].split()
    assert cells[2:] == ["00123", r"\x1b[2JL1", "3", "fail", "pit", FAILED.inspection_id]


def test_show_summary_and_export(root):
    assert "pit 0.75, 8 × 16 mm at (8, 8) px" in run_command(
        "show", FAILED.inspection_id, "--image", "part.png"
    )
    assert (root / "part.png").read_bytes() == FAILED.content
    assert "too_dark" in run_command("show", OBSERVATIONS[1].inspection_id)
    expected = {"total": 112, "pass": 110, "review": 0, "fail": 1, "invalid": 1, "classes": {"pit": 1}}
    assert json.loads(run_command("summary", "--json")).items() >= expected.items()
    assert ["pit", "1", "0.89%"] in [line.split() for line in run_command("summary").splitlines()]
    assert run_command("summary", "--serial", "other") == "0 inspections.\n"
    run_command("export", "--out", "rows.jsonl", "--disposition", "fail", "--disposition", "invalid")
    assert get_ids(map(json.loads, (root / "rows.jsonl").read_text().splitlines())) == get_ids(
        OBSERVATIONS[:2]
    )
    assert len(run_command("export").splitlines()) == 113


def test_the_log_is_ignored_by_git_and_survives_git_clean(root):
    assert run_git(root, "status", "--porcelain") == ""
    run_git(root, "clean", "-xdf")
    with open_inspection_log(root) as log:
        assert log.summarize_inspections()["total"] == len(OBSERVATIONS)


def test_the_variable_overrides_the_workspace_and_a_missing_file_is_not_created(root, monkeypatch):
    monkeypatch.setenv("FLAWGATE_LOG_URL", "other.sqlite")
    with pytest.raises(SettingsError, match=r"other\.sqlite is not a workspace or the SQLite file"):
        run_command("list")
    write_observations("other.sqlite", [FAILED])
    assert json.loads(run_command("summary", "--json"))["total"] == 1
