"""Workspaces that are shared through a bare git repository and a bucket."""

import tempfile
from pathlib import Path

from flawgate.dataset.importing import import_source
from flawgate.demo.pipes import write_pipe_images
from flawgate.settings.data import DataSettings
from flawgate.sharing.connecting import connect_bucket
from flawgate.workspace.git import commit_paths, run_git
from flawgate.workspace.initialization import init_workspace
from flawgate.workspace.layout import WorkspaceLayout
from flawgate.workspace.tracking import track_data_change
from tests.support import run


def create_connected_workspace(directory, bucket, endpoint, params=None):
    """Create `directory`/local, whose origin is the empty `directory`/origin.git."""
    root = init_workspace(directory / "local").root
    if params:
        (root / "params.yaml").write_text(params)
    run_git(directory, "init", "--quiet", "--bare", "--initial-branch=main", "origin.git")
    run_git(root, "remote", "add", "origin", str(directory / "origin.git"))
    connect_bucket(WorkspaceLayout(root), f"s3://{bucket}/line-1", endpoint)
    commit_paths(root, "Use the bucket", "params.yaml", ".dvc/config")
    return WorkspaceLayout(root)


def clone_workspace(workspace, name):
    directory = workspace.root.parent
    run_git(directory, "clone", "--quiet", "origin.git", name)
    run("dvc", "pull", "data.dvc", cwd=directory / name)
    return WorkspaceLayout(directory / name)


def add_images(workspace, count, seed, labelled=True):
    with tempfile.TemporaryDirectory() as temporary_directory, track_data_change(workspace):
        source = Path(temporary_directory) / f"lot-{seed}"
        write_pipe_images(source, count, seed)
        for file in list(source.iterdir()):
            if labelled or file.suffix != ".xml":
                file.write_bytes(file.read_bytes().replace(b"generated_", f"lot{seed}_".encode()))
                file.rename(file.with_name(file.name.replace("generated_", f"lot{seed}_")))
            else:
                file.unlink()
        import_source(str(source), workspace.data, DataSettings())


def change_settings(workspace, old, new):
    """Edit params.yaml, and push the commit."""
    params = workspace.root / "params.yaml"
    assert old in params.read_text()
    params.write_text(params.read_text().replace(old, new))
    commit_paths(workspace.root, "Change a setting", "params.yaml")
    run_git(workspace.root, "push", "--quiet")


def get_remote_commit(workspace):
    return run_git(workspace.root.parent / "origin.git", "rev-parse", "main")
