"""Builds a run's arguments: the repository and the revision that it reads."""

from pathlib import Path

from flawgate.errors import SettingsError
from flawgate.workspace.git import get_upstream, query_git, redact_credentials, run_git
from flawgate.workspace.layout import WorkspaceLayout

_RUN_INPUT_FILES = ("params.yaml", "data.dvc", ".dvc/config")


def build_cluster_arguments(workspace: WorkspaceLayout, revision: str | None) -> dict[str, object]:
    settings = workspace.settings
    if not settings.store.url.startswith("s3://"):
        raise SettingsError(
            f"store.url is the local directory {settings.store.url}, which a pod cannot access. "
            "Run `flawgate connect s3://BUCKET/PREFIX`."
        )
    # Everyone who can see a run can read its parameters.
    git_url = redact_credentials(settings.cluster.git_url or _get_remote_url(workspace.root))
    if not git_url.startswith(("https://", "http://")):
        raise SettingsError(
            f"A pod cannot fetch {git_url}. Set cluster.git_url to the repository's HTTPS URL."
        )
    return {
        "git_url": git_url,
        "revision": revision or get_upstream(workspace.root)[1],
        "store_endpoint": settings.cluster.store_endpoint or "",
    }


def build_local_arguments(workspace: WorkspaceLayout, revision: str | None) -> dict[str, object]:
    url = redact_credentials(_get_remote_url(workspace.root))
    directory = workspace.root / url  # git resolves a relative path from the repository's root
    return {
        "git_url": str(directory.resolve()) if directory.exists() else url,
        "revision": revision or get_upstream(workspace.root)[1],
    }


def find_unpushed_files(workspace: WorkspaceLayout) -> list[str]:
    """Return the files that a run reads and that differ from the remote-tracking branch."""
    remote, branch = get_upstream(workspace.root)
    changed = query_git(
        workspace.root, "diff", "--name-only", f"refs/remotes/{remote}/{branch}", "--", *_RUN_INPUT_FILES
    )
    return list(_RUN_INPUT_FILES) if changed is None else changed.splitlines()


def _get_remote_url(root: Path) -> str:
    return run_git(root, "remote", "get-url", "--", get_upstream(root)[0])
