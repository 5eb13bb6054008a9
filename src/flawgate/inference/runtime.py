"""The CPU back end: runs an exported network on OpenVINO."""

import math
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flawgate.imaging.decode import Pixels
from flawgate.imaging.framing import Framing
from flawgate.imaging.tiles import Tiles
from flawgate.inference.devices import count_usable_cores
from flawgate.inference.outputs import (
    BOXES_OUTPUT,
    CONFIDENCE_MARGIN,
    NetworkOutputs,
    Rows,
    create_non_finite_error,
)

# OpenVINO's model converter reports usage as it is imported. The runtime works without it.
sys.modules.setdefault("openvino.tools.ovc", None)  # type: ignore[arg-type]
import openvino  # noqa: E402

_CONTENTION_BACKOFF_SECONDS = 0.25
_SLOWDOWN_BACKOFF_SECONDS = 5.0
_NO_ROWS = np.empty((0, 5), np.float32)


def read_network(file: Path, framing: Framing) -> Any:
    """Read an ONNX or OpenVINO file, and fix its input shape to one tile."""
    network = openvino.Core().read_model(file)
    network.reshape([1, framing.height, framing.width, 3])
    return network


class _Request:
    """An OpenVINO request, with views of its tensors. Their shapes are static, so they never move."""

    def __init__(self, compiled: Any) -> None:
        self.request = compiled.create_infer_request()
        self.input = self.request.get_input_tensor().data[0]
        self.input[:] = 0
        self._outputs = [tensor.data[0] for tensor in self.request.output_tensors]

    def wait_for_outputs(self) -> list[NDArray]:
        """Return views of the outputs, which the request's next run overwrites."""
        self.request.wait()
        return self._outputs


type _Loader = Callable[[Pixels], object]
"""Writes a tile into the given network input."""


