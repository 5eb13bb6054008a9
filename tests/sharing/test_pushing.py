import json
from contextlib import chdir

import pytest
from dvc.repo import Repo
from dvc_data.index import DataIndex

from flawgate.dataset.versions import open_dataset
from flawgate.errors import FlawgateError
from flawgate.sharing.pushing import BranchMovedError, push_data
from flawgate.workspace.git import query_git, run_git
from flawgate.workspace.initialization import init_workspace
from flawgate.workspace.remote import Remote
from tests.sharing.shared import add_images, change_settings, clone_workspace, get_remote_commit
from tests.support import free_port, run

pytestmark = pytest.mark.end_to_end


def test_a_push_shares_the_dataset_and_commits_nothing_else(unpushed):
    (unpushed.root / "notes.txt").write_text("unfinished")
    run_git(unpushed.root, "add", "notes.txt")
    shared = json.loads(run("flawgate", "data", "push", "--json", cwd=unpushed.root).stdout)
    assert (shared["version"], shared["is_new"], shared["commit"]) == (1, True, get_remote_commit(unpushed))
    assert run_git(unpushed.root, "show", "--name-only", "--format=") == "data.dvc"
    assert open_dataset(clone_workspace(unpushed, "other").data).digest == open_dataset(unpushed.data).digest
    second = push_data(unpushed)
    assert (second.is_new, second.files_sent, second.commit) == (False, 0, shared["commit"])


def test_a_push_uploads_every_file_despite_an_incomplete_dvc_index(unpushed, monkeypatch):
    indexed_keys, set_item = [], DataIndex.__setitem__

    def set_item_then_interrupt(index, key, entry):
        indexed_keys.extend([key] if key[0] == "push" else [])
        if len(indexed_keys) > 3:
            raise KeyboardInterrupt
        set_item(index, key, entry)

    with monkeypatch.context() as patch, chdir(unpushed.root), Repo() as repo:
        patch.setattr(DataIndex, "__setitem__", set_item_then_interrupt)
        with pytest.raises(KeyboardInterrupt):
            repo.push(["data.dvc"])
    push_data(unpushed)
    assert len(list(clone_workspace(unpushed, "other").data.glob("images/*/*"))) == 3


def test_a_newer_shared_dataset_is_never_overwritten_and_the_advice_works(unpushed):
    push_data(unpushed)
    other = clone_workspace(unpushed, "other")
    add_images(other, count=2, seed=2)
    remote_commit = push_data(other).commit
    add_images(unpushed, count=1, seed=3)
    with pytest.raises(BranchMovedError, match="has a newer dataset") as error:
        push_data(unpushed)
    assert get_remote_commit(unpushed) == remote_commit

    run_git(unpushed.root, "config", "user.name", "tests")
    run_git(unpushed.root, "config", "user.email", "tests@localhost")
    for line in str(error.value).splitlines()[1:3]:
        run("sh", "-c", line, cwd=unpushed.root)
    add_images(unpushed, count=1, seed=3)
    assert (push_data(unpushed).version, len(open_dataset(unpushed.data).samples)) == (3, 6)


def test_newer_settings_on_the_branch_only_need_a_pull(unpushed):
    push_data(unpushed)
    change_settings(clone_workspace(unpushed, "other"), "seed: 0", "seed: 1")
    add_images(unpushed, count=1, seed=3)
    with pytest.raises(BranchMovedError, match="git pull --rebase --autostash origin main"):
        push_data(unpushed)
    run_git(unpushed.root, "pull", "--rebase", "--autostash", "origin", "main")
    assert push_data(unpushed).version == 2


def test_no_commit_names_data_that_did_not_reach_the_bucket(unpushed, bucket):
    before = run_git(unpushed.root, "rev-parse", "HEAD")
    for url, endpoint, message in [
        ("s3://no-such-bucket/dvc", bucket.endpoint, "the bucket no-such-bucket does not exist"),
        (f"s3://{bucket.name}/dvc", f"http://127.0.0.1:{free_port()}", "is unreachable"),
    ]:
        Remote(url=url, endpoint=endpoint).save_as_default(unpushed.root)
        with pytest.raises(FlawgateError, match=message):
            push_data(unpushed)
    assert run_git(unpushed.root, "rev-parse", "HEAD") == before
    assert query_git(unpushed.root.parent / "origin.git", "rev-parse", "--verify", "main") is None


def test_a_file_that_the_server_rejects_fails_the_push(unpushed, bucket):
    def allow_actions(*object_actions):
        def build_statement(actions, resources):
            return {"Effect": "Allow", "Principal": {"AWS": ["*"]}, "Action": actions, "Resource": resources}

        name = f"arn:aws:s3:::{bucket.name}"
        statements = [
            build_statement(["s3:ListBucket", "s3:GetBucketLocation"], [name]),
            build_statement(list(object_actions), [f"{name}/*"]),
        ]
        policy = json.dumps({"Version": "2012-10-17", "Statement": statements})
        bucket.client.set_bucket_policy(bucket_name=bucket.name, policy=policy)

    run("dvc", "remote", "modify", "--local", "store", "allow_anonymous_login", "true", cwd=unpushed.root)
    allow_actions("s3:GetObject")
    stderr = run("flawgate", "data", "push", cwd=unpushed.root, status=1).stderr
    assert "Nothing was committed" in stderr
    assert "Access Denied" in stderr
    assert query_git(unpushed.root.parent / "origin.git", "rev-parse", "--verify", "main") is None
    allow_actions("s3:GetObject", "s3:PutObject")
    assert "is now shared" in run("flawgate", "data", "push", cwd=unpushed.root).stdout


def test_a_modified_image_is_not_pushed(unpushed):
    min(unpushed.data.glob("images/*/*")).write_bytes(b"modified")
    with pytest.raises(FlawgateError, match=r"is not the dataset that data\.dvc names"):
        push_data(unpushed)


def test_a_push_names_the_missing_prerequisite(tmp_path):
    workspace = init_workspace(tmp_path / "local")
    with pytest.raises(FlawgateError, match="no data to share"):
        push_data(workspace)
    add_images(workspace, count=1, seed=1)
    with pytest.raises(FlawgateError, match="git remote add origin"):
        push_data(workspace)
    run_git(tmp_path, "init", "--bare", "origin.git")
    run_git(workspace.root, "remote", "add", "origin", "../origin.git")
    with pytest.raises(FlawgateError, match="flawgate connect"):
        push_data(workspace)
