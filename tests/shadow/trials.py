"""A registry with a held version that finds the faint defects which the champion misses."""

import io
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import numpy as np
import psutil
from PIL import Image

from flawgate.artifacts.digests import compute_checksum
from flawgate.artifacts.model_card import CARD_FILE, ModelCard
from flawgate.artifacts.provenance import PROVENANCE_FILE, Provenance
from flawgate.evaluation.checks import Check
from flawgate.evaluation.comparison import Comparison
from flawgate.monitoring.shadow.evidence import EvidenceStore, ShadowSample
from flawgate.settings.gate import GateSettings
from flawgate.settings.shadow import ShadowSettings
from flawgate.steps.shadow import start_trial
from tests.inference.stand_in import write_stand_in
from tests.registry.publishing import make_judgement, make_lineage, promote_version

OBVIOUS, FAINT, CLEAN = 25, 150, 225
"""Grey levels at which both models stop a part, only the challenger does, and neither does."""

GATE_SETTINGS = GateSettings(false_reject_margin=0.3)


def make_frame(grey_level, seed):
    pixels = np.random.default_rng(seed).integers(grey_level - 5, grey_level + 6, (64, 64), np.uint8)
    Image.fromarray(pixels).save(content := io.BytesIO(), "PNG")
    return content.getvalue()


def make_held_judgement(key, map50_difference=0.05):
    check = Check(
        metric="map50", against="champion", difference=map50_difference, margin=0.015, outcome="unsure"
    )
    comparison = Comparison(verdict="hold", reasons=("Too few parts.",), checks=(check,))
    return make_judgement(key).model_copy(update={"champion": "1", "comparison": comparison})


def register_stand_in(registry, directory, threshold, judgement, seen_images=()):
    write_stand_in(directory)
    card, provenance = ModelCard.load(directory / CARD_FILE), Provenance.load(directory / PROVENANCE_FILE)
    card.model_copy(update={"thresholds": {"pit": threshold}}).save(directory / CARD_FILE)
    provenance.model_copy(update={"seen_images": tuple(seen_images)}).save(directory / PROVENANCE_FILE)
    lineage = make_lineage(directory.name)
    return registry.register_model(directory, lambda *_: b"bento", lineage, judgement).version


def register_models(registry, directory, seen_images=(), map50_difference=0.05):
    """Register the champion as version 1, and the held candidate as version 2."""
    promote_version(registry, register_stand_in(registry, directory / "first", 0.5, make_judgement("first")))
    judgement = make_held_judgement("second", map50_difference)
    register_stand_in(registry, directory / "second", 0.3, judgement, seen_images)


def start_test_trial(registry, data, version="2", **settings):
    """Start an unthrottled trial at normal priority, because other tests keep every core busy."""
    settings = ShadowSettings(**{"cpu_share": 1.0, "idle_priority": False, "audit_share": 1.0, **settings})
    return start_trial(registry, version, data, settings, GATE_SETTINGS)


def write_samples(registry, count, champion_passes, challenger_passes, label, trial_number=1):
    """Store samples as the service and a labeller do, and return their image ids."""
    store, image_ids = EvidenceStore(registry.store, trial_number), []
    first_index = len(store.read_evidence().samples)
    for index in range(first_index, first_index + count):
        content = make_frame(FAINT, seed=index)
        image_ids.append(compute_checksum(content))
        sample = ShadowSample(
            sampled_at=datetime(2027, 1, 1, tzinfo=UTC) + timedelta(seconds=index),
            serial=f"SN{index}",
            champion_passes=champion_passes,
            challenger_passes=challenger_passes,
            probability=1.0,
            image_ids=(image_ids[-1],),
        )
        store.write_sample(sample, [content])
        if label:
            store.write_label(image_ids[-1], label)
    return image_ids


def write_winning_samples(registry):
    write_samples(registry, 12, champion_passes=True, challenger_passes=False, label="defective")
    write_samples(registry, 30, champion_passes=True, challenger_passes=True, label="good")


def find_challengers(ancestor_pid=None):
    challengers = []
    for child in psutil.Process(ancestor_pid).children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            if "serve_parent" in " ".join(child.cmdline()):
                challengers.append(child)
    return challengers