class Runtime:
    """Runs each tile on one core, which maximizes throughput. It is thread-safe."""

    def __init__(self, network: Path | Any, framing: Framing, cores: int | None = None) -> None:
        """`network` is a file, or the result of `read_network`."""
        self._network = read_network(network, framing) if isinstance(network, Path) else network
        self._core_count = cores or count_usable_cores()
        # One more than the cores, so that none is idle while Python processes a result.
        self.concurrency = self._core_count + 1
        self._compiled = self._compile_network(stream_count=self._core_count)
        self._output_names = [
            BOXES_OUTPUT if BOXES_OUTPUT in output.names else min(output.names, default=BOXES_OUTPUT)
            for output in self._network.outputs
        ]
        # OpenVINO initializes its NumPy binding on first use, and deadlocks if two threads do that at once.
        self._idle_requests = deque([_Request(self._compiled)])
        self._callers: deque[None] = deque()
        self._all_cores: _AllCoresRequest | None = None

    def __call__(self, tile: Pixels) -> Rows:
        """Return the network's first output for one tile."""
        return self.run([tile])[0]

    def run(self, tiles: Iterable[Pixels]) -> list[Rows]:
        """Return the network's first output for each tile."""
        loaders = (partial(np.copyto, src=tile) for tile in tiles)
        return self._run_parallel(loaders, lambda _, arrays: arrays[0].copy())

    def run_tiles(self, tiles: Tiles, min_confidence: float = 1.0) -> NetworkOutputs:
        select = partial(self._select_outputs, min_confidence - CONFIDENCE_MARGIN)
        if len(tiles) == 1:
            rows, outputs = self._run_single(partial(tiles.write_pixels, 0), select)
            return NetworkOutputs(rows, np.zeros(len(rows), np.intp), outputs)
        results = self._run_parallel((partial(tiles.write_pixels, i) for i in range(len(tiles))), select)
        return NetworkOutputs(
            np.concatenate([rows for rows, _ in results]),
            np.repeat(np.arange(len(tiles)), [len(rows) for rows, _ in results]),
            {name: np.concatenate([outputs[name] for _, outputs in results]) for name in results[0][1]},
        )

    def optimize_for_latency(self) -> None:
        """Give all cores to a tile that arrives alone, provided that the results are bit-identical."""
        if self._core_count > 1:
            probe = np.random.default_rng(0).integers(96, 160, self._idle_requests[0].input.shape, np.uint8)
            arguments = partial(np.copyto, src=probe), lambda _, arrays: [array.copy() for array in arrays]
            self._run_single(*arguments)  # The first call is slow.
            start = time.monotonic()
            expected = self._run_single(*arguments)
            one_core_seconds = time.monotonic() - start
            all_cores = _AllCoresRequest(_Request(self._compile_network(stream_count=1)), one_core_seconds)
            if all(map(np.array_equal, all_cores.run_tile(arguments[0]), expected)):
                self._all_cores = all_cores

    def _select_outputs(
        self, lower_bound: float, tile_index: int, arrays: list[NDArray]
    ) -> tuple[Rows, dict[str, NDArray]]:
        rows, outputs = _NO_ROWS, {}
        for name, array in zip(self._output_names, arrays, strict=True):
            if not math.isfinite(array.sum()):
                raise create_non_finite_error(tile_index)
            if name == BOXES_OUTPUT:
                # Copied, since a reduction along a short last axis is ten times as slow.
                top_confidences = array[:, 4:].T.copy().max(axis=0, initial=0)
                rows = array.take((top_confidences >= lower_bound).nonzero()[0], 0)
            else:
                outputs[name] = array[None].copy()
        return rows, outputs

    def _run_single[T](self, load: _Loader, read: Callable[[int, list[NDArray]], T]) -> T:
        self._callers.append(None)
        try:
            if self._all_cores and len(self._callers) == 1 and self._all_cores.is_enabled():
                return read(0, self._all_cores.run_tile(load))
            return self._finish_request(self._start_request(load), 0, read)
        finally:
            if self._all_cores and len(self._callers) > 1:
                self._all_cores.disable(_CONTENTION_BACKOFF_SECONDS)
            self._callers.pop()

    def _run_parallel[T](
        self, loaders: Iterable[_Loader], read: Callable[[int, list[NDArray]], T]
    ) -> list[T]:
        results: list[T] = []
        running: deque[_Request] = deque()
        try:
            for load in loaders:
                running.append(self._start_request(load))
                if len(running) > self._core_count:
                    results.append(self._finish_request(running.popleft(), len(results), read))
            while running:
                results.append(self._finish_request(running.popleft(), len(results), read))
        finally:
            for request in running:
                request.wait_for_outputs()
        return results

    def _start_request(self, load: _Loader) -> _Request:
        try:
            request = self._idle_requests.pop()
        except IndexError:
            request = _Request(self._compiled)
        load(request.input)
        request.request.start_async()
        return request

    def _finish_request[T](
        self, request: _Request, tile_index: int, read: Callable[[int, list[NDArray]], T]
    ) -> T:
        result = read(tile_index, request.wait_for_outputs())
        self._idle_requests.append(request)
        return result

    def _compile_network(self, stream_count: int) -> Any:
        settings = {
            # By default OpenVINO uses bfloat16 on some processors, whose results were not gated.
            "INFERENCE_PRECISION_HINT": "f32",
            "INFERENCE_NUM_THREADS": self._core_count,
            "NUM_STREAMS": stream_count,
            "ENABLE_HYPER_THREADING": stream_count > 1,
            # Other workers share these cores, and each would pin itself to the same ones.
            "ENABLE_CPU_PINNING": False,
        }
        return openvino.Core().compile_model(self._network, "CPU", settings)


class _AllCoresRequest:
    """For one caller at a time. Its threads synchronize, so it is slower than one core on a busy machine."""

    def __init__(self, request: _Request, one_core_seconds: float) -> None:
        self._request, self._one_core_seconds = request, one_core_seconds
        self._mean_seconds = self._disabled_until = 0.0

    def is_enabled(self) -> bool:
        return time.monotonic() >= self._disabled_until

    def disable(self, seconds: float) -> None:
        self._disabled_until = max(self._disabled_until, time.monotonic() + seconds)

    def run_tile(self, load: _Loader) -> list[NDArray]:
        """Return views of the outputs, which the next call overwrites."""
        start = time.monotonic()
        load(self._request.input)
        self._request.request.start_async()
        outputs = self._request.wait_for_outputs()
        self._mean_seconds += 0.1 * (time.monotonic() - start - self._mean_seconds)
        if self._mean_seconds > 1.25 * self._one_core_seconds:
            self._mean_seconds = 0.0
            self.disable(_SLOWDOWN_BACKOFF_SECONDS)
        return outputs
