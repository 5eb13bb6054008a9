"""A workspace's registry, with the checks that prevent its loss from going unnoticed."""

import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

from flawgate.errors import FlawgateError, WorkspaceError
from flawgate.registry.pointer import Pointer
from flawgate.registry.registry import Registry
from flawgate.storage.store import open_store
from flawgate.workspace.git import protect_from_git_clean
from flawgate.workspace.known_registries import KnownModel, KnownRegistries
from flawgate.workspace.layout import WorkspaceLayout


class WorkspaceRegistry(Registry):
    def __init__(self, workspace: WorkspaceLayout) -> None:
        super().__init__(open_store(workspace.settings.store, workspace.home))
        self._workspace = workspace
        self.protect_directory()

    def protect_directory(self) -> None:
        protect_from_git_clean(self._workspace.home, Path(self.url))

    def promote_version(self, *arguments: Any, **options: Any) -> Pointer:
        pointer = super().promote_version(*arguments, **options)
        self.record_champion()
        return pointer

    def record_champion(self) -> None:
        """Update the record after an operation that has succeeded, and must not be reported as failed."""
        with suppress(FlawgateError, OSError):
            self.verify_identity()

    def verify_identity(self) -> None:
        """Check that this is the registry that the workspace last used at this `store.url`.

        Raises WorkspaceError if that one had a champion, and this one has none or lacks the recorded version.
        """
        known = KnownRegistries.load_or_create(self._workspace)
        expected, champion = known.get_model(self._workspace), self._get_champion_model()
        if champion == expected:
            return
        if expected and not (champion and self.find_version(expected.digest)):
            problem = f"does not contain version {expected.version} (digest {expected.digest[:12]})"
            raise WorkspaceError(
                f"This workspace had a champion, but the registry {self.url} "
                f"{problem if champion else 'has no champion'}. It has been moved, emptied or replaced.\n"
                "Restore it, or set store.url to its new location. "
                "To start over with the registry as it is now, run `flawgate accept-registry`."
            )
        known.save_model(self._workspace, champion)

    def accept_identity(self) -> str | None:
        """Record this registry in place of the previous one at this `store.url`, and return its champion."""
        workspace = self._workspace
        known, champion = KnownRegistries.load_or_create(workspace), self._get_champion_model()
        # Both outputs refer to versions of the previous registry.
        shutil.rmtree(workspace.build / "gate", ignore_errors=True)
        (workspace.build / "baseline.json").unlink(missing_ok=True)
        known.model_copy(update={"reset_count": known.reset_count + 1}).save_model(workspace, champion)
        return champion.version if champion else None

    def _get_champion_model(self) -> KnownModel | None:
        version = self.read_pointer().champion
        return KnownModel(version=version, digest=self.get_version(version).digest) if version else None
