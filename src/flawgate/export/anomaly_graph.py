"""Appends the anomaly model to an ONNX graph, as standard operators that every back end runs."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import onnx
from numpy.typing import ArrayLike

from flawgate.export.graph import FEATURE_MAPS, PIXELS, SHARED_FEATURES
from flawgate.export.patch_scorers import Linear, MemoryBank, PatchClassifier

_FLOAT32_PREFIX = "anomaly/"
"""The CUDA back end runs nodes with this prefix in float32, since squared distances overflow float16."""


class AnomalyGraph:
    """Each `add_` method appends nodes to `model`, and returns the name of the resulting tensor."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self.model = model

    @classmethod
    def create_detached(cls) -> Self:
        """Return an empty graph whose input is SHARED_FEATURES."""
        graph = onnx.helper.make_graph([], "anomaly", [_describe_tensor(SHARED_FEATURES, rank=4)], [])
        return cls(onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 18)]))

    def add_shared_features(self) -> str:
        """Concatenate the detector backbone's feature maps, at the coarser one's stride."""
        fine, coarse = FEATURE_MAPS.values()
        pooled = self._add_node("AveragePool", fine, kernel_shape=[2, 2], strides=[2, 2])
        node = onnx.helper.make_node("Concat", [pooled, coarse], [SHARED_FEATURES], SHARED_FEATURES, axis=1)
        self.model.graph.node.append(node)
        return SHARED_FEATURES

    def add_backbone(self, backbone: onnx.ModelProto) -> str:
        """Append a graph that has the same input, and whose output is a feature map."""
        graph = onnx.compose.add_prefix_graph(backbone.graph, "anomaly_backbone/", rename_inputs=False)
        assert [each.name for each in graph.input] == [PIXELS]
        self.model.graph.node.extend(graph.node)
        self.model.graph.initializer.extend(graph.initializer)
        return graph.output[0].name

    def add_scorers(self, features: str, bank: MemoryBank, classifier: PatchClassifier) -> str:
        """The result has two channels: the distance to `bank`, and the logit of `classifier`."""
        whitened = self.add_linear(features, bank.whitening)
        # |z - p|² = |z|² + (|p|² - 2 z·p), and the second term is a convolution.
        to_points = self.add_linear(whitened, Linear(-2 * bank.points.T, np.square(bank.points).sum(axis=1)))
        channel_axis = self._add_constant([1], np.int64)
        squared_distance = self._add_node(
            "Add",
            self._add_node("ReduceSum", self._add_node("Mul", whitened, whitened), channel_axis),
            self._add_node("ReduceMin", to_points, channel_axis),
        )
        distance = self._add_node("Sqrt", self._add_node("Relu", squared_distance))
        hidden = self._add_node("Relu", self.add_linear(features, classifier.hidden))
        return self._add_node("Concat", distance, self.add_linear(hidden, classifier.output), axis=1)

    def add_linear(self, features: str, layer: Linear) -> str:
        kernel = self._add_constant(layer.weight.T[:, :, None, None])
        return self._add_node("Conv", features, kernel, self._add_constant(layer.bias))

    def add_channel_maximum(self, scores: str) -> str:
        maximum = self._add_node("ReduceMax", scores, self._add_constant([1], np.int64), keepdims=0)
        return self._add_node("Relu", maximum)

    def add_output(self, tensor: str, name: str, rank: int) -> None:
        graph = self.model.graph
        graph.node.append(onnx.helper.make_node("Identity", [tensor], [name], _FLOAT32_PREFIX + name))
        graph.output.append(_describe_tensor(name, rank))

    def serialize_up_to(self, feature_map: str) -> bytes:
        """Return the model with `feature_map` as its only output. OpenVINO drops the unused nodes."""
        model = onnx.ModelProto()
        model.CopyFrom(self.model)
        del model.graph.output[:]
        model.graph.output.append(_describe_tensor(feature_map, rank=4))
        return model.SerializeToString()

    def _add_node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = f"{_FLOAT32_PREFIX}{operator}_{len(self.model.graph.node)}"
        self.model.graph.node.append(onnx.helper.make_node(operator, inputs, [name], name, **attributes))
        return name

    def _add_constant(self, values: ArrayLike | Sequence[int], dtype: type = np.float32) -> str:
        name = f"{_FLOAT32_PREFIX}constant_{len(self.model.graph.initializer)}"
        self.model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(values, dtype), name))
        return name


def _describe_tensor(name: str, rank: int) -> onnx.ValueInfoProto:
    return onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", *[None] * (rank - 1)])
