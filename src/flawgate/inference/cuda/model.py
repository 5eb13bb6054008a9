"""A network in float16 on one device. On a GPU each batch size is captured as a CUDA graph."""

import threading
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from flawgate.imaging.decode import Pixels
from flawgate.imaging.framing import Framing
from flawgate.inference.cuda.program import Graph, Program
from flawgate.inference.outputs import BOXES_OUTPUT, CONFIDENCE_MARGIN, NetworkOutputs

_MAX_BATCH_SIZE = 128
_MAX_BATCH_PIXELS = _MAX_BATCH_SIZE * 256 * 256


class BatchOutputs(NamedTuple):
    result: NetworkOutputs
    is_finite: NDArray[np.bool_]
    """For each tile, whether all of its outputs are finite."""


class _DeviceOutputs(NamedTuple):
    rows: Tensor
    top_confidences: Tensor
    per_tile: Tensor
    """For each tile the sum of all its values, then its other outputs, flattened for a single copy."""


class DeviceModel:
    """It is thread-safe.

    Attributes:
        max_batch_size: A batch is padded to the next power of two, up to this one.
    """

    def __init__(
        self, onnx_content: bytes, framing: Framing, device: str, max_batch_size: int | None = None
    ) -> None:
        limit = max_batch_size or min(_MAX_BATCH_SIZE, _MAX_BATCH_PIXELS // (framing.width * framing.height))
        sizes = [1 << power for power in reversed(range(max(1, limit).bit_length()))]
        self.framing, self.device, self.max_batch_size = framing, device, sizes[0]
        self._lock, is_cuda = threading.Lock(), device == "cuda"
        self._output_shapes: dict[str, tuple[int, ...]] = {}
        self._passes: dict[int, Callable[[], _DeviceOutputs]] = {}
        shape = (self.max_batch_size, framing.height, framing.width, 3)
        self._staging = torch.zeros(shape, dtype=torch.uint8, pin_memory=is_cuda)
        # No other work uses a high-priority stream, so the model in service runs on during the capture.
        stream = torch.cuda.Stream(priority=-1) if is_cuda else None
        with torch.cuda.stream(stream) if stream else nullcontext():
            graph = Graph(onnx_content, device, torch.float16)
            self._pixels = torch.zeros(shape, dtype=torch.uint8, device=device)
            # One batch runs at a time, so all sizes share the memory of the largest.
            pool = torch.cuda.graph_pool_handle() if is_cuda else None
            for size in sizes:
                pixels = self._pixels[:size]
                forward = partial(_run_program, graph.compile_program(pixels), pixels, self._output_shapes)
                self._passes[size] = _CudaGraphRunner(forward, stream, pool) if is_cuda else forward
        if stream:
            stream.synchronize()

    def run_host_tiles(self, tiles: Sequence[Pixels], min_confidences: Sequence[float]) -> BatchOutputs:
        """Run up to `max_batch_size` tiles, each with its own minimum confidence."""
        count = len(tiles)
        lower_bounds = torch.tensor(min_confidences).sub_(CONFIDENCE_MARGIN)[:, None].to(self.device)
        with self._lock:
            staging = self._staging.numpy()
            for index, tile in enumerate(tiles):
                staging[index] = tile
            self._pixels[:count].copy_(self._staging[:count], non_blocking=True)
            return self._download_outputs(self._run_batch(count), lower_bounds)

    def run_device_tiles(self, tiles: Tensor, min_confidence: float) -> BatchOutputs:
        """Run any number of tiles. The host waits for the device only after the last batch is queued."""
        batches = []
        for batch in tiles.split(self.max_batch_size):
            with self._lock:
                self._pixels[: len(batch)].copy_(batch)
                batches.append([output.clone() for output in self._run_batch(len(batch))])
        outputs = _DeviceOutputs(*map(torch.cat, zip(*batches, strict=True)))
        return self._download_outputs(outputs, min_confidence - CONFIDENCE_MARGIN)

    def _run_batch(self, count: int) -> _DeviceOutputs:
        outputs = self._passes[1 << (count - 1).bit_length()]()
        return _DeviceOutputs(*(output[:count] for output in outputs))

    def _download_outputs(self, outputs: _DeviceOutputs, lower_bounds: Tensor | float) -> BatchOutputs:
        """Only the rows that reach `lower_bounds` leave the device."""
        indices = (outputs.top_confidences >= lower_bounds).flatten().nonzero()[:, 0]
        rows = outputs.rows.flatten(0, 1).index_select(0, indices).cpu().numpy()
        tile_indices = indices.cpu().numpy() // max(1, outputs.rows.shape[1])
        per_tile, offset, named = outputs.per_tile.cpu().numpy(), 1, {}
        for name, shape in self._output_shapes.items():
            size = int(np.prod(shape))
            named[name] = per_tile[:, offset : offset + size].reshape(len(per_tile), *shape)
            offset += size
        return BatchOutputs(NetworkOutputs(rows, tile_indices, named), np.isfinite(per_tile[:, 0]))


def _run_program(program: Program, pixels: Tensor, output_shapes: dict[str, Any]) -> _DeviceOutputs:
    """Also record the shape of each output but the boxes in `output_shapes`."""
    outputs = program(pixels)
    rows = outputs.pop(BOXES_OUTPUT, None)
    if rows is None or rows.shape[2] == 4:  # The network has no classes.
        rows = torch.zeros((len(pixels), 0, 5), device=pixels.device)
    output_shapes.update({name: tuple(output.shape[1:]) for name, output in outputs.items()})
    flattened = [output.reshape(len(pixels), -1) for output in outputs.values()]
    total = sum((output.sum(1) for output in flattened), rows.sum((1, 2)))
    return _DeviceOutputs(
        rows.contiguous(), rows[..., 4:].amax(-1), torch.cat([total[:, None], *flattened], 1)
    )


class _CudaGraphRunner:
    """Captures `forward` as a CUDA graph, and replays it on each call."""

    def __init__(self, forward: Callable[[], _DeviceOutputs], stream: Any, pool: Any) -> None:
        # Kept, since the graph reads its constants by address.
        self._forward = forward
        forward()  # Libraries initialize on their first call, which cannot be captured.
        self._graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self._graph, pool=pool, stream=stream, capture_error_mode="thread_local"):
            self._outputs = forward()

    def __call__(self) -> _DeviceOutputs:
        self._graph.replay()
        return self._outputs
