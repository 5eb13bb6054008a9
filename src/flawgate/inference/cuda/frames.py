"""Moves large frames between a client's shared memory and the device, and decodes JPEG files there."""

import io
import mmap
import weakref
from functools import cache

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from flawgate.imaging.decode import Pixels
from flawgate.imaging.framing import Framing


class FrameBuffer:
    """One client's shared memory, for one thread at a time."""

    def __init__(self, memory: mmap.mmap, device: str) -> None:
        self._bytes, self._device = torch.frombuffer(memory, dtype=torch.uint8), device
        self._is_pinned = device != "cuda"
        self._decoded_frame: Tensor | None = None

    def get_tiles(self, framing: Framing) -> Pixels:
        """Return a view of the memory as whole tiles."""
        tile_bytes = framing.height * framing.width * 3
        values = self._bytes.numpy()[: len(self._bytes) // tile_bytes * tile_bytes]
        return values.reshape(-1, framing.height, framing.width, 3)

    def upload_frame(self, shape: tuple[int, ...]) -> Tensor:
        return self._get_frame(shape).to(self._device)

    def decode_jpeg(self, byte_count: int) -> tuple[int, ...] | None:
        """Replace the file by its pixels, and keep them on the device too. Return their shape, or None."""
        try:
            frame = _decode_jpeg(self._bytes[:byte_count], self._device)
        except RuntimeError:
            # The client's decoder then reads the file, or names its error.
            return None
        self._get_frame(frame.shape).copy_(frame)
        self._decoded_frame = frame
        return tuple(frame.shape)

    def take_decoded_frame(self) -> Tensor:
        frame, self._decoded_frame = self._decoded_frame, None
        assert frame is not None
        return frame

    def _get_frame(self, shape: tuple[int, ...]) -> Tensor:
        if not self._is_pinned:
            # The GPU copies pinned memory directly, several times as fast.
            torch.cuda.check_error(
                torch.cuda.cudart().cudaHostRegister(self._bytes.data_ptr(), len(self._bytes), 0)
            )
            weakref.finalize(self, _unpin_memory, self._bytes)
            self._is_pinned = True
        return self._bytes[: int(np.prod(shape))].view(shape)


@cache
def can_decode_jpeg(device: str) -> bool:
    """Return whether torchvision is installed with a working decoder for `device`."""
    content = io.BytesIO()
    Image.new("RGB", (64, 64)).save(content, "JPEG")
    try:
        _decode_jpeg(torch.frombuffer(bytearray(content.getvalue()), dtype=torch.uint8), device)
    except (ImportError, RuntimeError):
        return False
    return True


def _decode_jpeg(content: Tensor, device: str) -> Tensor:
    from torchvision.io import ImageReadMode, decode_jpeg

    return decode_jpeg(content, ImageReadMode.RGB, device).permute(1, 2, 0).contiguous()


def _unpin_memory(memory: Tensor) -> None:
    torch.cuda.cudart().cudaHostUnregister(memory.data_ptr())
