"""Computes the GPU's float16 results on the CPU, so that they can be evaluated and gated without a GPU."""

from pathlib import Path

import numpy as np
import torch

from flawgate.imaging.framing import Framing
from flawgate.imaging.tiles import Tiles
from flawgate.inference.cuda.model import DeviceModel
from flawgate.inference.outputs import NetworkOutputs, create_non_finite_error


class EmulatedRuntime:
    """Runs the GPU process's interpreter in this process."""

    # PyTorch spreads each operator over the cores. The second thread decodes the next image meanwhile.
    concurrency = 2

    def __init__(self, onnx_path: Path, framing: Framing) -> None:
        self._model = DeviceModel(onnx_path.read_bytes(), framing, "cpu", max_batch_size=1)

    def run_tiles(self, tiles: Tiles, min_confidence: float = 1.0) -> NetworkOutputs:
        pixels = torch.from_numpy(np.stack([tiles.pixels(index) for index in range(len(tiles))]))
        result, is_finite = self._model.run_device_tiles(pixels, min_confidence)
        if not is_finite.all():
            raise create_non_finite_error(int(is_finite.argmin()))
        return result

    def optimize_for_latency(self) -> None:
        """A tile has all the cores already."""
