"""Runs a network in PyTorch on examples, with the NMS and the scorer that the served model gets."""

from collections.abc import Sequence
from itertools import batched

import numpy as np
import torch

from flawgate.artifacts.model_card import MIN_CONFIDENCE
from flawgate.boxes import Box
from flawgate.errors import CandidateFailedError
from flawgate.evaluation.scoring import mean_ap50
from flawgate.evaluation.truth import Truth
from flawgate.imaging.framing import Framing
from flawgate.imaging.tiles import Tiles
from flawgate.inference.outputs import NetworkOutputs
from flawgate.inference.suppression import select_boxes
from flawgate.models.network import Network
from flawgate.training.examples import Examples

_NMS_IOU = 0.5


@torch.no_grad()
def predict_boxes(network: Network, images: Sequence[Tiles], classes: Sequence[str]) -> list[list[Box]]:
    """Return each image's boxes. Raises CandidateFailedError if an output is NaN or infinite."""
    pixels = np.stack([tiles.pixels(index) for tiles in images for index in range(len(tiles))])
    inputs = torch.from_numpy(pixels).to(next(network.parameters()).device).permute(0, 3, 1, 2) / 255
    outputs = network.rows(inputs).cpu()
    if not outputs.sum().isfinite():
        raise CandidateFailedError("training diverged: its output is not finite. Lower its learning_rate.")
    predictions = []
    for tiles, rows in zip(images, outputs.split(list(map(len, images))), strict=True):
        tile_indices = np.arange(len(tiles)).repeat(rows.shape[1])
        result = NetworkOutputs(rows.flatten(0, 1).numpy(), tile_indices, {})
        predictions.append(select_boxes(result, tiles, classes, _NMS_IOU, MIN_CONFIDENCE))
    return predictions


def predict_examples(network: Network, examples: Examples, classes: Sequence[str]) -> list[list[Box]]:
    framing, predictions = Framing(width=examples.width, height=examples.height), []
    for indices in batched(range(len(examples)), network.candidate.batch_size):
        images = [Tiles(examples.read_pixels(index), framing) for index in indices]
        predictions += predict_boxes(network, images, classes)
    return predictions


def build_example_truth(examples: Examples, classes: Sequence[str]) -> Truth:
    """Return the ground truth, with each example's index as its id and its group."""
    boxes = {
        str(index): [Box(classes[int(class_index)], *xyxy) for class_index, *xyxy in rows.tolist()]
        for index, rows in enumerate(examples.boxes)
    }
    return Truth(boxes, {key: key for key in boxes}, classes)


def compute_map50(network: Network, examples: Examples, classes: Sequence[str]) -> float:
    ground_truth = build_example_truth(examples, classes)
    predictions = predict_examples(network, examples, classes)
    return mean_ap50(ground_truth, dict(zip(ground_truth.boxes, predictions, strict=True)))
