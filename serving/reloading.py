"""Loads the model to serve: the registry's champion, or else a cached copy or the Bento's own model."""

import logging
import os
import shutil
import time
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from flawgate.artifacts.digests import compute_model_digest
from flawgate.errors import FlawgateError, ModelError
from flawgate.inspection.inspector import Inspector
from flawgate.monitoring.drift import DriftReference
from flawgate.records import compute_digest, write_atomically
from flawgate.registry.pointer import Move
from flawgate.registry.registry import open_registry
from flawgate.settings.store import StoreSettings

logger = logging.getLogger(__name__)

BUNDLED_DIRECTORY = Path(__file__).parents[2] / "bundled"
"""Where a Bento holds its own model. It does not exist outside a Bento."""

_RETRY_INTERVAL_SECONDS = 30.0
_DIGEST_TTL_SECONDS = 5.0
_LAST_SERVED_FILE = "last-served"
_MAX_CACHED_MODELS = 3


class ModelId(NamedTuple):
    """A version number alone is ambiguous: a registry that is recreated starts again at 1."""

    version: str
    digest: str | None
    """None for a Bento's own model, which omits the training weights and so has another digest."""


class LoadedModel(NamedTuple):
    inspector: Inspector
    id: ModelId
    drift_reference: DriftReference


class _LoadFailure(NamedTuple):
    model_id: ModelId
    message: str
    retry_at: float


class ModelReloader:
    """`model` is replaced atomically. `problem` is the reason why it may not be the champion, or None."""

    model: LoadedModel

    def __init__(self, registry_url: str | None, device: str, core_count: int) -> None:
        self.problem: str | None = None
        self._device, self._core_count = device, core_count
        self.registry = open_registry(StoreSettings(url=registry_url), Path.cwd()) if registry_url else None
        self._failure: _LoadFailure | None = None
        self._cached_champion: tuple[Move, float, ModelId] | None = None
        bentoml_home = Path(os.environ.get("BENTOML_HOME") or Path.home() / "bentoml")
        self._cache_directory = bentoml_home / "champions" / compute_digest(registry_url)[:16]
        try:
            self.model = self._fetch_model(self._find_champion().version)
        except (FlawgateError, OSError) as error:
            if not (fallback := self._find_fallback()):
                raise
            self.model = self._load_model(*fallback)
            if self.registry:
                self._report_problem(str(error))

    def reload_if_changed(self) -> bool:
        """Load the champion if it differs from `model`, and return whether it did. Never raises."""
        previous_model = self.model
        try:
            if self.registry and (champion := self._find_champion()) != self.model.id:
                self._switch_model(champion)
            self.problem = self._failure = None
        except Exception as error:
            self._report_problem(str(error))
        return self.model is not previous_model

    def _switch_model(self, champion: ModelId) -> None:
        failure = self._failure if self._failure and self._failure.model_id == champion else None
        if failure and time.monotonic() < failure.retry_at:
            raise ModelError(failure.message)
        try:
            self.model = self._fetch_model(champion.version)
        except Exception as error:
            # The first retry is immediate, for transient errors. Later ones back off, as loading costs CPU.
            delay_seconds = _RETRY_INTERVAL_SECONDS if failure else 0
            self._failure = _LoadFailure(champion, str(error), time.monotonic() + delay_seconds)
            raise
        logger.info(
            "Now serving version %s on the %s.", champion.version, self.model.inspector.detector.backend
        )

    def _find_champion(self) -> ModelId:
        if not self.registry:
            raise ModelError("There is no model to serve. Set FLAWGATE_REGISTRY, or use `flawgate serve`.")
        if not (history := self.registry.read_pointer().history):
            raise ModelError(
                f"There is no champion yet in {self.registry.url}. "
                "Train one with `flawgate run`, or restore the registry if it was moved or deleted."
            )
        # A move's timestamp distinguishes registries, so most polls need not read the version record.
        # The TTL covers a registry that is overwritten file by file.
        move, cached = history[-1], self._cached_champion
        if not cached or cached[0] != move or time.monotonic() >= cached[1]:
            champion = ModelId(move.champion, self.registry.get_version(move.champion).digest)
            cached = self._cached_champion = move, time.monotonic() + _DIGEST_TTL_SECONDS, champion
        return cached[2]

    def _fetch_model(self, version: str) -> LoadedModel:
        assert self.registry is not None
        directory = self.registry.fetch_model(version, self._cache_directory)
        directory.touch()
        model = self._load_model(ModelId(version, digest=directory.name), directory)
        with FileLock(self._cache_directory / ".lock"):
            write_atomically(
                self._cache_directory / _LAST_SERVED_FILE, f"{version} {directory.name}".encode()
            )
            oldest_first = sorted(filter(Path.is_dir, self._cache_directory.iterdir()), key=os.path.getmtime)
            for stale_directory in set(oldest_first[:-_MAX_CACHED_MODELS]) - {directory}:
                shutil.rmtree(stale_directory, ignore_errors=True)
        return model

    def _find_fallback(self) -> tuple[ModelId, Path] | None:
        """Return the cached copy of the last model served if it is intact, or else the Bento's own model."""
        if (last_served := self._cache_directory / _LAST_SERVED_FILE).exists():
            version, digest = last_served.read_text().split()
            directory = self._cache_directory / digest
            if directory.is_dir() and compute_model_digest(directory) == digest:
                return ModelId(version, digest), directory
        bundled = next(BUNDLED_DIRECTORY.glob("*"), None)
        return (ModelId(bundled.name, None), bundled) if bundled else None

    def _load_model(self, model_id: ModelId, directory: Path) -> LoadedModel:
        inspector = Inspector.load(directory, model_id.version, self._device, self._core_count)
        inspector.detector.runtime.optimize_for_latency()
        return LoadedModel(inspector, model_id, DriftReference.from_model_directory(directory))

    def _report_problem(self, problem: str) -> None:
        if problem != self.problem:
            logger.warning("Still serving version %s. %s", self.model.id.version, problem)
        self.problem = problem
