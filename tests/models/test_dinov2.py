import numpy as np
import pytest
import timm
import torch
from torch.nn import functional

from benchmarks.export_agreement import confidence_gaps
from flawgate.models.dinov2 import compute_block_features
from flawgate.models.network import Network
from flawgate.settings.candidate import CandidateSettings
from flawgate.training.step import TrainingStep
from tests.models.trained import briefly_trained

DINOV2 = "vit_small_patch14_dinov2.lvd142m"


@torch.no_grad()
def test_block_features_equal_timms_where_no_position_is_resampled():
    transformer = timm.create_model(DINOV2, img_size=(56, 84), depth=3, init_values=1.0).eval()
    images = torch.randn(2, 3, 64, 96)
    expected = transformer.forward_intermediates(
        functional.interpolate(images, (56, 84), mode="bilinear"), [0, 2], norm=True, intermediates_only=True
    )
    torch.testing.assert_close(compute_block_features(transformer, images, (0, 2)), expected)


def test_earlier_blocks_learn_more_slowly():
    network = Network(CandidateSettings(backbone=DINOV2), 2)
    groups = TrainingStep(network, 64, 64, torch.device("cpu")).optimizer.param_groups
    rates = {parameter: group["peak_lr"] for group in groups for parameter in group["params"]}
    blocks = network.model[0].body.blocks
    layers = blocks[0].attn.qkv, blocks[-1].attn.qkv, network.model[1].context
    assert [rates[layer.weight] for layer in layers] == pytest.approx([2.5e-5, 2e-4, 2e-3])


@pytest.mark.end_to_end
def test_a_dinov2_detector_trains_and_exports(tmp_path):
    network = briefly_trained(backbone=DINOV2, pretrained=False)
    assert [
        name for name, value in network.named_parameters() if value.requires_grad and value.grad is None
    ] == []
    tiles = np.random.default_rng(0).integers(0, 256, (3, 96, 128, 3), np.uint8)
    gaps = confidence_gaps(network, tiles, tmp_path)
    assert max(gaps.values()) < 1e-3, gaps
