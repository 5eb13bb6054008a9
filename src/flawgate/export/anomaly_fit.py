"""Fits the anomaly model on good parts, and adds it to an exported graph as the output `anomaly_map`."""

import logging
import math
import shutil
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from flawgate.artifacts.anomaly import ANOMALY_MAP, MIN_GOOD_IMAGES, AnomalyModel
from flawgate.artifacts.model_card import NetworkInterface
from flawgate.artifacts.splits import SplitLists
from flawgate.dataset.sample import Sample, Split
from flawgate.dataset.versions import Dataset
from flawgate.export.anomaly_graph import AnomalyGraph
from flawgate.export.graph import SHARED_FEATURES
from flawgate.export.patch_sampling import sample_patches
from flawgate.export.patch_scorers import Linear, fit_memory_bank, fit_patch_classifier
from flawgate.imaging.decode import Pixels
from flawgate.imaging.tiles import cut_tiles
from flawgate.inference.anomaly import compute_top_mean, crop_padding
from flawgate.inference.runtime import Runtime, openvino
from flawgate.settings.anomaly import AnomalySettings

logger = logging.getLogger(__name__)

GOOD_REVIEW_RATE = 0.02
"""The expected fraction of good images whose score exceeds 1."""
_MEDIAN_SCORE = 0.5
_DISTANCE_PENALTY = 2
"""In standard deviations. The distance alone counts only far from the bank, where logits are arbitrary."""
_MIN_DEVIATION = 0.1
"""Of a distance or a logit. Nearly identical images would otherwise amplify rounding errors."""
_PIXEL_BUDGET = 70_000_000
_MAX_VALIDATION_IMAGES = 300


def add_anomaly_model(
    onnx_path: Path,
    interface: NetworkInterface,
    dataset: Dataset,
    splits: SplitLists,
    settings: AnomalySettings,
    output_path: Path,
) -> AnomalyModel | None:
    """Write the graph `onnx_path` to `output_path` with an anomaly model, and return its description.

    If it is disabled, or there are too few good images, copy the graph and return None.
    """
    good = _select_good_samples(dataset, splits)
    output_path.parent.mkdir(parents=True, exist_ok=True)
    if reason := _get_skip_reason(settings, {name: len(samples) for name, samples in good.items()}):
        logger.info("No anomaly model is fitted: %s.", reason)
        shutil.copyfile(onnx_path, output_path)
        return None

    graph, framing = AnomalyGraph(onnx.load(onnx_path)), interface.framing
    if settings.backbone:
        from flawgate.export.anomaly_backbone import export_anomaly_backbone

        features = graph.add_backbone(export_anomaly_backbone(settings, framing))
    else:
        features = graph.add_shared_features()

    def read_network(content: bytes) -> Any:
        network = openvino.Core().read_model(content)
        network.reshape([1, framing.height, framing.width, 3])
        return network

    _fit_scorers(graph, features, read_network, interface, dataset, good)
    onnx.save(graph.model, output_path)
    return AnomalyModel(
        backbone=settings.backbone, train_images=len(good["train"]), validation_images=len(good["val"])
    )


def refit_anomaly_model(
    network: Any, interface: NetworkInterface, dataset: Dataset, splits: SplitLists
) -> Any:
    """Return the INT8 OpenVINO `network` with scorers that are fitted on its own quantized features.

    To scorers from float32, quantization error is itself an anomaly. A network without an anomaly model, or
    whose anomaly model has its own backbone, is returned unchanged.
    """
    if _find_shared_features(network) is None:
        return network
    graph, good = AnomalyGraph.create_detached(), _select_good_samples(dataset, splits)
    _fit_scorers(graph, SHARED_FEATURES, partial(_attach_graph, network), interface, dataset, good)
    kept_outputs = [output.any_name for output in network.outputs if ANOMALY_MAP not in output.names]
    return _attach_graph(network, graph.model.SerializeToString(), kept_outputs)


def _select_good_samples(dataset: Dataset, splits: SplitLists) -> dict[Split, list[Sample]]:
    """The samples are sorted by content hash, so a prefix is a random subset."""
    good = {name: [s for s in splits.get_samples(name, dataset) if not s.boxes] for name in MIN_GOOD_IMAGES}
    return good | {"val": good["val"][:_MAX_VALIDATION_IMAGES]}


