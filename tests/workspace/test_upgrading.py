import hashlib
import json

import pytest
import yaml

from flawgate.errors import WorkspaceError
from flawgate.settings.load import load_settings
from flawgate.steps.invalidation import compute_step_keys
from flawgate.workspace.initialization import init_workspace
from flawgate.workspace.upgrading import load_templates, merge_pipeline
from tests.support import run

TEMPLATE_CHECKSUMS = ["629d225310db5ed0"]

FIRST = """\
stages:
  train:
    cmd: flawgate train
    deps:
      - data
      - obsolete
  retired:
    cmd: flawgate retired
  gate:
    cmd: flawgate gate
"""
SECOND = """\
# flawgate pipeline revision 2
stages:
  train:
    cmd: flawgate train --all
    deps:
      - data
      - split
  calibrate:
    cmd: flawgate calibrate
  gate:
    cmd: flawgate gate
"""


def merge(text):
    return merge_pipeline(text, [FIRST, SECOND])


def test_every_template_revision_is_immutable():
    """To change the template, copy it to stages-N.yaml, increment its revision and append its checksum."""
    assert [hashlib.sha256(text.encode()).hexdigest()[:16] for text in load_templates()] == TEMPLATE_CHECKSUMS


def test_each_cached_stage_depends_on_its_key_file(tmp_path):
    (tmp_path / "params.yaml").write_text("candidates: {only: {}}")
    keys = compute_step_keys(load_settings(tmp_path / "params.yaml"), {})
    stages = yaml.safe_load(load_templates()[-1].replace("${key}", "only"))["stages"]
    dependencies = {name: stage.get("do", stage).get("deps") for name, stage in stages.items()}
    uncached = {name for name, stage in stages.items() if stage.get("always_changed")}
    key_by_stage = {key.removesuffix("-only"): key for key in keys}
    assert stages.keys() - uncached == key_by_stage.keys() - uncached != set()
    for name in stages.keys() - uncached:
        assert f"build/settings/{key_by_stage[name]}.json" in dependencies[name]


def test_an_unedited_file_becomes_the_new_template():
    text, result = merge(FIRST)
    assert text == SECOND
    assert (result.added, result.updated, result.removed) == (("calibrate",), ("train",), ("retired",))


@pytest.mark.parametrize("list_indent", ["      ", "    "])
def test_the_users_stages_edits_and_comments_are_kept(list_indent):
    comments = ["# Line 1", "# our checks", "# beside a removed entry", "# Uploads the report."]
    edited = (
        f"{comments[0]}\n"
        + FIRST.replace("- data", f"- checks.py  {comments[1]}\n      - data")
        .replace("obsolete", f"obsolete  {comments[2]}")
        .replace("      - ", f"{list_indent}- ")
        + f"    frozen: true\n  {comments[3]}\n  upload:\n    cmd: './upload.sh'\nplots: [curve.csv]\n"
    )
    text, result = merge(edited)
    assert yaml.safe_load(text) == {
        "stages": {
            "train": {"cmd": "flawgate train --all", "deps": ["checks.py", "data", "split"]},
            "gate": {"cmd": "flawgate gate", "frozen": True},
            "upload": {"cmd": "./upload.sh"},
            "calibrate": {"cmd": "flawgate calibrate"},
        },
        "plots": ["curve.csv"],
    }
    assert [text.count(comment) for comment in comments] == [1] * 4
    assert f"\n{list_indent}- data\n" in text
    assert result.kept == ("train", "gate", "upload")
    second_text, second_result = merge(text)
    assert (second_text, second_result.changed) == (text, False)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (FIRST.replace("flawgate train", "nice flawgate train"), r"stages\.train\.cmd.*nice flawgate train"),
        (FIRST.replace("flawgate retired", "./mine.sh"), r"stages\.retired.*is absent"),
        (FIRST + "  calibrate:\n    cmd: ./mine.sh\n", r"stages\.calibrate\.cmd"),
        (FIRST.replace("deps:", "deps: &shared") + "  own: {cmd: ls, deps: *shared}\n", "anchor"),
        (SECOND.replace("revision 2", "revision 3"), "Upgrade flawgate"),
        ("stages: [", "not valid YAML"),
        ("", "must have a `stages` mapping"),
    ],
)
def test_a_file_that_cannot_be_merged_is_rejected(text, message):
    with pytest.raises(WorkspaceError, match=message):
        merge(text)


@pytest.mark.end_to_end
def test_the_command_adds_a_missing_stage_that_dvc_then_lists(tmp_path):
    root = init_workspace(tmp_path / "plant").root
    run("dvc", "stage", "add", "--name=upload", "--deps=build/gate", "./upload.sh", cwd=root)
    text = (root / "dvc.yaml").read_text()
    (root / "dvc.yaml").write_text(text[: text.index("  split:")] + text[text.index("  # From here") :])

    result = json.loads(run("flawgate", "upgrade", "--json", cwd=root).stdout)
    assert (result["changed"], result["added"], result["kept"]) == (True, ["split"], ["upload"])
    assert {"split", "upload"} <= set(run("dvc", "stage", "list", "--name-only", cwd=root).stdout.split())
    assert "up to date" in run("flawgate", "upgrade", cwd=root).stdout
