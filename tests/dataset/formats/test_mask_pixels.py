import io

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage

from flawgate.dataset.formats.mask_pixels import decode_mask
from flawgate.dataset.labels import LabelError
from tests.dataset.exports import encode, noise
from tests.dataset.mask_files import draw_mask, encode_mask, encode_palette_mask

FIRST, SECOND = (12, 8, 36, 24), (47, 33, 73, 55)
BINARY = draw_mask((255, *FIRST), (255, *SECOND))
ZEROS = np.zeros_like(BINARY)
VOID_OUTLINE = draw_mask((255, 9, 5, 39, 27), (1, *FIRST), (1, *SECOND))


def get_boxes(content):
    return sorted(region.xyxy for region in decode_mask(content).regions)


ENCODINGS = {
    "0 and 255": encode(BINARY),
    "0 and 1": encode(BINARY // 255),
    "1-bit": encode(Image.fromarray(BINARY > 0)),
    "16-bit": encode(BINARY.astype(np.uint16) * 257),
    "16-bit 0 and 1": encode(BINARY.astype(np.uint16) // 255),
    "RGB": encode(np.dstack([BINARY] * 3), "BMP"),
    "red": encode(np.dstack([BINARY, ZEROS, ZEROS])),
    "alpha only": encode(np.dstack([ZEROS, ZEROS, ZEROS, BINARY])),
    "white with alpha": encode(np.dstack([ZEROS + 255] * 3 + [BINARY])),
    "opaque RGBA": encode(np.dstack([BINARY] * 3 + [ZEROS + 255])),
    "palette": encode_palette_mask(BINARY // 255, {1: (128, 0, 0)}),
    "palette with black entries": encode_palette_mask(BINARY // 255, {}),
    "palette with index 255": encode_palette_mask(BINARY, {255: (255, 0, 0)}),
    "palette with black last": encode_palette_mask(1 - BINARY // 255, {0: (255, 0, 0)}),
    "gray palette with black last": encode_palette_mask(1 - BINARY // 255, {0: (255, 255, 255)}),
    "palette with void": encode_palette_mask(VOID_OUTLINE, {1: (128, 0, 0), 255: (224, 224, 192)}),
    "indices with void": encode(VOID_OUTLINE),
    "blurred": encode(cv2.GaussianBlur(BINARY, (0, 0), 1.5)),
    "few edge levels": encode(cv2.blur(BINARY, (3, 3))),
    "JPEG 90": encode(BINARY, "JPEG", quality=90),
    "JPEG 30": encode(BINARY, "JPEG", quality=30),
    "JPEG of two levels": encode(draw_mask((255, *FIRST), (80, *SECOND)), "JPEG"),
    "JPEG saved as PNG": encode(Image.open(io.BytesIO(encode(BINARY, "JPEG", quality=90)))),
    "lossless WebP": encode(BINARY, "WEBP", lossless=True),
    "lossy WebP": encode(BINARY, "WEBP", quality=75),
}


@pytest.mark.parametrize("content", ENCODINGS.values(), ids=ENCODINGS)
def test_each_encoding_gives_the_same_boxes(content):
    assert get_boxes(content) == [FIRST, SECOND]


@pytest.mark.parametrize("image_format", ["PNG", "JPEG"])
def test_empty_mask_has_no_regions(image_format):
    assert get_boxes(encode(ZEROS, image_format)) == []


def test_touching_classes_are_separate_regions():
    regions = decode_mask(
        encode_mask((128, 10, 10, 20, 20), (255, 20, 10, 30, 20), (3, 40, 5, 41, 6))
    ).regions
    assert {region.value: region.xyxy for region in regions} == {
        128: (10, 10, 20, 20),
        255: (20, 10, 30, 20),
        3: (40, 5, 41, 6),
    }


def test_faint_antialiased_line_is_kept_and_edge_fragment_is_dropped():
    pixels = np.maximum(cv2.blur(BINARY, (3, 3)), draw_mask((100, 5, 40, 30, 41), (200, 39, 10, 40, 11)))
    assert get_boxes(encode(pixels)) == [(5, 40, 30, 41), FIRST, SECOND]


def test_jpeg_of_class_indices_is_an_error():
    with pytest.raises(LabelError, match="too low to tell regions from JPEG"):
        decode_mask(encode(BINARY // 255 * 2, "JPEG"))


GRAY_NOISE = noise(1)[..., 0]
PHOTOGRAPHS = {
    "texture": noise(1),
    "backlit silhouette": np.where(BINARY, GRAY_NOISE // 32, 255 - GRAY_NOISE // 32).astype(np.uint8),
    "dark frame": GRAY_NOISE // 64,
    "textured part on clipped black": np.where(BINARY, GRAY_NOISE // 2 + 127, 0).astype(np.uint8),
    "uniform gray": ZEROS + 90,
    "vertical gradient": np.repeat(np.arange(64, dtype=np.uint8)[:, None] * 4, 96, axis=1),
}


@pytest.mark.parametrize("pixels", PHOTOGRAPHS.values(), ids=PHOTOGRAPHS)
def test_photograph_is_not_a_mask(pixels):
    assert decode_mask(encode(pixels)) is None


@settings(max_examples=30)
@given(
    st.lists(
        st.tuples(st.integers(0, 90), st.integers(0, 60), st.integers(1, 30), st.integers(1, 30)), max_size=6
    )
)
def test_regions_match_scipy(rectangles):
    pixels = draw_mask(*((255, x, y, x + width, y + height) for x, y, width, height in rectangles))
    slices = ndimage.find_objects(ndimage.label(pixels, np.ones((3, 3)))[0])
    assert get_boxes(encode(pixels)) == sorted((x.start, y.start, x.stop, y.stop) for y, x in slices)