def _fit_scorers(
    graph: AnomalyGraph,
    features: str,
    read_network: Callable[[bytes], Any],
    interface: NetworkInterface,
    dataset: Dataset,
    good: Mapping[Split, Sequence[Sample]],
) -> None:
    """Add the output ANOMALY_MAP to `graph`. `read_network` makes a network for one tile of it."""

    def decode_sample(sample: Sample) -> Pixels:
        return interface.decode_image(dataset.image_bytes(sample))

    framing, rng = interface.framing, np.random.default_rng(0)
    runtime = Runtime(read_network(graph.serialize_up_to(features)), framing)
    good_patches, defective_patches = sample_patches(
        runtime, framing, good["train"], decode_sample, _PIXEL_BUDGET, rng
    )
    scores = graph.add_scorers(
        features,
        fit_memory_bank(good_patches, rng),
        fit_patch_classifier(good_patches, defective_patches, rng),
    )
    runtime, validation_maps = Runtime(read_network(graph.serialize_up_to(scores)), framing), []
    for sample in good["val"]:
        tiles = cut_tiles(decode_sample(sample), framing)
        [maps] = runtime.run_tiles(tiles).outputs.values()
        validation_maps.append(crop_padding(maps, tiles))
    normalized = graph.add_linear(scores, fit_normalization(validation_maps))
    graph.add_output(graph.add_channel_maximum(normalized), ANOMALY_MAP, rank=3)


def fit_normalization(maps: Sequence[NDArray[np.float32]]) -> Linear:
    """Return the layer from distance and logit to two channels, whose maximum is the patch score.

    The channels are the sum of both scorers, and the distance alone, each standardized.
    `maps` has an array of tiles × scorers × rows × columns for each held-out good image. The threshold of 1
    is the order statistic that a new good image exceeds with a probability of about GOOD_REVIEW_RATE, or
    the maximum where there are too few images for that.
    """
    distance_scale, logit_scale = _fit_standardization(maps).weight.diagonal()
    mixing = np.array([[distance_scale, distance_scale], [logit_scale, 0]], np.float32)
    mixed = [np.einsum("tsrc,sm->tmrc", image, mixing) for image in maps]
    standard = _fit_standardization(mixed)
    offset = standard.bias - np.array([0, _DISTANCE_PENALTY], np.float32)
    combined = [(np.moveaxis(image, 1, -1) @ standard.weight + offset).max(axis=-1) for image in mixed]
    rank = min(len(maps), math.ceil((len(maps) + 1) * (1 - GOOD_REVIEW_RATE)))
    scores = sorted(map(compute_top_mean, combined))
    # The threshold is at least a standard deviation above the median, so that rounding cannot cross it.
    median = float(np.median(scores))
    gain = (1 - _MEDIAN_SCORE) / max(scores[rank - 1] - median, 1.0)
    bias = gain * (offset - median) + _MEDIAN_SCORE
    return Linear(gain * mixing @ standard.weight, bias.astype(np.float32))


def _fit_standardization(maps: Sequence[NDArray[np.float32]]) -> Linear:
    """Return the layer that gives each channel's image scores a median of 0 and a deviation of 1."""
    by_channel = np.array([[compute_top_mean(each) for each in image.swapaxes(0, 1)] for image in maps])
    scale = 1 / np.maximum(by_channel.std(axis=0), _MIN_DEVIATION)
    return Linear(np.diag(scale), -np.median(by_channel, axis=0) * scale)


def _get_skip_reason(settings: AnomalySettings, good_counts: Mapping[Split, int]) -> str | None:
    if not settings.enabled:
        return "anomaly.enabled is false"
    for name, minimum in MIN_GOOD_IMAGES.items():
        if good_counts[name] < minimum:
            return f"it needs {minimum} good images in {name}, and there are {good_counts[name]}"
    return None


def _find_shared_features(network: Any) -> Any | None:
    outputs = (output for op in network.get_ordered_ops() for output in op.outputs())
    return next((output for output in outputs if SHARED_FEATURES in output.names), None)


def _attach_graph(network: Any, detached_graph: bytes, kept_outputs: Sequence[str] = ()) -> Any:
    """Return a copy of `network` with `kept_outputs`, and with the output of `detached_graph`."""
    network, attached = network.clone(), openvino.Core().read_model(detached_graph)
    features = _find_shared_features(network)
    assert features is not None
    attached.reshape(features.get_partial_shape())
    for consumer in attached.input().get_target_inputs():
        consumer.replace_source_output(features)
    results = [result for result in network.get_results() if result.output(0).names & set(kept_outputs)]
    return openvino.Model([*results, *attached.get_results()], network.get_parameters())
