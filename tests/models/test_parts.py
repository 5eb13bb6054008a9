import pytest
import torch
from torch.nn import functional
from torchvision.ops import deform_conv2d

from flawgate.models.dynamic_conv import DynamicConv
from flawgate.models.msa_sppf import OFFSET_GAIN, DeformableDepthwise
from flawgate.models.orepa import Orepa


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("training", [True, False], ids=["table", "sampling"])
@pytest.mark.parametrize(("size", "dilation"), [(5, 1), (7, 3)])
def test_deformable_outputs_and_gradients_equal_torchvisions(training, size, dilation):
    layer = DeformableDepthwise(4, size, dilation).train(training)
    layer.offsets.weight.data *= 3 / OFFSET_GAIN
    features = torch.randn(2, 4, 6, 9, requires_grad=True)
    offsets, kernel = OFFSET_GAIN * layer.offsets(features), layer.weight.view(4, 1, size, size)
    expected = deform_conv2d(features, offsets, kernel, padding=dilation * (size // 2), dilation=dilation)
    results = [
        (output, *torch.autograd.grad(output.square().sum(), [features, *layer.parameters()]))
        for output in (layer(features), expected)
    ]
    torch.testing.assert_close(*results, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("training", [True, False], ids=["by image", "patches"])
@pytest.mark.parametrize("routing", ["softmax", "sigmoid"])
def test_dynamic_conv_equals_a_mix_of_its_experts_outputs(training, routing):
    layer = DynamicConv(3, 5, routing).train(training)
    features = torch.randn(3, 3, 7, 10) + torch.randn(3, 3, 1, 1)
    logits = layer.router(features.mean((2, 3)))
    shares = logits.softmax(1) if routing == "softmax" else logits.sigmoid()
    by_expert = functional.conv2d(features, layer.experts, stride=2, padding=1).unflatten(1, (4, 5))
    expected = functional.silu(layer.bn(torch.einsum("be,bechw->bchw", shares, by_expert)))
    torch.testing.assert_close(layer(features), expected)


def test_orepas_kernel_does_what_its_six_branches_do_one_by_one():
    layer, x, conv = Orepa(4), torch.randn(2, 4, 5, 5), functional.conv2d
    layer.scales.data.normal_()
    layer.serial_first.data.normal_()
    first_wave, second_wave = [3**0.5 / 2, 0, -(3**0.5) / 2], [0.5, -1, 0.5]
    down = torch.tensor([first_wave, second_wave])[:, None, :, None].expand(2, 1, 3, 3)
    branches = [
        conv(x, layer.plain, padding=1),
        functional.avg_pool2d(conv(x, layer.average), 3, 1, 1),
        conv(conv(x, layer.prior), torch.cat([down, down.mT]), padding=1, groups=4),
        conv(x + conv(x, layer.serial_first[..., None, None]), layer.serial_second, padding=1),
        conv(x, layer.centre),
        conv(conv(x, layer.depthwise, padding=1, groups=4), layer.pointwise[..., None, None]),
    ]
    expected = torch.einsum("kc,kbchw->bchw", layer.scales, torch.stack(branches))
    torch.testing.assert_close(conv(x, layer.kernel(), padding=1), expected)
