"""The two papers' heads. Neither is fully described, so both are reconstructions."""

from typing import Any

from torch import Tensor, nn
from ultralytics.nn.modules import Conv, Detect, DWConv, RepConv


def make_asymmetric(head: Detect) -> None:
    """FADH: the stock head, with each class branch opening on a depthwise-separable convolution."""
    for branch, width in zip(head.cv3, _input_widths(head), strict=True):
        branch[0] = nn.Sequential(DWConv(width, width, 3), Conv(width, width, 1))
        branch[1] = Conv(width, branch[2].in_channels, 3)


class RepHead(Detect):
    """Boxes and classes share one stem per level, which folds into two plain convolutions."""

    def __init__(self, stock: Detect) -> None:
        widths = _input_widths(stock)
        super().__init__(stock.nc, stock.reg_max, ch=widths)
        self.stems = nn.ModuleList(nn.Sequential(RepConv(x, x), RepConv(x, x)) for x in widths)
        self.cv2 = nn.ModuleList(nn.Sequential(nn.Conv2d(x, 4 * self.reg_max, 1)) for x in widths)
        self.cv3 = nn.ModuleList(nn.Sequential(nn.Conv2d(x, self.nc, 1)) for x in widths)
        self.stride = stock.stride
        self.bias_init()

    def forward(self, levels: list[Tensor]) -> Any:
        return super().forward([stem(level) for stem, level in zip(self.stems, levels, strict=True)])


def _input_widths(head: Detect) -> list[int]:
    return [branch[0].conv.in_channels for branch in head.cv2]
