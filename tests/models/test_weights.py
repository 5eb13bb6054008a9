import pickle
import shutil

import pytest
import torch
from ultralytics.cfg import get_cfg
from ultralytics.nn.tasks import DetectionModel

from flawgate.errors import ModelError
from flawgate.models.network import Network
from flawgate.models.weights import copy_matching_weights, load_weights, save_weights
from flawgate.settings.candidate import CandidateSettings


@pytest.fixture(scope="module")
def stock():
    model = DetectionModel("yolov8n.yaml", verbose=False)
    model.args = get_cfg()
    return model.half().eval()


@pytest.mark.parametrize("key", ["model", "ema"])
def test_an_ultralytics_checkpoint_gives_its_state_dict(stock, tmp_path, key):
    checkpoint = {"model": None, "ema": None, "train_args": {"save_dir": tmp_path}, key: stock}
    torch.save(checkpoint, tmp_path / "coco.pt")
    weights, seen_images = load_weights(tmp_path / "coco.pt")
    torch.testing.assert_close(weights, dict(stock.state_dict()), rtol=0, atol=0)
    assert seen_images == ()


def test_a_checkpoint_that_would_run_code_is_rejected_without_running_it(tmp_path):
    class Copier:
        def __reduce__(self):
            return shutil.copyfile, (__file__, str(tmp_path / "ran"))

    torch.save({"model": Copier()}, tmp_path / "odd.pt")
    with pytest.raises(ModelError, match=r"odd.pt references shutil.copyfile"):
        load_weights(tmp_path / "odd.pt")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "write",
    [
        pytest.param(lambda path: path.touch(), id="empty"),
        pytest.param(lambda path: path.write_text("<html>Not found</html>"), id="a web page"),
        pytest.param(lambda path: path.write_bytes(pickle.dumps({})), id="a bare pickle"),
        pytest.param(lambda path: torch.save({"weight": torch.ones(1)}, path), id="no model"),
        pytest.param(lambda path: torch.save({"model": {"weight": torch.ones(1)}}, path), id="no modules"),
    ],
)
def test_any_other_pt_file_is_rejected_by_name(tmp_path, write):
    write(tmp_path / "other.pt")
    with pytest.raises(ModelError, match=r"other.pt is not an ultralytics checkpoint"):
        load_weights(tmp_path / "other.pt")


def test_safetensors_store_their_training_image_ids(tmp_path):
    save_weights({"weight": torch.ones(1)}, ("a", "b"), tmp_path / "own.safetensors")
    assert load_weights(tmp_path / "own.safetensors") == ({"weight": torch.ones(1)}, ("a", "b"))


def test_a_pretrained_kernel_fills_every_expert(stock):
    network = Network(CandidateSettings(architecture="mrp-yolo"), 6).eval()
    assert copy_matching_weights(stock.state_dict(), network) > 200
    image = torch.rand(2, 3, 64, 64)
    expected = stock.model[:3](image.half()).float()
    assert (network.model[:3](image) - expected).abs().max() < 0.01 * expected.abs().max()


def test_counters_and_constants_are_not_copied(stock):
    unlearned = {
        name: value for name, value in stock.state_dict().items() if "num_b" in name or "dfl" in name
    }
    assert unlearned
    assert copy_matching_weights(unlearned, Network(CandidateSettings(architecture="yolov8n"), 6)) == 0
