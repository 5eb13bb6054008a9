"""Decodes the run-length encoded masks of COCO, CVAT and Label Studio into the boxes of their regions."""

from collections.abc import Sequence

import numpy as np

from flawgate.dataset.formats.mask_pixels import Corners, find_component_boxes
from flawgate.dataset.labels import LabelError
from flawgate.imaging.decode import MAX_PIXELS


def decode_row_runs(counts: Sequence[int], width: int, height: int) -> list[Corners]:
    """Decode row-major `counts`, which alternate between background and foreground."""
    _check_size(width, height)
    if not all(isinstance(length, int) and length >= 0 for length in counts) or sum(counts) != width * height:
        raise LabelError(f"the run lengths of a mask must be integers that sum to {width * height:,} pixels")
    foreground = np.repeat(np.arange(len(counts)) % 2 == 1, counts).reshape(height, width)
    return find_component_boxes(foreground)


def decode_coco_runs(counts: str | Sequence[int], width: int, height: int) -> list[Corners]:
    """Decode COCO's column-major `counts`, given as a list or as a compressed string."""
    lengths = _decompress_coco_counts(counts) if isinstance(counts, str) else counts
    return [(y1, x1, y2, x2) for x1, y1, x2, y2 in decode_row_runs(lengths, height, width)]


def decode_brush_runs(data: Sequence[int], width: int, height: int) -> list[Corners]:
    """Decode Label Studio's bit stream of RGBA values. The mask is the anti-aliased alpha channel."""
    _check_size(width, height)
    bits, position = "".join(f"{byte:08b}" for byte in bytes(list(data))), 0

    def read_bits(bit_count: int) -> int:
        nonlocal position
        position += bit_count
        if position > len(bits):
            raise LabelError("the `rle` of a brush region is truncated")
        return int(bits[position - bit_count : position], 2)

    value_count, value_bits = read_bits(32), read_bits(5) + 1
    if value_count != 4 * width * height or value_bits > 8:
        raise LabelError(f"a brush region has {value_count:,} values, expected 4 × {width} × {height} bytes")
    length_bits = [read_bits(4) + 1 for _ in range(4)]
    values, offset = np.zeros(value_count, np.uint8), 0
    while offset < value_count:
        is_repeated, length = read_bits(1), read_bits(length_bits[read_bits(2)]) + 1
        if is_repeated:
            values[offset : offset + length] = read_bits(value_bits)
        else:
            values[offset : offset + length] = [read_bits(value_bits) for _ in range(length)]
        offset += length
    alpha = values[3::4].reshape(height, width)
    return find_component_boxes(alpha > alpha.max() // 2)


def _check_size(width: int, height: int) -> None:
    if min(width, height) < 1 or width * height > MAX_PIXELS:
        raise LabelError(f"a mask's size must be 1 to {MAX_PIXELS:,} pixels, got {width}×{height}")


def _decompress_coco_counts(text: str) -> list[int]:
    """Each count is signed little-endian base 32. From index 3 on, it is a delta to `counts[index - 2]`."""
    counts: list[int] = []
    value = shift = 0
    for character in text:
        code = ord(character) - ord("0")
        if not 0 <= code < 64 or shift > 60:
            raise LabelError(f"the compressed `counts` of a mask are invalid at the character {character!r}")
        value |= (code & 31) << shift
        shift += 5
        if not code & 32:
            if code & 16:
                value -= 1 << shift
            counts.append(value + (counts[-2] if len(counts) > 2 else 0))
            value = shift = 0
    return counts
