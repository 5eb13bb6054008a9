"""The fast path for plain JPEG files, as industrial cameras write them. Pillow's libjpeg decodes them."""

import re
import struct
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

END_OF_IMAGE = b"\xff\xd9"

_START_OF_IMAGE = b"\xff\xd8"
_BASELINE_FRAME, _START_OF_SCAN = 0xFFC0, 0xFFDA
# Huffman and quantization tables, restart interval, JFIF and comment. None changes orientation or colour.
_PLAIN_SEGMENTS = frozenset({0xFFC4, 0xFFDB, 0xFFDD, 0xFFE0, 0xFFFE})
_MAX_SEGMENTS = 32
_MARKER = re.compile(rb"\xff[^\x00\xd0-\xd7]")
_SEGMENT, _FRAME = struct.Struct(">HH"), struct.Struct(">BHHB")


class JpegHeader(NamedTuple):
    width: int
    height: int
    channel_count: int
    sampling: bytes
    """Each channel's sampling factors, which give the chroma subsampling."""
    scan_offset: int
    """Where the entropy-coded data starts."""


def read_plain_jpeg_header(content: bytes) -> JpegHeader | None:
    """Return None unless `content` starts as a single-scan, 8-bit, grey or colour JPEG without metadata."""
    if not content.startswith(_START_OF_IMAGE):
        return None
    offset, frame, sampling = 2, None, b""
    try:
        for _ in range(_MAX_SEGMENTS):
            marker, length = _SEGMENT.unpack_from(content, offset)
            if marker == _START_OF_SCAN and frame:
                bit_count, height, width, channel_count = frame
                is_single_scan = content[offset + 4] == channel_count
                if bit_count == 8 and channel_count in (1, 3) and is_single_scan and width and height:
                    return JpegHeader(width, height, channel_count, sampling, offset + 2 + length)
            if marker == _BASELINE_FRAME and not frame:
                frame = _FRAME.unpack_from(content, offset + 4)
                sampling = content[offset + 11 : offset + 2 + length : 3]
            elif marker not in _PLAIN_SEGMENTS:
                break
            offset += 2 + length
    except (struct.error, IndexError):
        pass
    return None


def decode_plain_jpeg(content: bytes, header: JpegHeader) -> NDArray[np.uint8]:
    """Return height × width, or height × width × RGB. Raises ValueError if the data is damaged."""
    mode, channel_shape = ("L", ()) if header.channel_count == 1 else ("RGBX", (4,))
    values = np.zeros((header.height, header.width, *channel_shape), np.uint8)
    # The image shares the array's memory, which saves the two copies of `np.asarray(image)`.
    image = Image.frombuffer(mode, (header.width, header.height), values, "raw", mode, 0, 1)
    image.frombytes(content, "jpeg", mode, "")
    return values if mode == "L" else np.asarray(cv2.cvtColor(values, cv2.COLOR_RGBA2RGB), np.uint8)


def has_clean_scan(content: bytes, header: JpegHeader) -> bool:
    """Return whether the first marker after the entropy-coded data, restart markers aside, ends the image."""
    marker = _MARKER.search(content, header.scan_offset)
    return marker is not None and marker[0] == END_OF_IMAGE
