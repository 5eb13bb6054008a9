"""Builds mask images."""

import numpy as np
from PIL import Image

from tests.dataset.exports import SIZE, encode


def draw_mask(*boxes, size=SIZE, dtype=np.uint8):
    """Each box is (value, x1, y1, x2, y2). A tuple value gives a color mask."""
    channels = np.shape(boxes[0][0]) if boxes else ()
    pixels = np.zeros((size[1], size[0], *channels), dtype)
    for value, x1, y1, x2, y2 in boxes:
        pixels[y1:y2, x1:x2] = value
    return pixels


def encode_mask(*boxes, size=SIZE):
    return encode(draw_mask(*boxes, size=size))


def encode_palette_mask(indices, palette):
    image = Image.fromarray(indices)
    image.putpalette([channel for index in range(256) for channel in palette.get(index, (0, 0, 0))])
    return encode(image)
