"""The gate gives a champion no credit for an image that its service refuses."""

import numpy as np
import pytest

from flawgate.errors import ImageError
from flawgate.gating.evidence import GatedModel
from flawgate.inspection.inspector import Inspector
from tests.dataset.exports import PIT, Importer, encode, noise, voc
from tests.gating.harness import GateHarness
from tests.inference.stand_in import write_stand_in


@pytest.fixture
def dataset(tmp_path):
    """Six 8-bit and four 16-bit images, each dark enough for the stand-in model to fail it."""
    images = {f"{seed}.png": encode(noise(seed) // 4) for seed in range(6)}
    images |= {f"{seed}.png": encode(noise(seed)[..., 0].astype(np.uint16) * 64) for seed in range(6, 10)}
    importer = Importer(tmp_path)
    importer(images | voc({name: [PIT] for name in images}), {"window": (0, 65535)})
    return importer.dataset


def test_the_gate_inspects_exactly_the_images_that_the_service_accepts(dataset, tmp_path):
    model = GatedModel(write_stand_in(tmp_path / "model"), "1")
    inspector = Inspector.load(model.directory, "1", "cpu")
    predictions = model.predict_samples(dataset, dataset.labelled, tmp_path / "cache").predictions
    assert sum(map(model.can_inspect, dataset.labelled)) == 6
    for sample in dataset.labelled:
        if model.can_inspect(sample):
            assert predictions[sample.id] == inspector.inspect_image(dataset.image_bytes(sample)).detections
        else:
            assert predictions[sample.id] == []
            with pytest.raises(ImageError):
                inspector.inspect_image(dataset.image_bytes(sample))


def test_the_decision_counts_the_images_that_the_champion_refuses(dataset, tmp_path):
    gate = GateHarness(tmp_path)
    gate.promote_model(write_stand_in(tmp_path / "champion"), dataset)
    candidate = gate.write_model("windowed", dataset, lambda sample: sample.boxes)
    assert all(map(GatedModel(candidate, "windowed").can_inspect, dataset.labelled))
    decision = gate.judge_model(candidate, dataset)
    assert (decision.champion_refused, decision.champion_test.refusal_rate) == (4, pytest.approx(0.4))
    assert decision.judgement.comparison.verdict == "promote"
    assert "Version 1 refuses 4 test images" in decision.champion_remark
