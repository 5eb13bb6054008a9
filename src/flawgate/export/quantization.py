"""Post-training INT8 quantization, with a sensitivity analysis that selects layers to keep in float32."""

import io
import logging
import sys
import warnings
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from flawgate.export.graph import SHARED_FEATURES
from flawgate.imaging.decode import Pixels
from flawgate.imaging.framing import Framing
from flawgate.inference.outputs import BOXES_OUTPUT
from flawgate.inference.runtime import Runtime, openvino, read_network

_LAYER_TYPES = ("Convolution", "GroupConvolution", "MatMul")
_LAYER_GROUP_COUNT = 8
_FLOAT_GROUP_COUNTS = (1, 2, 4)
_SENSITIVITY_TILE_COUNT = 24


class QuantizedNetwork(NamedTuple):
    network: Any
    layer_count: int
    float_layer_count: int

    def save(self, xml_path: Path) -> None:
        xml_path.parent.mkdir(parents=True, exist_ok=True)
        openvino.save_model(_normalize_node_names(self.network), xml_path, compress_to_fp16=False)


def generate_quantized_networks(
    onnx_path: Path, framing: Framing, tiles: Sequence[Pixels]
) -> Iterator[QuantizedNetwork]:
    """Yield the fully quantized network, then variants with more of its most sensitive layers in float32."""
    network = _read_fused_network(onnx_path, framing)
    layers = _find_detector_layers(network)
    int8_network = _quantize_network(network, tiles, ())
    yield QuantizedNetwork(int8_network, len(layers), 0)

    groups = [part.tolist() for part in np.array_split(layers, min(_LAYER_GROUP_COUNT, len(layers)))]
    sample_tiles = tiles[:_SENSITIVITY_TILE_COUNT]
    float_confidences = _compute_confidences(network, framing, sample_tiles)
    errors = [
        np.square(
            _compute_confidences(_fake_quantize_layers(network, int8_network, group), framing, sample_tiles)
            - float_confidences
        ).sum()
        for group in groups
    ]
    by_sensitivity = np.argsort(np.negative(errors), kind="stable")
    for count in _FLOAT_GROUP_COUNTS:
        float_layer_names = [name for index in by_sensitivity[:count] for name in groups[index]]
        if len(float_layer_names) < len(layers):
            yield QuantizedNetwork(
                _quantize_network(network, tiles, float_layer_names), len(layers), len(float_layer_names)
            )


def _read_fused_network(onnx_path: Path, framing: Framing) -> Any:
    from openvino._offline_transformations import apply_moc_transformations

    network = read_network(onnx_path, framing)
    # The fusions of OpenVINO's converter. Without them SiLU stays two operations, each of them quantized.
    apply_moc_transformations(network, cf=True)
    return _normalize_node_names(network)


@contextmanager
def _import_nncf() -> Iterator[Any]:
    """Yield NNCF with its telemetry and output disabled, and restore the state of the process on exit."""
    with ExitStack() as stack:
        # On import NNCF replaces the logger class, and starts its telemetry client before it reads NNCF_CI.
        stack.callback(logging.setLoggerClass, logging.getLoggerClass())
        if "openvino_telemetry" not in sys.modules:
            sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
            stack.callback(sys.modules.pop, "openvino_telemetry")
        stack.callback(logging.disable, logging.root.manager.disable)
        logging.disable(logging.WARNING)
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        import nncf

        # Its progress bars go to standard output, and it has no option to disable them.
        with redirect_stdout(io.StringIO()):
            yield nncf


@cache
def _has_int8_saturation() -> bool:
    """Return whether INT8 convolutions saturate here, as their 16-bit sums do on x86 without VNNI."""
    ops, channel_count = openvino.opset13, 16
    pixels = ops.parameter([1, channel_count, 1, 1], np.float32)
    activations = ops.fake_quantize(pixels, *map(np.float32, (0, 255, 0, 255)), 256)
    weights = ops.convert(np.full((channel_count, channel_count, 1, 1), 127, np.int8), np.float32)
    output = ops.convolution(
        activations, ops.multiply(weights, np.float32(1 / 127)), [1, 1], [0, 0], [0, 0], [1, 1]
    )
    compiled = openvino.Core().compile_model(openvino.Model(output, [pixels]), "CPU")
    return bool(compiled(np.full(pixels.shape, 255, np.float32))[0].max() < 0.9 * 255 * channel_count)


