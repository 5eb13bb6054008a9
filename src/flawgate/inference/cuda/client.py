"""The CUDA back end as its callers see it. One GPU process runs the network for all of them.

The first caller starts that process, and it exits shortly after the last has gone. This module does not
import PyTorch, so a service worker stays small.
"""

import hashlib
import mmap
import os
import socket
import struct
import subprocess
import sys
import threading
import weakref
from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import cv2
import numpy as np

import flawgate
from flawgate.errors import ModelError
from flawgate.imaging.decode import MAX_PIXELS, Pixels, decode
from flawgate.imaging.framing import Framing
from flawgate.imaging.jpeg import JpegHeader, has_clean_scan, read_plain_jpeg_header
from flawgate.imaging.tiles import Tiles
from flawgate.inference.cuda.channel import (
    Request,
    create_memory_file,
    is_same_user,
    receive_message,
    send_message,
)
from flawgate.inference.devices import count_usable_cores
from flawgate.inference.outputs import NetworkOutputs

MIN_DEVICE_FRAME_PIXELS = 4_000_000
"""From this size a frame is decoded, scaled and tiled on the device. Smaller ones spread over the cores."""

_MAX_DECODER_ERROR = 3
"""In grey levels."""
_MAX_HOST_TILES = 16
_MAX_IDLE_FRAME_BYTES = 96 << 20
_MAX_DECODED_FRAMES = 8
_THREADS_PER_CORE = 4
_TIMEOUT = struct.pack("ll", 600, 0)
"""For a reply, including a model's load. The GPU process exits on its own when a batch hangs."""


class _Channel:
    """A connection and its shared memory, for one thread at a time."""

    def __init__(self, connection: socket.socket, byte_count: int) -> None:
        self.connection, self.descriptor = connection, create_memory_file()
        weakref.finalize(self, connection.close)
        weakref.finalize(self, os.close, self.descriptor)
        os.ftruncate(self.descriptor, byte_count)
        self.memory = mmap.mmap(self.descriptor, byte_count)

    def get_array(self, shape: Sequence[int]) -> Pixels:
        return np.ndarray(tuple(shape), np.uint8, self.memory)

    def call(self, request: tuple[Any, ...], descriptors: Sequence[int] = ()) -> Any:
        """Raises ModelError for an error reply, and OSError if the GPU process has gone."""
        send_message(self.connection, request, descriptors)
        (error, value), _ = receive_message(self.connection)
        if error:
            raise ModelError(error)
        return value


