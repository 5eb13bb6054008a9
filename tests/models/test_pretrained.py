import shutil

import pytest
import torch

from flawgate.artifacts.model_card import WEIGHTS_FILE
from flawgate.errors import FlawgateError
from flawgate.models.network import Network
from flawgate.models.pretrained import find_pretrained_weights
from flawgate.models.weights import load_weights, save_weights
from flawgate.settings.candidate import CandidateSettings
from flawgate.steps.train import train_candidate
from tests.support import free_port, run
from tests.training.data import import_small_dataset


@pytest.fixture(scope="module")
def downloaded():
    try:
        return find_pretrained_weights(CandidateSettings())
    except FlawgateError as error:
        pytest.skip(str(error))


@pytest.mark.end_to_end
def test_training_starts_from_a_local_directory_and_freezes_the_stem(downloaded, tmp_path):
    (tmp_path / "backbone").mkdir()
    file = shutil.copyfile(downloaded, tmp_path / "backbone/model.safetensors")
    data, splits, _ = import_small_dataset(tmp_path, seed=1)
    candidate = CandidateSettings(pretrained=str(tmp_path / "backbone"), epochs=2, image_size=64)
    train_candidate("a", candidate, data, splits, None, tmp_path / "out")
    published, trained = load_weights(file)[0], load_weights(tmp_path / "out" / WEIGHTS_FILE)[0]
    for name in ("conv_stem.weight", "bn1.running_mean", "blocks.0.1.conv.weight"):
        assert torch.equal(trained[f"model.0.body.{name}"], published[name])
    before, after = published["blocks.1.0.conv.weight"], trained["model.0.body.blocks.1.0.conv.weight"]
    assert 0 < (after - before).abs().max() < 0.01


def test_a_failed_download_names_both_alternatives(tmp_path):
    program = """
import time
time.sleep = lambda seconds: None  # the hub's client sleeps between retries
from flawgate.errors import FlawgateError
from flawgate.settings.candidate import CandidateSettings
from flawgate.models.pretrained import find_pretrained_weights
try:
    find_pretrained_weights(CandidateSettings())
except FlawgateError as error:
    print(error)
"""
    closed = f"http://127.0.0.1:{free_port()}"
    output = run(
        "python", "-c", program, HF_HOME=str(tmp_path), HF_ENDPOINT=closed, HF_HUB_ETAG_TIMEOUT="1500000000"
    ).stdout
    assert "Connection refused" in output
    assert "Cannot download the backbone timm/mobilenetv4" in output
    assert "set `pretrained` to that directory" in output
    assert "`pretrained: false`" in output


def test_a_missing_directory_or_another_networks_weights_are_rejected(tmp_path):
    candidate = CandidateSettings(pretrained=str(tmp_path))
    with pytest.raises(FlawgateError, match="must be a safetensors file or a directory"):
        find_pretrained_weights(candidate)
    save_weights({"other": torch.zeros(1)}, (), tmp_path / "model.safetensors")
    with pytest.raises(FlawgateError, match="does not hold the weights of mobilenetv4"):
        Network(candidate, 1).pretrained_backbone.load_pretrained(find_pretrained_weights(candidate))


@pytest.mark.parametrize(
    ("backbone", "expected_message"),
    [
        ("mobilenet9", "timm has no backbone called"),
        ("vit_tiny_patch16_224", "can't be a backbone"),
        ("resnet18.none", "can't make a backbone"),
    ],
)
def test_an_unsupported_backbone_is_rejected(backbone, expected_message):
    with pytest.raises(FlawgateError, match=expected_message):
        Network(CandidateSettings(backbone=backbone), 1)


@pytest.mark.parametrize("backbone", ["resnet18", "convnext_atto", "efficientnet_b0"])
def test_other_families_of_backbone_fit(backbone):
    network = Network(CandidateSettings(backbone=backbone), 3).eval()
    assert network(torch.rand(1, 3, 64, 96))[0].shape == (1, 4 + 3, 8 * 12 + 4 * 6 + 2 * 3)
    assert network.pretrained_backbone.frozen
