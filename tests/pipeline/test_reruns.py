"""Runs the pipeline a second time, through DVC's command line."""

import json
import shlex

import numpy as np
from ruamel.yaml import YAML
from safetensors.numpy import save_file

from flawgate.artifacts.decision import Decision
from flawgate.demo.pipes import write_pipe_images
from tests.support import run


def read_files(directory):
    paths = (path for path in directory.rglob("*") if path.is_file() and path.parent.name != ".git")
    return {path: path.read_bytes() for path in paths}


def run_and_list_steps(workspace, status=0):
    """Return the result of `flawgate run` and the steps that it executed. DVC starts each through $SHELL."""
    shell_path, log_path = workspace.root.parent / "logging-shell", workspace.root.parent / "commands.log"
    shell_path.write_text(f'#!/bin/sh\necho "$2" >> {shlex.quote(str(log_path))}\nexec /bin/sh "$@"\n')
    shell_path.chmod(0o755)
    log_path.write_text("")
    result = run("flawgate", "run", cwd=workspace.root, status=status, SHELL=str(shell_path))
    return result, [command.split()[1] for command in log_path.read_text().splitlines()]


def list_executed_stages(result):
    return [line.split("'")[1] for line in result.stdout.splitlines() if line.startswith("Running stage")]


def edit_settings(workspace, **sections):
    path, yaml = workspace.root / "params.yaml", YAML(typ="safe")
    yaml.dump(yaml.load(path) | sections, path)


def keep_only_the_champions_candidate(workspace):
    """Halve the number of candidates that an experiment evaluates."""
    name = workspace.registry.get_version("1").lineage.candidate
    candidates = YAML(typ="safe").load(workspace.root / "params.yaml")["candidates"]
    edit_settings(workspace, candidates={name: candidates[name]})


def commit_all(workspace):
    for key, value in (("user.name", "tests"), ("user.email", "tests@localhost")):
        run("git", "config", key, value, cwd=workspace.root)
    run("git", "commit", "--all", "--message=Run", cwd=workspace.root)


def test_an_unchanged_run_trains_nothing_and_registers_nothing(workspace):
    registry = read_files(workspace.root / "registry")
    result = run("dvc", "repro", cwd=workspace.root)
    assert list_executed_stages(result) == ["settings", "gate", "publish"]
    assert "Nothing new to publish" in result.stdout
    assert read_files(workspace.root / "registry") == registry


def test_unlabelled_images_retrain_nothing_and_the_source_is_only_read(workspace, tmp_path):
    write_pipe_images(tmp_path / "frames", count=3, seed=9)
    for label in (tmp_path / "frames").glob("*.xml"):
        label.unlink()
    source = read_files(tmp_path / "frames")
    run("flawgate", "import", tmp_path / "frames", cwd=workspace.root)
    stages = list_executed_stages(run("dvc", "repro", cwd=workspace.root))
    assert stages == ["settings", "baseline", "validate", "split", "gate", "publish"]
    assert read_files(tmp_path / "frames") == source


def test_dvc_shows_metrics_and_plots(workspace):
    metrics = json.loads(run("dvc", "metrics", "show", "--json", cwd=workspace.root).stdout)[""]["data"]
    assert metrics["build/metrics/test.json"]["data"]["map50"] >= 0.8
    run("dvc", "plots", "show", "--out", "build/shown", cwd=workspace.root)
    assert "val_map50" in (workspace.build / "shown/index.html").read_text()


def test_an_undertrained_candidate_is_rejected_and_a_reverted_setting_keeps_the_champion(workspace):
    root, original = workspace.root, (workspace.root / "params.yaml").read_text()
    commit_all(workspace)
    edit_settings(
        workspace, candidates={"undertrained": {"pretrained": False, "epochs": 1, "image_size": 64}}
    )
    summary = json.loads(run("flawgate", "run", "--json", cwd=root).stdout)
    assert (summary["verdict"], summary["version"], summary["champion"]) == ("reject", "2", "1")
    assert (
        json.loads(run("flawgate", "predict", "build/samples", "--json", cwd=root).stdout)[0]["model"] == "1"
    )
    difference = json.loads(run("dvc", "metrics", "diff", "--json", cwd=root).stdout)
    assert difference["build/metrics/test.json"]["map50"]["diff"] < -0.5

    # A model that was replaced manually is not promoted again, even if it scores higher.
    run("flawgate", "models", "promote", "2", "--reason", "a trial", cwd=root)
    (root / "params.yaml").write_text(original)
    result = run("dvc", "repro", cwd=root)
    assert list_executed_stages(result) == ["settings", "gate", "publish"]
    assert "Version 2 stays the champion" in result.stdout
    assert [model.version for model in workspace.registry.list_versions()] == ["1", "2"]


def test_an_experiment_retrains_one_candidate_and_survives_its_failure(workspace):
    commit_all(workspace)
    name = list(workspace.settings.candidates)[1]
    save_file({"model.0.bn.weight": np.full(16, np.nan, np.float32)}, workspace.root / "nan.safetensors")
    result = run(
        "dvc", "exp", "run", "-S", f"+candidates.{name}.start_from=nan.safetensors", cwd=workspace.root
    )
    assert [stage for stage in list_executed_stages(result) if "@" in stage] == [
        f"{step}@{name}" for step in ("train", "export", "evaluate", "illustrate")
    ]
    assert f"Skipping {name}: training diverged" in result.stdout


def test_an_experiment_never_publishes_even_a_winner(workspace):
    commit_all(workspace)
    for options in ([], ["--temp"]):
        result = run(
            "dvc", "exp", "run", *options, "-S", f"store.url=empty{len(options)}", cwd=workspace.root
        )
        assert "Verdict: promote" in result.stdout
        assert "nothing was published" in result.stdout
        assert not (workspace.root / f"empty{len(options)}").exists()


def test_an_experiment_in_a_temporary_directory_is_compared_with_the_champion(workspace):
    keep_only_the_champions_candidate(workspace)
    commit_all(workspace)
    # Other weights, since a model that is identical to the champion is not compared with it.
    name = workspace.registry.get_version("1").lineage.candidate
    options = ["--temp", "--name=trial", "-S", f"candidates.{name}.epochs=1"]
    assert "nothing was published" in run("dvc", "exp", "run", *options, cwd=workspace.root).stdout
    run("dvc", "exp", "apply", "trial", cwd=workspace.root)
    decision = Decision.load(workspace.build / "gate/decision.json")
    assert decision.winner.settings.epochs == 1
    assert (decision.generation, decision.judgement.champion) == (1, "1")


def test_invalid_data_stops_the_run_before_training(workspace, tmp_path):
    write_pipe_images(tmp_path / "more", count=4, seed=9)
    run("flawgate", "import", tmp_path / "more", cwd=workspace.root)
    edit_settings(workspace, validation={"stop": {"min_train_boxes_per_class": 1000}})
    result, steps = run_and_list_steps(workspace, status=1)
    assert result.stderr.count("Error") == 1
    assert "The data failed validation" in result.stderr
    assert steps == ["settings", "baseline", "validate"]
