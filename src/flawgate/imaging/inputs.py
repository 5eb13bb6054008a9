"""Reads an image that a caller gives as a path, encoded bytes, a PIL image or an array."""

import os
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from flawgate.errors import ImageError
from flawgate.imaging.decode import Frame, Orientation, read_frame, read_pillow_image, require_pixel_limit

type ImageInput = bytes | bytearray | memoryview | str | os.PathLike[str] | Image.Image | NDArray

_CHANNEL_COUNTS = (1, 3)


def read_input(image: ImageInput) -> Frame:
    """Return the upright image at its own bit depth. Raises ImageError."""
    match image := read_if_path(image):
        case bytes() | bytearray() | memoryview():
            return read_frame(bytes(image))
        case Image.Image():
            return read_pillow_image(image)
        case np.ndarray():
            return _read_array(image)
    raise ImageError(f"expected a path, bytes, a PIL image or a NumPy array, got {type(image).__name__}")


def read_if_path(image: ImageInput) -> ImageInput:
    """Return the file's content if `image` is a path, and otherwise `image`. Raises ImageError."""
    if not isinstance(image, str | os.PathLike):
        return image
    try:
        return Path(image).read_bytes()
    except OSError as error:
        raise ImageError(str(error)) from error


def _read_array(array: NDArray) -> Frame:
    """Guess neither scale nor layout: a wrong guess hides defects, and the part would pass."""
    if array.dtype not in (np.uint8, np.uint16):
        raise ImageError(
            f"the scale of an array of {array.dtype} is ambiguous. "
            "Pass uint8 values from 0 to 255, or the camera's raw uint16 values"
        )
    is_channel_last = array.ndim == 3 and array.shape[2] in _CHANNEL_COUNTS and array.shape[0] > 4
    if not array.size or not (array.ndim == 2 or is_channel_last):
        raise ImageError(
            f"the layout of an array of shape {array.shape} is ambiguous. "
            "Pass one image, as (height, width) for grey or (height, width, 3) for RGB"
        )
    require_pixel_limit(array.shape[1], array.shape[0])
    values = array[..., 0] if array.shape[2:] == (1,) else array
    # A copy, because a camera driver may reuse its buffer while the result is still in use.
    return Frame(np.array(values, order="C"), suffix="", orientation=Orientation())