def _quantize_network(network: Any, tiles: Sequence[Pixels], float_layer_names: Collection[str]) -> Any:
    batches = [tile[None].copy() for tile in tiles]
    # This calibrates the input for all 256 grey levels, even if the tiles have a narrower range.
    batches[0][0, 0, :2] = [[0], [255]]
    with _import_nncf() as nncf:
        from nncf.quantization.range_estimator import RangeEstimatorParametersSet

        return nncf.quantize(
            network,
            nncf.Dataset(batches),
            preset=nncf.QuantizationPreset.MIXED,
            subset_size=len(batches),
            advanced_parameters=nncf.AdvancedQuantizationParameters(
                # The default upper bound is the mean of the images' maxima, which clips defect activations.
                activations_range_estimator_params=RangeEstimatorParametersSet.MINMAX,
                # Bias correction is slow, and does not bring the confidences closer to float32's.
                disable_bias_correction=True,
                # 7-bit weights avoid saturation, and only lose precision where there is none.
                overflow_fix=nncf.OverflowFix.ENABLE if _has_int8_saturation() else nncf.OverflowFix.DISABLE,
            ),
            ignored_scope=nncf.Scope(
                names=sorted({*float_layer_names, *_find_float_operations(network)}), validate=False
            ),
        )


def _is_layer(op: Any) -> bool:
    """Return whether `op` has trained weights, which excludes the DFL convolution after a softmax."""
    if op.get_type_name() not in _LAYER_TYPES:
        return False
    source = op.input_value(0).get_node()
    while source.get_type_name() in ("Transpose", "Reshape"):
        source = source.input_value(0).get_node()
    return source.get_type_name() != "Softmax"


def _find_ancestors(network: Any, names: Collection[str]) -> set[str]:
    """Return `names`, and the names of all operations that those depend on."""
    ancestors = set(names)
    for op in reversed(network.get_ordered_ops()):
        if op.get_friendly_name() in ancestors:
            ancestors.update(source.get_node().get_friendly_name() for source in op.input_values())
    return ancestors


def _find_detector_layers(network: Any) -> list[str]:
    detector = _find_ancestors(network, [network.output(BOXES_OUTPUT).get_node().get_friendly_name()])
    layers = (op.get_friendly_name() for op in network.get_ordered_ops() if _is_layer(op))
    return [name for name in layers if name in detector]


def _find_float_operations(network: Any) -> list[str]:
    """Return the operations that no layer of the detector depends on.

    These are box decoding, where coordinates and confidences cannot share a scale, and the anomaly model,
    whose inputs lie outside the calibrated range when it matters.
    """
    quantized = _find_ancestors(network, _find_detector_layers(network))
    return [
        op.get_friendly_name()
        for op in network.get_ordered_ops()
        if op.get_friendly_name() not in quantized and op.get_type_name() not in ("Constant", "Result")
    ]


def _fake_quantize_layers(network: Any, int8_network: Any, layers: Collection[str]) -> Any:
    """Return `network` with the weights and inputs of `layers` fake-quantized as in `int8_network`."""
    network = network.clone()
    ops = {op.get_friendly_name(): op for op in network.get_ordered_ops()}
    for name in layers:
        _fake_quantize_weights(ops[name])
    quantizers = []
    for op in int8_network.get_ordered_ops():
        if op.get_type_name() == "FakeQuantize":
            quantizers.append(op)
        elif op.get_type_name() in _LAYER_TYPES:
            for quantizer in quantizers if op.get_friendly_name() in layers else ():
                source, *limits = quantizer.input_values()
                if float_source := ops.get(source.get_node().get_friendly_name()):
                    _fake_quantize_output(
                        float_source.output(source.get_index()), limits, quantizer.get_attributes()["levels"]
                    )
            quantizers = []
    return network


def _fake_quantize_weights(layer: Any) -> None:
    source = layer.input_value(1).get_node()
    if source.get_type_name() == "Constant" and layer.get_type_name() != "MatMul":
        by_filter = source.data.reshape(layer.get_output_shape(0)[1], -1)
        max_level = 63 if _has_int8_saturation() else 127
        scale = np.abs(by_filter).max(axis=1, keepdims=True).clip(1e-12) / max_level
        weights = ((by_filter / scale).round() * scale).astype(np.float32).reshape(source.data.shape)
        layer.input(1).replace_source_output(openvino.opset13.constant(weights).output(0))


def _fake_quantize_output(output: Any, limits: Sequence[Any], levels: int) -> None:
    consumers = list(output.get_target_inputs())
    constants = [openvino.opset13.constant(limit.get_node().data.copy()) for limit in limits]
    quantizer = openvino.opset13.fake_quantize(output, *constants, levels)
    for consumer in consumers:
        consumer.replace_source_output(quantizer.output(0))


def _compute_confidences(network: Any, framing: Framing, tiles: Sequence[Pixels]) -> np.ndarray:
    return np.stack(Runtime(network, framing).run(tiles))[..., 4:]


def _normalize_node_names(network: Any) -> Any:
    """Make files reproducible: OpenVINO's default node names contain a process-wide counter."""
    ports = [(port, port.get_names()) for port in (*network.inputs, *network.outputs)]
    for number, op in enumerate(network.get_ordered_ops()):
        op.set_friendly_name(f"{op.get_type_name()}_{number}")
        for output in op.outputs():
            output.get_tensor().set_names(output.get_names() & {SHARED_FEATURES})
    for port, names in ports:
        port.get_tensor().set_names(names)
    return network
