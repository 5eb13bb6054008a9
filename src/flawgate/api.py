"""The public Python API, which `flawgate/__init__.py` exports and the CLI calls.

Each function imports what it needs when it is called, so inspection loads neither DVC nor PyTorch.
"""

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

from flawgate.errors import FlawgateError, ModelError, SettingsError, StageFailedError, WorkspaceError
from flawgate.workspace.layout import WorkspaceLayout

if TYPE_CHECKING:
    from flawgate.artifacts.decision import Publication
    from flawgate.dataset.import_result import ImportResult
    from flawgate.inspection.inspector import Inspector
    from flawgate.monitoring.log.store import InspectionLog
    from flawgate.registry.pointer import Pointer
    from flawgate.steps.compare import VersionComparison
    from flawgate.steps.shadow import ShadowStatus

type PathLike = str | os.PathLike[str]
type Device = Literal["auto", "cpu", "cuda"]


def load_inspector(
    source: PathLike | None = None, *, version: int | str | None = None, device: Device | None = None
) -> "Inspector":
    """Load a model version, and verify it on its check images.

    The inspector keeps that version. Load another one to follow a new champion.

    Args:
        source: A workspace, a registry (a directory or `s3://bucket/prefix`), or a model directory from
            `flawgate models download`. The default is the workspace that contains the current directory.
        version: A registered version. The default is the champion.
        device: The default is the variable FLAWGATE_DEVICE, or else "auto": CUDA where there is a GPU.

    Raises:
        ModelError: There is no such model, or it does not reproduce its stored results on this machine.
        StorageError: The registry is unreachable, or a file in it is corrupt or from a newer release.
        SettingsError: `device` is invalid, or `version` was given with a model directory.
    """
    from flawgate.artifacts.model_card import CARD_FILE
    from flawgate.registry.registry import open_registry
    from flawgate.settings.store import StoreSettings

    if source is None or WorkspaceLayout(Path(source).expanduser()).exists():
        return Workspace(source).load_inspector(version=version, device=device)
    location, directory = os.fspath(source), Path(source).expanduser()
    if (directory / CARD_FILE).is_file():
        if version is not None:
            raise SettingsError(f"{directory} is a single model, so version={version!r} does not apply.")
        return _load_model(directory, directory.resolve().name, device)
    try:
        store_settings = StoreSettings(url=location)
    except ValueError:
        raise SettingsError(f"source must be a directory or s3://bucket/prefix, got {location!r}.") from None
    if not location.startswith("s3://") and not (directory / "versions").is_dir():
        raise ModelError(f"{directory} is not a workspace, a registry or a model directory.")
    registry = open_registry(store_settings, Path.cwd())
    name = registry.get_champion() if version is None else str(version)
    with tempfile.TemporaryDirectory() as cache_directory:
        return _load_model(registry.fetch_model(name, Path(cache_directory)), name, device)


def open_inspection_log(source: PathLike | None = None) -> "InspectionLog":
    """Open the log of what the service has inspected, to search, summarize and export it.

    Args:
        source: A workspace, a SQLite file or a PostgreSQL URL. The default is the variable FLAWGATE_LOG_URL,
            or else the workspace that contains the current directory.

    Raises:
        SettingsError: `source` is not one of these.
        WorkspaceError: There is no `source`, no variable and no workspace.
    """
    from flawgate.monitoring.log.store import InspectionLog

    location = os.environ.get("FLAWGATE_LOG_URL") if source is None else os.fspath(source)
    if not location or WorkspaceLayout(Path(location).expanduser()).exists():
        return Workspace(location or None).open_inspection_log()
    log = InspectionLog(location)
    if (path := log.database.sqlite_path) and not path.is_file():
        raise SettingsError(f"{path} is not a workspace or the SQLite file of an inspection log.")
    return log


