"""How far folding and exporting move a trained model's confidences, at batches of 1 and 3."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import torch
from tabulate import tabulate

from flawgate.artifacts.model_card import CARD_FILE, ModelCard
from flawgate.export.onnx_export import CONFIDENCE_TOLERANCE, DeploymentModule, write_onnx
from flawgate.imaging.decode import decode
from flawgate.imaging.framing import Framing
from flawgate.imaging.tiles import cut_tiles
from flawgate.inference.runtime import Runtime, openvino
from flawgate.models.network import Network
from flawgate.models.weights import load_network


def confidence_gaps(network: Network, tiles: np.ndarray, folder: Path) -> dict[str, float]:
    """The largest change from the unfolded network, on three RGB tiles. Leaves `network` folded."""
    framing, pixels = Framing(width=tiles.shape[2], height=tiles.shape[1]), torch.from_numpy(tiles)
    with torch.no_grad():
        unfolded = network.eval().rows(pixels.permute(0, 3, 1, 2) / 255).numpy()
        deployed = DeploymentModule(network)
        outputs = {f"folded, batch {size}": deployed(pixels[:size]).numpy() for size in (1, 3)}
    onnx = folder / "model.onnx"
    write_onnx(deployed, framing, onnx)
    runtime = Runtime(onnx, framing)
    outputs["exported, batch 1"] = np.stack([runtime(tile) for tile in tiles])
    batched = openvino.Core().compile_model(onnx, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    outputs["exported, batch 3"] = batched(tiles)[0]
    return {
        name: float(np.abs(rows - unfolded[: len(rows)])[..., 4:].max()) for name, rows in outputs.items()
    }


def known_tiles(model: Path) -> np.ndarray:
    """Three tiles from the validation images stored with the model, the last upside down."""
    interface = ModelCard.load(model / CARD_FILE).network
    files = sorted((model / "checks").glob("[0-9]*"))
    tiles = [
        cut_tiles(decode(file.read_bytes(), interface.window), interface.framing).pixels(0) for file in files
    ]
    return np.stack([tiles[0], tiles[-1], tiles[0][::-1]])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path, help="such as build/evaluated/NAME/model")
    rows, worst = [], 0.0
    for model in parser.parse_args().models:
        network = load_network(model)
        with tempfile.TemporaryDirectory() as scratch:
            gaps = confidence_gaps(network, known_tiles(model), Path(scratch))
        rows.append({"Model": network.candidate.title, **gaps})
        worst = max(worst, *gaps.values())
    print(tabulate(rows, "keys", "github", floatfmt=".1e"))
    if worst > CONFIDENCE_TOLERANCE:
        raise SystemExit(f"A confidence moved by more than {CONFIDENCE_TOLERANCE}.")


if __name__ == "__main__":
    main()
