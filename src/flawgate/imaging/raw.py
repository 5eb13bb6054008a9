"""Raw camera buffers, in GenICam's pixel formats."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from flawgate.errors import ImageError

# The bits of a sample, and the samples of a pixel. Over 8 bits, a sample is two bytes, little-endian.
PIXEL_FORMATS = {"Mono8": (8, 1), "Mono12": (12, 1), "Mono16": (16, 1), "RGB8": (8, 3)}


class RawFormat(NamedTuple):
    """The layout of a buffer whose rows run from top to bottom, with no padding."""

    pixel_format: str
    width: int
    height: int

    def read_array(self, buffer: bytes) -> NDArray:
        """Return a view of `buffer`. Raises ImageError if its size or its values contradict this format."""
        bit_count, channel_count = PIXEL_FORMATS[self.pixel_format]
        dtype = np.dtype("u1" if bit_count == 8 else "<u2")
        expected_size = self.width * self.height * channel_count * dtype.itemsize
        if len(buffer) != expected_size:
            raise ImageError(
                f"{self.width}×{self.height} pixels of {self.pixel_format} are {expected_size} bytes, "
                f"got {len(buffer)}. Packed formats and row padding are not supported"
            )
        array = np.frombuffer(buffer, dtype).reshape(self.height, self.width, channel_count)
        if bit_count < 8 * dtype.itemsize and (maximum := array.max()) >> bit_count:
            raise ImageError(
                f"{self.pixel_format} values are under {2**bit_count}, got {maximum}. "
                "Send each in the low bits of two little-endian bytes"
            )
        return array[..., 0] if channel_count == 1 else array

    def encode_png(self, buffer: bytes) -> bytes:
        """Return `buffer` as a PNG file with the same values. Raises ImageError."""
        array = self.read_array(buffer)
        return cv2.imencode(".png", array if array.ndim == 2 else array[..., ::-1])[1].tobytes()
