import json

import numpy as np
import pytest
import torch
from PIL import Image

from flawgate.artifacts.model_card import WEIGHTS_FILE
from flawgate.dataset.importing import import_source
from flawgate.models.network import Network
from flawgate.models.weights import load_weights
from flawgate.settings.candidate import CandidateSettings
from flawgate.settings.data import DataSettings
from flawgate.steps.split import split_dataset
from flawgate.steps.train import train_candidate
from flawgate.training.assignment import DynamicAtssAssigner


@pytest.fixture(scope="module")
def work_directory(tmp_path_factory):
    source, work = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("work")
    rng, numbers = np.random.default_rng(0), range(30)
    for n in numbers:
        Image.fromarray(rng.integers(0, 256, (8, 8), np.uint8)).resize((64, 64)).save(source / f"{n}.png")
    labels = {
        "images": [{"id": n, "file_name": f"{n}.png", "width": 64, "height": 64} for n in numbers],
        "categories": [{"id": 1, "name": "dent"}],
        "annotations": [{"id": n, "image_id": n, "category_id": 1, "bbox": [n, 9, 30, 30]} for n in numbers],
    }
    (source / "annotations.json").write_text(json.dumps(labels))
    import_source(str(source), work / "data", DataSettings())
    split_dataset(work / "data", work / "split.json")
    return work


@pytest.mark.end_to_end
@pytest.mark.parametrize(
    ("architecture", "own_tensors", "assigns_by_atss"),
    [
        ("fp-yolov8", ["2.m.0.gate.1.conv.weight", "22.cv3.0.0.1.conv.weight"], True),
        (
            "mrp-yolo",
            [
                "0.experts",
                "9.attention.1.offsets.bias",
                "12.m.0.cv2.scales",
                "22.stems.0.0.conv2.conv.weight",
            ],
            False,
        ),
    ],
)
def test_the_train_step_trains_the_papers_parts_and_not_plain_yolov8n(
    work_directory, monkeypatch, architecture, own_tensors, assigns_by_atss
):
    calls, assign = [], DynamicAtssAssigner.assign
    monkeypatch.setattr(
        DynamicAtssAssigner, "assign", lambda *arguments: calls.append(1) or assign(*arguments)
    )
    candidate = CandidateSettings(architecture=architecture, epochs=1, batch_size=8, weight_decay=0.0)
    outcome = train_candidate(
        "tried",
        candidate,
        work_directory / "data",
        work_directory / "split.json",
        None,
        work_directory / architecture,
    )
    assert outcome.failure is None
    assert bool(calls) == assigns_by_atss

    trained, _ = load_weights(work_directory / architecture / WEIGHTS_FILE)
    torch.manual_seed(candidate.seed)
    untrained = Network(candidate, 1).state_dict()
    assert trained.keys() == untrained.keys()
    for name in own_tensors:
        assert not torch.equal(trained[f"model.{name}"], untrained[f"model.{name}"]), name
