"""Small models, and a publisher, for tests of the registry."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

from flawgate.artifacts.judgement import Judgement
from flawgate.boxes import Box
from flawgate.evaluation.comparison import Comparison
from flawgate.evaluation.scoring import score
from flawgate.evaluation.truth import Truth
from flawgate.registry.registry import ChampionChangedError, open_registry
from flawgate.registry.version import Lineage
from flawgate.settings.store import StoreSettings
from flawgate.storage.store import open_store


class StoreLocation(NamedTuple):
    """The location of a registry. Each `open_registry` returns an independent client."""

    settings: StoreSettings
    base_directory: Path

    def open_registry(self):
        return open_registry(self.settings, self.base_directory)

    def open_store(self):
        return open_store(self.settings, self.base_directory)

    def register_model(self, name, recipe=None):
        return self.open_registry().register_model(
            *write_dummy_model(self.base_directory, name), make_lineage(name, recipe), make_judgement(name)
        )

    def add_judgement(self, name, new_judgement):
        """Add a judgement to a registered model. Its directory is not rewritten, so callers can race."""
        return self.open_registry().register_model(
            self.base_directory / f"model-{name}", None, make_lineage(name), new_judgement
        )


def write_dummy_model(directory, name):
    """Return a model directory and its Bento builder. The registry parses neither."""
    model = directory / f"model-{name}"
    (model / "checks").mkdir(parents=True, exist_ok=True)
    (model / "model.json").write_text("{}")
    (model / "model.onnx").write_text(f"graph of {name}")
    (model / "weights.safetensors").write_text(f"weights of {name}")
    (model / "checks/Riß 1.png").write_text("image")
    return model, lambda _, version: f"bento of {name} as version {version}".encode()


def make_lineage(name, recipe=None):
    return Lineage(
        candidate=name,
        architecture="yolov8n",
        data_version=1,
        data_digest="data",
        recipe=recipe or f"recipe of {name}",
        settings={"epochs": 3, "learning_rate": 0.002},
        code_version="0.1.0",
    )


@cache
def make_half_recall_score():
    crack = Box("crack", 0, 0, 10, 10)
    truth = Truth(classes=("crack",), boxes={"a": [crack], "b": [crack]}, groups={"a": "a", "b": "b"})
    return score(truth, {"a": [crack], "b": []}, {"crack": 0.5})


def make_judgement(key, verdict="promote", scored=True):
    return Judgement(
        key=key,
        champion=None,
        comparison=Comparison(verdict=verdict, reasons=(f"Because of {key}.",)),
        test=make_half_recall_score() if scored else None,
        validation=make_half_recall_score(),
    )


def promote_version(registry, version, reason="better", by_gate=True, sets_new_best=True):
    return registry.promote_version(
        version,
        expected_generation=registry.read_pointer().generation,
        reason=reason,
        by_gate=by_gate,
        sets_new_best=sets_new_best,
    )


def publish_model(registry, directory, name):
    model = registry.register_model(
        *write_dummy_model(directory, name), make_lineage(name), make_judgement(name)
    )
    while True:
        try:
            return model, promote_version(registry, model.version, reason=name)
        except ChampionChangedError:
            continue
