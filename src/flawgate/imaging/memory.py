"""Estimates the memory that inspecting an image takes, from its header, for admission control."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, PngImagePlugin, TiffImagePlugin

from flawgate.imaging.decode import has_16_bit_colour, open_image, require_pixel_limit, translate_errors
from flawgate.imaging.framing import Framing
from flawgate.imaging.jpeg import read_plain_jpeg_header

_PIXEL_BYTES = 3
_FIXED_BYTES = 2 << 20
_ROW_BUFFER_BYTES = 64
"""For each pixel of a row: the decoders' row buffers, and one converted strip of at least a row."""
_CANDIDATE_BYTES_PER_SCALED_PIXEL = 3
"""Box candidates at the lowest confidence threshold, and the network's outputs for each tile."""
_MAX_DEFLATE_RATIO = 1032


class ImageHeader(NamedTuple):
    """The stored size of an image, before any EXIF rotation."""

    width: int
    height: int
    decoding_bytes: int
    """An upper bound on the memory that decoding takes at its peak, without the encoded file."""


def read_header(image: bytes | NDArray) -> ImageHeader:
    """Read an encoded file's header, or an array's shape. Raises the ImageError that decoding would."""
    if isinstance(image, np.ndarray):
        height, width = image.shape[:2]
        require_pixel_limit(width, height)
        return ImageHeader(width, height, image.nbytes + image.size + _PIXEL_BYTES * width * height)
    if jpeg := read_plain_jpeg_header(image):
        require_pixel_limit(jpeg.width, jpeg.height)
        stored_bytes = 1 if jpeg.channel_count == 1 else 4
        return ImageHeader(jpeg.width, jpeg.height, (stored_bytes + _PIXEL_BYTES) * jpeg.width * jpeg.height)
    with translate_errors(), open_image(image) as opened:
        return ImageHeader(opened.width, opened.height, _estimate_decoding_bytes(opened, image))


def estimate_peak_bytes(image: bytes | NDArray, framing: Framing) -> int:
    """Return an upper bound on the memory that inspecting `image` allocates. No pixel is decoded.

    Args:
        image: An encoded file, or an array of raw values. Its own bytes are not counted.
        framing: The model's framing.

    Raises:
        ImageError: The header is unreadable, or exceeds the limit on pixels.
    """
    width, height, decoding_bytes = read_header(image)
    pixel_count, scale = width * height, framing.scale_for(width, height)
    scaled_count = max(width * scale, framing.width) * max(height * scale, framing.height)
    scaled_pixel_bytes = _CANDIDATE_BYTES_PER_SCALED_PIXEL + (0 if scale == 1 else _PIXEL_BYTES + 1)
    # The pixels, and their copy in the memory that a GPU process shares.
    analysis_bytes = 2 * _PIXEL_BYTES * pixel_count + int(scaled_pixel_bytes * scaled_count)
    return _FIXED_BYTES + _ROW_BUFFER_BYTES * max(width, height) + max(decoding_bytes, analysis_bytes)


def _estimate_decoding_bytes(image: Image.Image, content: bytes) -> int:
    pixel_count = image.width * image.height
    # Buffers are summed, since the allocator may keep a freed one resident.
    if has_16_bit_colour(image):
        # Pillow's image, then OpenCV's and its NumPy copy of 6 bytes each, and a TIFF's strip.
        pixel_bytes = 20 if image.format == "TIFF" else 16
    elif image.mode.startswith(("I", "F")):
        # Pillow's image, then 16 bits, then 8, then RGB.
        pixel_bytes = 4 + 2 + 1 + _PIXEL_BYTES
    else:
        pixel_bytes = (2 if image.mode == "L" else 4) + _PIXEL_BYTES
    extra_bytes = 0
    match image.format:
        case "JPEG" | "MPO":
            # A file with several scans keeps a 16-bit coefficient for each sample.
            pixel_bytes += 2 * len(image.getbands())
        case "WEBP":
            # Two canvases, the lossless decoder's buffer and the frame's bytes.
            pixel_bytes += 16
        case "PNG":
            extra_bytes = min(_MAX_DEFLATE_RATIO * len(content), PngImagePlugin.MAX_TEXT_MEMORY)
            extra_bytes *= b"zTXt" in content or b"iTXt" in content
        case "TIFF":
            assert isinstance(image, TiffImagePlugin.TiffImageFile)
            # A rotated copy, and libtiff's buffer for one strip or tile, which may exceed the image.
            tags = image.tag_v2
            tile_size = tags.get(TiffImagePlugin.TILEWIDTH, 0), tags.get(TiffImagePlugin.TILELENGTH, 0)
            strip_pixels = (
                min(tags.get(TiffImagePlugin.ROWSPERSTRIP, image.height), image.height) * image.width
            )
            block_pixels = max(int(tile_size[0]) * int(tile_size[1]), strip_pixels)
            block_pixel_bytes = max(4, sum(tags.get(TiffImagePlugin.BITSPERSAMPLE, (8,))) // 4)
            extra_bytes = 4 * pixel_count + block_pixel_bytes * block_pixels + len(content)
    return pixel_bytes * pixel_count + extra_bytes
