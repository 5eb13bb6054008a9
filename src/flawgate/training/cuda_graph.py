"""Replays a training step as a CUDA graph: one launch in place of a thousand or more."""

from collections.abc import Callable

import torch
from torch import Tensor

_EAGER_CALL_COUNT = 2
"""Calls before a capture, in which libraries and the optimiser allocate their state."""


class CudaGraphRunner:
    """Calls `function` with CUDA copies of host tensors. A change in their shapes starts a new capture."""

    def __init__(self, function: Callable[..., None]) -> None:
        self._function = function
        self._inputs: list[Tensor] = []
        self._graph: torch.cuda.CUDAGraph | None = None
        self._eager_call_count = 0
        self._capture_stream = torch.cuda.Stream()
        self._previous_call = torch.cuda.Event()

    def __call__(self, *host_tensors: Tensor) -> None:
        if [tensor.shape for tensor in host_tensors] != [tensor.shape for tensor in self._inputs]:
            self._previous_call.synchronize()
            self._inputs = [torch.empty_like(tensor, device="cuda") for tensor in host_tensors]
            self._graph, self._eager_call_count = None, 0
        for target, source in zip(self._inputs, host_tensors, strict=True):
            target.copy_(source.pin_memory(), non_blocking=True)
        if self._eager_call_count < _EAGER_CALL_COUNT:
            self._run_eagerly()
        else:
            self._graph = self._graph or self._capture_graph()
            self._graph.replay()
        # The host stays at most one call ahead. That bounds pinned memory, and the GPU always has work.
        self._previous_call.synchronize()
        self._previous_call.record()

    def _run_eagerly(self) -> None:
        self._capture_stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._capture_stream):
            self._function(*self._inputs)
        torch.cuda.current_stream().wait_stream(self._capture_stream)
        self._eager_call_count += 1

    def _capture_graph(self) -> torch.cuda.CUDAGraph:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=self._capture_stream):
            self._function(*self._inputs)
        return graph
