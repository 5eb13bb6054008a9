"""ONNX's operators (opset 18) in PyTorch, as far as exported detectors use them.

Each takes the node's attributes, then its inputs. Shapes, axes and scalars are passed as plain Python
values, so that no operator waits for the device.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from flawgate.errors import ModelError

Attributes = dict[str, Any]

PLAIN_VALUE_OPERATORS = {"Resize", "Clip", "Pad"}
"""Their float inputs are parameters too, and so are passed as plain values."""


def _apply_padding(node: Attributes, x: Tensor, fill: float = 0.0) -> tuple[Tensor, list[int]]:
    top, left, bottom, right = node.get("pads", (0, 0, 0, 0))
    if (top, left) == (bottom, right):
        return x, [top, left]
    return functional.pad(x, (left, right, top, bottom), value=fill), [0, 0]


def _conv(node: Attributes, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    stride, dilation, groups = node.get("strides", 1), node.get("dilations", 1), node.get("group", 1)
    if x.ndim == 3:
        return functional.conv1d(x, weight, bias, stride, node.get("pads", [0])[0], dilation, groups)
    x, padding = _apply_padding(node, x)
    return functional.conv2d(x, weight, bias, stride, padding, dilation, groups)


def _conv_transpose(node: Attributes, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    padding, extra = node.get("pads", (0, 0))[:2], node.get("output_padding", 0)
    return functional.conv_transpose2d(x, weight, bias, node["strides"], padding, extra, node.get("group", 1))


def _grid_sample(node: Attributes, x: Tensor, grid: Tensor) -> Tensor:
    mode, padding_mode = node.get("mode", b"bilinear").decode(), node.get("padding_mode", b"zeros").decode()
    sampled = functional.grid_sample(
        x.float(), grid.float(), mode, padding_mode, bool(node.get("align_corners"))
    )
    return sampled.to(x.dtype)


def _max_pool(node: Attributes, x: Tensor) -> Tensor:
    x, padding = _apply_padding(node, x, -math.inf)
    stride, dilation = node.get("strides", 1), node.get("dilations", 1)
    return functional.max_pool2d(
        x, node["kernel_shape"], stride, padding, dilation, ceil_mode=bool(node.get("ceil_mode"))
    )


def _average_pool(node: Attributes, x: Tensor) -> Tensor:
    x, padding = _apply_padding(node, x)
    rounding = bool(node.get("ceil_mode")), bool(node.get("count_include_pad"))
    return functional.avg_pool2d(x, node["kernel_shape"], node.get("strides", 1), padding, *rounding)


def _resize(node: Attributes, x: Tensor, _: Any, scales: Any = None, sizes: Any = None) -> Tensor:
    size = (
        sizes[2:]
        if sizes
        else [int(side * scale) for side, scale in zip(x.shape[2:], scales[2:], strict=True)]
    )
    if node.get("mode", b"nearest") == b"nearest":
        return functional.interpolate(x, size)
    corners = node.get("coordinate_transformation_mode") == b"align_corners"
    return functional.interpolate(x, size, mode="bilinear", align_corners=corners)


def _slice(_: Attributes, x: Tensor, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Tensor:
    index = [slice(None)] * x.ndim
    for position, axis in enumerate(axes or range(len(starts))):
        start, end, step = starts[position], ends[position], steps[position] if steps else 1
        if step < 0:  # PyTorch slices only forwards
            x, start, end, step = x.flip(axis), -1 - start, -1 - end, -step
        index[axis] = slice(start, end, step)
    return x[tuple(index)]


def _split(node: Attributes, x: Tensor, sizes: list[int] | None = None) -> tuple[Tensor, ...]:
    axis = node.get("axis", 0)
    return x.split(sizes, axis) if sizes else x.chunk(node["num_outputs"], axis)


def _gather(node: Attributes, x: Tensor, indices: int | list[int]) -> Tensor:
    axis = node.get("axis", 0)
    if isinstance(indices, int):
        return x.select(axis, indices)
    return torch.stack([x.select(axis, index) for index in indices], axis)


def _pad(node: Attributes, x: Tensor, pads: list[int], fill: float | None = None) -> Tensor:
    if node.get("mode", b"constant") != b"constant":
        raise ModelError("the GPU back end pads only with a constant")
    last_first = [pads[side * x.ndim + axis] for axis in reversed(range(x.ndim)) for side in (0, 1)]
    return functional.pad(x, last_first, value=fill)


def _gemm(node: Attributes, x: Tensor, weight: Tensor, bias: Tensor | float = 0.0) -> Tensor:
    product = (x.T if node.get("transA") else x) @ (weight.T if node.get("transB") else weight)
    return node.get("alpha", 1) * product + node.get("beta", 1) * bias


def _batch_norm(node: Attributes, x: Tensor, scale: Tensor, bias: Tensor, *statistics: Tensor) -> Tensor:
    mean, variance = statistics
    return functional.batch_norm(x, mean, variance, scale, bias, eps=node.get("epsilon", 1e-5))


def _unsqueeze(_: Attributes, x: Tensor, axes: list[int]) -> Tensor:
    for axis in sorted(axis % (x.ndim + len(axes)) for axis in axes):
        x = x.unsqueeze(axis)
    return x


def _create_reduction(reduce: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda node, x, axes=None: reduce(x, axes or list(range(x.ndim)), bool(node.get("keepdims", 1)))


OPERATORS: dict[str, Callable[..., Any]] = {
    "Add": lambda _, a, b: a + b,
    "AveragePool": _average_pool,
    "BatchNormalization": _batch_norm,
    "Cast": lambda _, x: x.float(),
    "Clip": lambda _, x, low=None, high=None: x.clamp(low, high),
    "Concat": lambda node, *parts: torch.cat(parts, node["axis"]),
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "Div": lambda _, a, b: a / b,
    "Erf": lambda _, x: x.erf(),
    "Expand": lambda _, x, shape: x.expand(torch.broadcast_shapes(x.shape, shape)),
    "Flatten": lambda node, x: x.reshape(math.prod(x.shape[: node.get("axis", 1)]), -1),
    "Gather": _gather,
    "Gemm": _gemm,
    "GlobalAveragePool": lambda _, x: x.mean((2, 3), keepdim=True),
    "GridSample": _grid_sample,
    "HardSigmoid": lambda node, x: (x * node.get("alpha", 0.2) + node.get("beta", 0.5)).clamp(0, 1),
    "HardSwish": lambda _, x: functional.hardswish(x),
    "Identity": lambda _, x: x,
    "LayerNormalization": lambda node, x, weight, bias=None: functional.layer_norm(
        x, weight.shape, weight, bias, node.get("epsilon", 1e-5)
    ),
    "LeakyRelu": lambda node, x: functional.leaky_relu(x, node.get("alpha", 0.01)),
    "MatMul": lambda _, a, b: a @ b,
    "MaxPool": _max_pool,
    "Mul": lambda _, a, b: a * b,
    "Pad": _pad,
    "ReduceMax": _create_reduction(torch.amax),
    "ReduceMean": _create_reduction(torch.mean),
    "ReduceMin": _create_reduction(torch.amin),
    "ReduceSum": _create_reduction(torch.sum),
    "Relu": lambda _, x: x.relu(),
    "Reshape": lambda _, x, shape: x.reshape([side or x.shape[axis] for axis, side in enumerate(shape)]),
    "Resize": _resize,
    "Sigmoid": lambda _, x: x.sigmoid(),
    "Slice": _slice,
    "Softmax": lambda node, x: x.softmax(node.get("axis", -1)),
    "Split": _split,
    "Sqrt": lambda _, x: x.sqrt(),
    "Squeeze": lambda _, x, axes: x.squeeze(axes),
    "Sub": lambda _, a, b: a - b,
    "Swish": lambda _, x: functional.silu(x),
    "Tanh": lambda _, x: x.tanh(),
    "Transpose": lambda node, x: x.permute(node["perm"]),
    "Unsqueeze": _unsqueeze,
}
