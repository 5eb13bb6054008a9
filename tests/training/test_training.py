"""The `train` step."""

import math

import pytest
import torch

from flawgate.artifacts.model_card import WEIGHTS_FILE
from flawgate.artifacts.provenance import PROVENANCE_FILE, Provenance
from flawgate.errors import FlawgateError
from flawgate.models.weights import save_weights
from flawgate.steps.train import train_candidate
from flawgate.training.loss import DetectionLoss
from flawgate.training.trainer import Trainer
from tests.training.data import MINIMAL_CANDIDATE, import_small_dataset

pytestmark = pytest.mark.end_to_end


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return import_small_dataset(tmp_path_factory.mktemp("data"), seed=1)


@pytest.fixture
def train(dataset, tmp_path):
    def train_into(directory_name, start=None, **settings):
        candidate = MINIMAL_CANDIDATE.model_copy(update=settings)
        output_directory, checkpoints = tmp_path / directory_name, tmp_path / "checkpoints"
        return train_candidate("a", candidate, *dataset[:2], start, output_directory, checkpoints)

    return train_into


@pytest.fixture
def cpu_only(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)


def test_a_time_budget_shortens_the_schedule_and_still_produces_a_model(train, tmp_path):
    trained = train("out", epochs=100_000, max_minutes=0.02)
    assert trained.failure is None
    assert trained.curve[-1].epoch < 1000
    assert {path.name for path in (tmp_path / "out").iterdir()} == {
        WEIGHTS_FILE,
        PROVENANCE_FILE,
        "outcome.json",
    }


def test_lack_of_memory_fails_the_candidate(train, monkeypatch):
    monkeypatch.setattr(DetectionLoss, "__call__", lambda *_: torch.empty(2**60, dtype=torch.uint8))
    assert "out of memory. Lower its batch_size" in train("out").failure


@pytest.mark.parametrize("tensor_name", ["weight", "running_var"], ids=["in the loss", "only in inference"])
def test_nan_fails_the_candidate(train, tmp_path, tensor_name):
    start = tmp_path / "nan.safetensors"
    save_weights({f"model.1.lateral.0.bn.{tensor_name}": torch.full((64,), math.nan)}, (), start)
    assert train("out", start).failure.startswith("training diverged")
    assert not (tmp_path / "out" / WEIGHTS_FILE).exists()


def test_a_warm_start_records_the_images_of_both_trainings(train, dataset, tmp_path):
    train("parent")
    data, splits, lists = import_small_dataset(tmp_path / "second", seed=2)
    train_candidate(
        "child", MINIMAL_CANDIDATE, data, splits, tmp_path / "parent" / WEIGHTS_FILE, tmp_path / "child"
    )
    seen_images = Provenance.load(tmp_path / "child" / PROVENANCE_FILE).seen_images
    assert set(seen_images) == {*dataset[2].train, *dataset[2].val, *lists.train, *lists.val}


@pytest.mark.usefixtures("cpu_only")
@pytest.mark.parametrize(
    ("seed", "expected_epochs"), [(0, [2]), (1, [0, 1, 2])], ids=["same inputs", "other seed"]
)
def test_only_the_same_inputs_resume_and_give_the_uninterrupted_weights(
    train, tmp_path, monkeypatch, seed, expected_epochs
):
    train("uninterrupted", epochs=3)
    monkeypatch.setattr("flawgate.training.trainer.CHECKPOINT_INTERVAL_SECONDS", 0)
    generate_batches, epochs = Trainer.generate_batches, []

    def interrupt_once(trainer):
        epochs.append(trainer._epoch)
        if epochs == [0, 1, 2]:
            raise KeyboardInterrupt
        return generate_batches(trainer)

    monkeypatch.setattr(Trainer, "generate_batches", interrupt_once)
    with pytest.raises(KeyboardInterrupt):
        train("interrupted", epochs=3)
    trained = train("resumed", epochs=3, seed=seed)
    assert epochs[3:] == expected_epochs
    assert [point.epoch for point in trained.curve] == [1, 2, 3]
    resumed, expected = (
        (tmp_path / name / WEIGHTS_FILE).read_bytes() for name in ("resumed", "uninterrupted")
    )
    assert (resumed == expected) == (seed == 0)
    assert not any((tmp_path / "checkpoints").iterdir())


def test_initial_weights_that_match_no_layer_are_rejected(train, tmp_path):
    save_weights({}, (), tmp_path / "other.safetensors")
    with pytest.raises(FlawgateError, match=r"No layer of .* matches flawnet"):
        train("out", tmp_path / "other.safetensors")
