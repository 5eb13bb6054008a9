"""The GPU process: it owns the CUDA context, and batches the tiles of all its clients.

Whatever arrives while a batch runs forms the next batch, so the batch size grows with the load and no request
waits for others. Large frames and model loading run on their own threads.
"""

import hashlib
import mmap
import os
import select
import signal
import socket
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import torch

from flawgate.errors import ModelError
from flawgate.imaging.framing import Framing
from flawgate.inference.cuda.channel import Request, is_same_user, receive_message, send_message
from flawgate.inference.cuda.frames import FrameBuffer, can_decode_jpeg
from flawgate.inference.cuda.model import BatchOutputs, DeviceModel
from flawgate.inference.cuda.scaling import cut_device_tiles
from flawgate.inference.outputs import create_non_finite_error

IDLE_TIMEOUT_SECONDS = 15.0
"""How long the process and each model outlast their last client. It spans a service's start."""
HANG_TIMEOUT_SECONDS = 60

_POLL_INTERVAL_SECONDS = 1.0
_FRAME_THREAD_COUNT = 2

type _ModelKey = tuple[str, str]


class _Client:
    model: DeviceModel
    buffer: FrameBuffer
    tiles: np.ndarray

    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        self.model_key: _ModelKey | None = None

    def send_reply(self, value: Any, error: BaseException | None = None) -> None:
        with suppress(OSError):  # The main loop removes a client that has gone.
            send_message(self.connection, (error and (str(error) or repr(error)), value))


class GpuServer:
    def __init__(self, listener: socket.socket, device: str) -> None:
        self._listener, self._device = listener, device
        self._poller = select.epoll()
        self._poller.register(listener, select.EPOLLIN)
        self._clients: dict[int, _Client] = {}
        self._models: dict[_ModelKey, Future[DeviceModel]] = {}
        self._last_used: dict[_ModelKey, float] = {}
        # One thread, since a CUDA graph must not be captured while another is captured or destroyed.
        self._loader = ThreadPoolExecutor(1)
        self._frame_pool = ThreadPoolExecutor(_FRAME_THREAD_COUNT)
        self._frame_start_times: dict[_Client, float] = {}

    def serve_until_idle(self) -> None:
        next_check = last_client_time = time.monotonic()
        while True:
            self._handle_events()
            if (now := time.monotonic()) < next_check:
                continue
            next_check = now + _POLL_INTERVAL_SECONDS / 2
            # SIGALRM ends the process if this loop or a frame hangs, which fails the requests in flight.
            if now - min(self._frame_start_times.copy().values(), default=now) < _POLL_INTERVAL_SECONDS * 10:
                signal.alarm(HANG_TIMEOUT_SECONDS)
            self._unload_unused_models(now)
            if self._clients:
                last_client_time = now
            elif now - last_client_time > IDLE_TIMEOUT_SECONDS:
                return

    def _handle_events(self) -> None:
        requests: defaultdict[DeviceModel, list[tuple[_Client, int, float]]] = defaultdict(list)
        for descriptor, _ in self._poller.poll(_POLL_INTERVAL_SECONDS):
            if not (client := self._clients.get(descriptor)):
                self._accept_client()
                continue
            try:
                (kind, *arguments), descriptors = receive_message(client.connection)
            except OSError:
                # Not closed here: a frame thread may still reply, and the descriptor could be reused.
                self._poller.unregister(descriptor)
                del self._clients[descriptor]
                continue
            if kind == Request.RUN_TILES:
                requests[client.model].append((client, arguments[0], arguments[1]))
            elif kind == Request.ATTACH:
                self._attach_client(client, (arguments[0], arguments[1]), *descriptors)
            else:
                function = _run_frame if kind == Request.RUN_FRAME else _decode_jpeg
                self._frame_pool.submit(self._run_frame_job, client, partial(function, client, *arguments))
        for model, pending in requests.items():
            while pending:
                count = int(
                    np.cumsum([size for _, size, _ in pending]).searchsorted(model.max_batch_size + 1)
                )
                self._run_batch(model, pending[:count])
                del pending[:count]

    def _accept_client(self) -> None:
        connection, _ = self._listener.accept()
        if is_same_user(connection):
            self._clients[connection.fileno()] = _Client(connection)
            self._poller.register(connection, select.EPOLLIN)
        else:
            connection.close()

    def _attach_client(self, client: _Client, key: _ModelKey, memory_fd: int, onnx_fd: int) -> None:
        client.model_key, client.buffer = key, FrameBuffer(mmap.mmap(memory_fd, 0), self._device)
        future = self._models.get(key)
        if not future or (future.done() and future.exception()):
            content = os.pread(onnx_fd, os.fstat(onnx_fd).st_size, 0)
            future = self._models[key] = self._loader.submit(self._load_model, content, *key)
        os.close(memory_fd)
        os.close(onnx_fd)
        self._last_used[key] = time.monotonic()
        future.add_done_callback(partial(self._finish_attach, client))

    def _load_model(self, content: bytes, digest: str, framing_json: str) -> DeviceModel:
        if hashlib.sha256(content).hexdigest() != digest:
            raise ModelError("the ONNX file has changed since it was verified")
        can_decode_jpeg(self._device)  # Its first call is slow, and its result is cached.
        # Compiling runs each batch size once, which on the CPU would take minutes.
        max_batch_size = None if self._device == "cuda" else 4
        return DeviceModel(content, Framing.model_validate_json(framing_json), self._device, max_batch_size)

    def _finish_attach(self, client: _Client, future: Future[DeviceModel]) -> None:
        if error := future.exception():
            self._report_failure([client], error)
            return
        model = client.model = future.result()
        client.tiles = client.buffer.get_tiles(model.framing)
        client.send_reply((os.getpid(), model.max_batch_size, can_decode_jpeg(self._device)))

    def _unload_unused_models(self, now: float) -> None:
        self._last_used.update(
            {client.model_key: now for client in self._clients.values() if client.model_key}
        )
        for key in [key for key, last in self._last_used.items() if now - last > IDLE_TIMEOUT_SECONDS]:
            del self._last_used[key]
            # In a list, so that the loader's thread can drop the last reference.
            self._loader.submit(_release_model, [self._models.pop(key)], self._device)

    def _run_batch(self, model: DeviceModel, requests: list[tuple[_Client, int, float]]) -> None:
        tiles = [client.tiles[index] for client, count, _ in requests for index in range(count)]
        min_confidences = [min_confidence for _, count, min_confidence in requests for _ in range(count)]
        try:
            outputs = model.run_host_tiles(tiles, min_confidences)
        except Exception as error:
            self._report_failure([client for client, _, _ in requests], error)
            return
        _send_outputs(outputs, [(client, count) for client, count, _ in requests])

    def _run_frame_job(self, client: _Client, job: Callable[[], None]) -> None:
        self._frame_start_times[client] = time.monotonic()
        try:
            job()
        except Exception as error:
            self._report_failure([client], error)
        finally:
            del self._frame_start_times[client]

    def _report_failure(self, clients: list[_Client], error: BaseException) -> None:
        for client in clients:
            client.send_reply(None, error)
        if self._device == "cuda":
            try:
                torch.cuda.current_stream().synchronize()
            except Exception:
                # The error is sticky: only a new process gets a working CUDA context.
                os._exit(1)


