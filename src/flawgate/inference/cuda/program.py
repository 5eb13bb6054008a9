"""Compiles an ONNX graph to a flat list of PyTorch calls. The file is data: nothing in it is run as code."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import onnx
import torch
from onnx.reference import ReferenceEvaluator
from torch import Tensor

from flawgate.errors import ModelError
from flawgate.inference.cuda.operators import OPERATORS, PLAIN_VALUE_OPERATORS

FLOAT32_NODE_PREFIX = "anomaly/"
"""Nodes with this name prefix run in float32: the anomaly scorer's distances would cancel in float16."""

type Program = Callable[[Tensor], dict[str, Tensor]]


class _Step(NamedTuple):
    operator: Callable[..., Any]
    inputs: list[Any]
    """A string names an earlier result. Anything else is a constant."""
    outputs: list[str]
    dtype: torch.dtype
    compute_dtype: torch.dtype

    def run(self, results: dict[str, Tensor]) -> None:
        inputs = [
            results[x].to(self.dtype).to(self.compute_dtype) if isinstance(x, str) else x for x in self.inputs
        ]
        values = self.operator(*inputs)
        for name, value in zip(self.outputs, values if isinstance(values, tuple) else [values], strict=True):
            results[name] = value.to(self.dtype)


class Graph:
    """Layers run in `dtype`. What follows the last layer runs in float32, to keep the coordinates exact.

    On the CPU, float16 is emulated as CUDA computes it: each operator takes float16 values, accumulates in
    float32, and rounds its result. Native float16 kernels are far slower on most processors.
    """

    def __init__(self, onnx_content: bytes, device: str, dtype: torch.dtype) -> None:
        model = onnx.load_model_from_string(onnx_content)
        if any(map(onnx.external_data_helper.uses_external_data, model.graph.initializer)):
            raise ModelError("the ONNX file refers to external data")
        self._opsets = {opset.domain: opset.version for opset in model.opset_import}
        self._input_name = model.graph.input[0].name
        self._output_names = [output.name for output in model.graph.output]
        self._weights = {each.name: onnx.numpy_helper.to_array(each) for each in model.graph.initializer}
        self._nodes: list[onnx.NodeProto] = []
        for node in model.graph.node:
            # Folded once, rather than for each batch size.
            if all(name in self._weights for name in node.input if name):
                self._weights.update(self._evaluate_node(node, self._weights))
            else:
                self._nodes.append(node)
        self._nodes = _fuse_swish(self._nodes, self._output_names)
        self._device, self._dtype = device, dtype
        self._device_weights: dict[tuple[str, torch.dtype], Tensor] = {}
        self._layer_inputs: set[str] = set()
        for node in reversed(self._nodes):
            if self._is_layer(node) and node.op_type != "Shape":
                self._layer_inputs.update(node.input)

    def compile_program(self, example: Tensor) -> Program:
        """Compile for inputs shaped as `example`. Values that depend only on shapes are folded."""
        constants, results, steps = dict(self._weights), {self._input_name: example}, []
        last_readers = {name: node for node in self._nodes for name in node.input}
        for node in self._nodes:
            variables = {name for name in node.input if name in results}
            if not variables:
                constants.update(self._evaluate_node(node, constants))
            elif node.op_type == "Shape":
                placeholder = np.broadcast_to(np.float32(0), results[node.input[0]].shape)
                constants.update(self._evaluate_node(node, {node.input[0]: placeholder}))
            else:
                steps.append(self._create_step(node, constants))
                steps[-1].run(results)
            for name in variables.difference(self._output_names):
                if last_readers[name] is node:
                    del results[name]
        constant_outputs = {
            name: self._upload_constant(constants[name], torch.float32)
            for name in self._output_names
            if name not in results
        }
        last_uses = _find_last_uses(steps, self._output_names)
        return partial(self._run_steps, steps, last_uses, constant_outputs)

    def _run_steps(
        self, steps: list[_Step], last_uses: list[list[str]], constants: dict[str, Tensor], pixels: Tensor
    ) -> dict[str, Tensor]:
        results = {self._input_name: pixels, **constants}
        for step, names in zip(steps, last_uses, strict=True):
            step.run(results)
            for name in names:
                del results[name]
        return {name: results[name].float() for name in self._output_names}

    def _evaluate_node(self, node: onnx.NodeProto, constants: dict[str, Any]) -> dict[str, Any]:
        feeds = {name: constants[name] for name in node.input if name}
        return dict(zip(node.output, ReferenceEvaluator(node, self._opsets).run(None, feeds), strict=True))

    def _is_layer(self, node: onnx.NodeProto) -> bool:
        return node.op_type == "Conv" or not self._layer_inputs.isdisjoint(node.output)

    def _create_step(self, node: onnx.NodeProto, constants: dict[str, np.ndarray]) -> _Step:
        if node.op_type not in OPERATORS:
            raise ModelError(f"the GPU back end lacks the operator {node.op_type}")
        is_reduced = self._is_layer(node) and not node.name.startswith(FLOAT32_NODE_PREFIX)
        dtype = self._dtype if is_reduced else torch.float32

        def convert_input(name: str) -> Any:
            if name not in constants:
                return name or None
            value = np.asarray(constants[name])
            if value.dtype.kind != "f" or value.ndim == 0 or node.op_type in PLAIN_VALUE_OPERATORS:
                return value.tolist()
            if name not in self._weights:
                return self._upload_constant(value, dtype)
            # The programs of all batch sizes share the weights.
            if (name, dtype) not in self._device_weights:
                self._device_weights[name, dtype] = self._upload_constant(value, dtype)
            return self._device_weights[name, dtype]

        attributes = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
        operator, inputs = partial(OPERATORS[node.op_type], attributes), list(map(convert_input, node.input))
        return _Step(operator, inputs, list(node.output), dtype, self._get_compute_dtype(dtype))

    def _get_compute_dtype(self, dtype: torch.dtype) -> torch.dtype:
        return torch.float32 if self._device == "cpu" else dtype

    def _upload_constant(self, value: np.ndarray, dtype: torch.dtype) -> Tensor:
        tensor = torch.tensor(np.array(value), dtype=dtype, device=self._device)
        tensor = tensor.to(self._get_compute_dtype(dtype))
        return tensor.contiguous(memory_format=torch.channels_last) if tensor.ndim == 4 else tensor


def _find_last_uses(steps: list[_Step], output_names: list[str]) -> list[list[str]]:
    """Return, for each step, the results that can be freed after it."""
    last = {name: index for index, step in enumerate(steps) for name in step.inputs if isinstance(name, str)}
    names_by_step: list[list[str]] = [[] for _ in steps]
    for name, index in last.items():
        if name not in output_names:
            names_by_step[index].append(name)
    return names_by_step


def _fuse_swish(nodes: list[onnx.NodeProto], output_names: list[str]) -> list[onnx.NodeProto]:
    """Opset 18 expresses SiLU as x × sigmoid(x). One operator halves its memory traffic."""
    use_counts = Counter([*output_names, *(name for node in nodes for name in node.input)])
    fused: list[onnx.NodeProto] = []
    for node in nodes:
        previous = fused[-1] if fused else node
        is_pair = (previous.op_type, node.op_type) == ("Sigmoid", "Mul") and use_counts[
            previous.output[0]
        ] == 1
        if is_pair and list(node.input) == [previous.input[0], previous.output[0]]:
            fused[-1] = onnx.helper.make_node("Swish", previous.input, node.output, node.name)
        else:
            fused.append(node)
    return fused