class Workspace:
    """A directory with a dataset, settings (`params.yaml`) and a model registry.

    Each call reads the settings again, so `params.yaml` may be edited between calls.

    Args:
        directory: An existing workspace. The default is the one that contains the current directory.

    Attributes:
        root: The workspace's absolute path.

    Raises:
        WorkspaceError: `directory` is not a workspace.
    """

    def __init__(self, directory: PathLike | None = None) -> None:
        if directory is None:
            directory = WorkspaceLayout.find_required().root
        self.root = Path(directory).expanduser().resolve()
        if not self._layout.exists():
            raise WorkspaceError(f"{self.root} is not a workspace. Create one with `Workspace.create`.")

    @classmethod
    def create(cls, directory: PathLike) -> Self:
        """Create a workspace in `directory`, as `flawgate init` does. An existing one is only opened.

        Raises:
            WorkspaceError: git is missing, or `directory` has files where a workspace keeps its own.
        """
        from flawgate.workspace.initialization import init_workspace

        return cls(init_workspace(Path(directory).expanduser()).root)

    def import_dataset(
        self,
        source: PathLike,
        *,
        images: PathLike | None = None,
        exclude: Sequence[str] = (),
        unlabelled_is_good: bool = False,
        empty_is_unlabelled: bool = False,
        allow_defective_to_good: bool = False,
        group_by: str | None = None,
        group_table: PathLike | None = None,
    ) -> "ImportResult":
        """Add images and their labels as a new dataset version, as `flawgate import` does.

        Args:
            source: A directory, a zip, an export file or an `s3://` prefix.
            images: The directory of the images, where `source` has only labels.
            exclude: Glob patterns of files to skip.
            unlabelled_is_good: Treat images without a label file as good parts.
            empty_is_unlabelled: Treat a label with no boxes as no label, as for a half-reviewed export.
            allow_defective_to_good: Allow many stored defective images to become good parts.
            group_by: A regular expression that extracts the part or lot from an image's name.
            group_table: A CSV file of image names and their part or lot.

        Returns:
            The new version, with counts and the files that were repaired, set aside or not used.

        Raises:
            DatasetError: Nothing could be imported safely. The dataset is unchanged.
        """
        from flawgate.dataset.importing import import_source
        from flawgate.workspace.tracking import track_data_change

        layout = self._layout
        settings = layout.settings
        with track_data_change(layout):
            return import_source(
                os.path.expanduser(source),  # noqa: PTH111  (Path would collapse the slashes of s3://)
                layout.data,
                settings.data,
                images=None if images is None else Path(images).expanduser(),
                exclude=[exclude] if isinstance(exclude, str) else exclude,
                unlabelled_is_good=unlabelled_is_good,
                empty_is_unlabelled=empty_is_unlabelled,
                allow_defective_to_good=allow_defective_to_good,
                group_by=group_by,
                group_table=None if group_table is None else Path(group_table).expanduser(),
                endpoint=settings.store.endpoint,
            )

    def run_pipeline(self, *, stdout_to_stderr: bool = True) -> "Publication":
        """Validate, split, train, export, evaluate, gate and publish, as `flawgate run` does.

        Each stage is a child process, and those whose inputs are unchanged are skipped. A verdict of "hold"
        or "reject" is a result, not an error.

        Args:
            stdout_to_stderr: Send the stages' summaries to standard error, where their progress goes.

        Returns:
            The gate's `verdict` and `reasons`, the winner's `version`, and the `champion` after the run.

        Raises:
            StageFailedError: A stage failed, and has written the cause to standard error.
            WorkspaceError: There is no data, or another command is using the workspace.
            SettingsError: `params.yaml` is invalid.
        """
        from flawgate.workspace.tracking import reproduce_pipeline

        layout = self._layout
        try:
            reproduce_pipeline(layout, stdout_to_stderr=stdout_to_stderr)
        except StageFailedError:
            raise  # the stage has notified the webhook
        except (FlawgateError, OSError) as error:
            from flawgate.report.webhook import notify_failure

            notify_failure("run", error)
            raise
        from flawgate.artifacts.decision import Publication

        return Publication.load(layout.publication_path)

    def list_models(self) -> list[dict[str, Any]]:
        """Return a summary of each registered version, oldest first, as `flawgate models list` does."""
        from flawgate.report.registry_views import summarize_version

        registry = self._layout.registry
        pointer = registry.read_pointer()
        return [
            summarize_version(model, registry.list_judgements(model.version), pointer)
            for model in registry.list_versions()
        ]

    def compare_models(
        self, first: int | str, second: int | str, report_path: PathLike | None = None
    ) -> "VersionComparison":
        """Score two versions on the current test split, as `flawgate models compare` does.

        Args:
            report_path: Where the HTML page with charts goes. The default is under build/compare.

        Returns:
            Both `versions` with their `test` scores, the `differing_parts`, and the page's path as `report`.

        Raises:
            ModelError: There is no such version.
            SettingsError: Both are the same version.
            DatasetError: The test split has no image that neither version was trained on.
        """
        from flawgate.steps.compare import compare_workspace_versions

        path = None if report_path is None else Path(report_path).expanduser()
        return compare_workspace_versions(self._layout, str(first), str(second), path)

    def promote_model(self, version: int | str, reason: str) -> "Pointer":
        """Make `version` the champion, whatever the gate decided, and record `reason` in the history.

        Returns:
            The new `champion`, and the `history` of promotions and rollbacks.

        Raises:
            ModelError: There is no such version.
        """
        registry = self._layout.registry
        generation = registry.read_pointer().generation
        return registry.promote_version(
            str(version), expected_generation=generation, reason=reason, by_gate=False, sets_new_best=True
        )

    def roll_back_model(self, reason: str, *, to: int | str | None = None) -> "Pointer":
        """Restore the previous champion, or the earlier champion `to`. The gate will not undo this.

        Returns:
            The new `champion`, and the `history` of promotions and rollbacks.

        Raises:
            ModelError: There is no such earlier champion.
        """
        return self._layout.registry.roll_back_champion(reason, None if to is None else str(to))

    def start_shadow(self, version: int | str) -> "ShadowStatus":
        """Run `version` beside the champion on live frames, as `flawgate shadow start` does."""
        from flawgate.steps.shadow import start_trial

        layout = self._layout
        layout.registry.verify_identity()
        return start_trial(
            layout.registry, str(version), layout.data, layout.settings.shadow, layout.settings.gate
        )

    def get_shadow_status(self) -> "ShadowStatus":
        """Return the evidence of the running shadow trial, or the outcome of the last one."""
        from flawgate.steps.shadow import get_shadow_status

        return get_shadow_status(self._layout.registry)

    def stop_shadow(self) -> "ShadowStatus":
        """End the running shadow trial without a verdict."""
        from flawgate.steps.shadow import stop_trial

        return stop_trial(self._layout.registry)

    def load_inspector(
        self, *, version: int | str | None = None, device: Device | None = None
    ) -> "Inspector":
        """Load the champion, or `version`. See `flawgate.load_inspector`."""
        layout = self._layout
        name = layout.registry.get_champion() if version is None else str(version)
        return _load_model(layout.fetch_model(name), name, device)

    def open_inspection_log(self) -> "InspectionLog":
        """Open the log that `flawgate serve` writes here. FLAWGATE_LOG_URL overrides it for both."""
        from flawgate.monitoring.log.store import InspectionLog
        from flawgate.workspace.inspection_log import prepare_default_log

        return InspectionLog(os.environ.get("FLAWGATE_LOG_URL") or str(prepare_default_log(self._layout)))

    def __repr__(self) -> str:
        return f"Workspace({str(self.root)!r})"

    @property
    def _layout(self) -> WorkspaceLayout:
        return WorkspaceLayout(self.root)


def _load_model(model_directory: Path, version: str, device: Device | None) -> "Inspector":
    from flawgate.inspection.inspector import Inspector

    return Inspector.load(model_directory, version, device)
