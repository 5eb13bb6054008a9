"""What every back end returns for the tiles of one image."""

from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from flawgate.errors import ModelError
from flawgate.imaging.tiles import Tiles

BOXES_OUTPUT = "boxes"
"""The name of the ONNX output with one row for each grid point. A network need not have it."""

CONFIDENCE_DECIMALS = 5
CONFIDENCE_MARGIN = 10.0**-CONFIDENCE_DECIMALS
"""A confidence this far below a threshold can still meet it after rounding."""

Rows = NDArray[np.float32]
"""One row for each grid point: its box as xyxy in the tile, then a confidence for each class."""


class NetworkOutputs(NamedTuple):
    rows: Rows
    """The grid points that reach the minimum confidence in any class, in tile order and then grid order."""
    tile_indices: NDArray[np.intp]
    """The tile of each row."""
    outputs: dict[str, NDArray[np.float32]]
    """Each ONNX output other than BOXES_OUTPUT, by name, with one row for each tile."""


class TileRuntime(Protocol):
    """An ONNX or OpenVINO network on one back end. It is thread-safe."""

    concurrency: int
    """The number of threads that saturates the device."""

    def run_tiles(self, tiles: Tiles, min_confidence: float = 1.0) -> NetworkOutputs:
        """Run the network on each tile. Raises ModelError if any output contains NaN or infinity."""

    def optimize_for_latency(self) -> None: ...


def create_non_finite_error(tile_index: int) -> ModelError:
    """NaN meets no threshold, so without this error the part would pass."""
    return ModelError(f"Model output for tile {tile_index} contains NaN or infinity.")