def _release_model(references: list[Future[DeviceModel]], device: str) -> None:
    references.clear()
    if device == "cuda":
        torch.cuda.empty_cache()


def _decode_jpeg(client: _Client, byte_count: int) -> None:
    client.send_reply(client.buffer.decode_jpeg(byte_count))


def _run_frame(client: _Client, shape: tuple[int, ...], is_decoded: bool, min_confidence: float) -> None:
    image = client.buffer.take_decoded_frame() if is_decoded else client.buffer.upload_frame(shape)
    tiles = cut_device_tiles(image, client.model.framing)
    _send_outputs(client.model.run_device_tiles(tiles, min_confidence), [(client, len(tiles))])


def _send_outputs(batch: BatchOutputs, tile_counts: list[tuple[_Client, int]]) -> None:
    """Send each client the outputs of its own tiles."""
    (rows, tile_indices, outputs), is_finite = batch.result, batch.is_finite.tolist()
    row_offsets, start = tile_indices.searchsorted(np.arange(len(is_finite) + 1)).tolist(), 0
    for client, count in tile_counts:
        end = start + count
        if not all(is_finite[start:end]):
            client.send_reply(None, create_non_finite_error(is_finite.index(False, start) - start))
        else:
            own_rows = slice(row_offsets[start], row_offsets[end])
            own_indices = (tile_indices[own_rows] - start).tobytes()
            named = [(name, (count, *x.shape[1:]), x[start:end].tobytes()) for name, x in outputs.items()]
            client.send_reply((rows[own_rows].tobytes(), rows.shape[1], own_indices, named))
        start = end


def main() -> None:
    # A loading thread holds the GIL for seconds, and each batch has to reacquire it several times.
    sys.setswitchinterval(0.0001)
    torch.set_num_threads(1)
    torch.backends.cudnn.allow_tf32 = False  # float32 nodes must be computed as they were gated.
    try:
        GpuServer(socket.socket(fileno=int(sys.argv[1])), sys.argv[2]).serve_until_idle()
    finally:
        # Without waiting for the threads, so that the clients see the connections close at once.
        os._exit(0)


if __name__ == "__main__":
    main()