class GpuRuntime:
    """It is thread-safe. Tiles from all threads and processes share batches.

    Attributes:
        process_id: Of the GPU process.
    """

    def __init__(
        self, onnx_path: Path, framing: Framing, core_count: int | None = None, device: str = "cuda"
    ) -> None:
        """Load the network in the GPU process, unless it is there already. `device` is "cpu" in tests."""
        self.concurrency = _THREADS_PER_CORE * (core_count or count_usable_cores())
        self._device, self._tile_shape = device, (framing.height, framing.width, 3)
        # Kept open, so that a restarted GPU process can load a model that the cache has since evicted.
        self._onnx_file = onnx_path.open("rb")
        weakref.finalize(self, self._onnx_file.close)
        self._model_key = (
            hashlib.file_digest(self._onnx_file, "sha256").hexdigest(),
            framing.model_dump_json(),
        )
        self._tile_channels: deque[_Channel] = deque()
        self._frame_channels: deque[_Channel] = deque(maxlen=1)
        self._verified_samplings: set[bytes] = set()
        self._decoded_frames: dict[int, list[_Channel]] = {}
        channel, (self.process_id, max_batch_size, self._has_jpeg_decoder) = self._open_channel(0)
        self._max_host_tiles = min(_MAX_HOST_TILES, max_batch_size)
        self._tile_channels.append(channel)

    def run_tiles(self, tiles: Tiles, min_confidence: float = 1.0) -> NetworkOutputs:
        image, count = tiles.image, len(tiles)
        if count <= self._max_host_tiles and image.size < 3 * MIN_DEVICE_FRAME_PIXELS:
            channel = self._acquire_channel(self._tile_channels, 0)
            destination = channel.get_array((count, *self._tile_shape))
            for index in range(count):
                tiles.write_pixels(index, destination[index])
            reply = self._call(channel, (Request.RUN_TILES, count, float(min_confidence)))
            self._tile_channels.append(channel)
        elif decoding_channel := self._take_decoding_channel(image):
            reply = self._call(
                decoding_channel, (Request.RUN_FRAME, image.shape, True, float(min_confidence))
            )
        else:
            channel = self._acquire_channel(self._frame_channels, image.nbytes)
            channel.get_array(image.shape)[:] = image
            reply = self._call(channel, (Request.RUN_FRAME, image.shape, False, float(min_confidence)))
            self._release_frame_channel(channel)
        rows, row_length, tile_indices, outputs = reply
        return NetworkOutputs(
            np.frombuffer(rows, np.float32).reshape(-1, row_length),
            np.frombuffer(tile_indices, np.intp),
            {name: np.frombuffer(values, np.float32).reshape(shape) for name, shape, values in outputs},
        )

    def verify_jpeg_decoder(self, contents: Iterable[bytes]) -> None:
        """Enable the device's decoder for each chroma subsampling at which it matches the host's.

        The host's decoder was gated. Decoders differ in rounding, and much more in how they upsample chroma.
        """
        is_matching: dict[bytes, bool] = {}
        for content in contents if self._has_jpeg_decoder else ():
            if header := read_plain_jpeg_header(content):
                pixels = self._decode_on_device(content, header)
                is_close = (
                    pixels is not None and cv2.absdiff(pixels, decode(content)).max() <= _MAX_DECODER_ERROR
                )
                is_matching[header.sampling] = is_matching.get(header.sampling, True) and bool(is_close)
        self._verified_samplings = {sampling for sampling, matches in is_matching.items() if matches}

    def decode_jpeg(self, content: bytes) -> Pixels | None:
        """Return read-only pixels from the device's decoder, or None for a file that it does not take."""
        header = read_plain_jpeg_header(content)
        if not header or header.sampling not in self._verified_samplings:
            return None
        if not MIN_DEVICE_FRAME_PIXELS <= header.width * header.height <= MAX_PIXELS:
            return None
        return self._decode_on_device(content, header)

    def optimize_for_latency(self) -> None:
        """A tile that arrives alone runs at once already."""

    def _decode_on_device(self, content: bytes, header: JpegHeader) -> Pixels | None:
        # A caller that keeps its results would otherwise hold a connection and pinned memory for each.
        if len(self._decoded_frames) >= _MAX_DECODED_FRAMES + self.concurrency:
            return None
        if not has_clean_scan(content, header):
            return None
        shape = (header.height, header.width, 3)
        channel = self._acquire_channel(self._frame_channels, max(len(content), int(np.prod(shape))))
        channel.memory[: len(content)] = content
        if self._call(channel, (Request.DECODE_JPEG, len(content))) != shape:
            return None
        pixels = channel.get_array(shape)
        pixels.flags.writeable = False
        self._decoded_frames[id(pixels)] = [channel]
        weakref.finalize(pixels, self._release_decoded_frame, id(pixels), channel, self.process_id)
        return pixels

    def _take_decoding_channel(self, image: Pixels) -> _Channel | None:
        """Return the channel whose frame is on the device, only once, since a channel is not thread-safe."""
        with suppress(KeyError, IndexError):
            return self._decoded_frames[id(image)].pop()
        return None

    def _release_decoded_frame(self, key: int, channel: _Channel, process_id: int) -> None:
        del self._decoded_frames[key]
        if process_id == self.process_id:
            self._release_frame_channel(channel)

    def _release_frame_channel(self, channel: _Channel) -> None:
        if len(channel.memory) <= _MAX_IDLE_FRAME_BYTES and channel.connection.fileno() >= 0:
            self._frame_channels.append(channel)

    def _acquire_channel(self, idle_channels: deque[_Channel], byte_count: int) -> _Channel:
        with suppress(IndexError):
            if len((channel := idle_channels.pop()).memory) >= byte_count:
                return channel
        channel, (self.process_id, _, _) = self._open_channel(byte_count)
        return channel

    def _call(self, channel: _Channel, request: tuple[Any, ...]) -> Any:
        try:
            return channel.call(request)
        except ModelError:
            raise
        except BaseException as error:
            # A reply may still arrive, and the channel's next request would take it for its own.
            channel.connection.close()
            if not isinstance(error, OSError):
                raise
            self._tile_channels.clear()
            self._frame_channels.clear()
            raise ModelError(
                f"The GPU process did not reply: {error}. The next image restarts it."
            ) from error

    def _open_channel(self, byte_count: int) -> tuple[_Channel, Any]:
        # Pages of shared memory are allocated only once they are written.
        byte_count = byte_count or _MAX_HOST_TILES * int(np.prod(self._tile_shape))
        for is_last_attempt in (False, True):
            try:
                channel = _Channel(_connect_to_gpu_process(self._device), byte_count)
                descriptors = channel.descriptor, self._onnx_file.fileno()
                return channel, channel.call((Request.ATTACH, *self._model_key), descriptors)
            except OSError as error:
                # The first attempt can reach a GPU process that is just exiting.
                if is_last_attempt:
                    raise ModelError(f"the GPU process did not start: {error}") from error
        raise AssertionError


def compute_address(device: str) -> bytes:
    """Return the abstract socket address that one user's processes share within a container or a service."""
    scope = (
        os.geteuid(),
        Path("/proc/self/cgroup").read_text(),
        Path("/proc/self/ns/pid").readlink(),
        (sys.prefix, flawgate.__version__, os.path.realpath(__file__)),
        (device, os.environ.get("CUDA_VISIBLE_DEVICES")),
    )
    return b"\0flawgate-gpu-" + hashlib.sha256(repr(scope).encode()).hexdigest()[:32].encode()


def _connect_to_gpu_process(device: str) -> socket.socket:
    address = compute_address(device)
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        try:
            # Binding is atomic, so of several callers exactly one starts the process.
            listener.bind(address)
        except OSError:
            pass
        else:
            listener.listen(socket.SOMAXCONN)
            _start_gpu_process(listener, device)
    connection = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    try:
        connection.setblocking(True)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, _TIMEOUT)
        connection.connect(address)
        if not is_same_user(connection):
            raise PermissionError("another user's process holds its socket address")
    except OSError:
        connection.close()
        raise
    return connection


def _start_gpu_process(listener: socket.socket, device: str) -> None:
    # It outlives this process, so it shares neither its session nor its standard streams.
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", "flawgate.inference.cuda.server", str(listener.fileno()), device],
        pass_fds=[listener.fileno()],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(os.path.isabs, sys.path))},
        cwd="/",
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    threading.Thread(target=process.wait, name="gpu-process-reaper", daemon=True).start()
