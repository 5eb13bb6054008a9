import hashlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flawgate.dataset.appearance import GREY_LEVEL, GRID, decode_thumbnails, measure_appearance


def rgb(grey):
    return np.dstack([np.asarray(grey, dtype=np.uint8)] * 3)


def thumbnail(pixels):
    return decode_thumbnails([measure_appearance(pixels)])[0]


def test_stripes_have_known_measures():
    stripes = measure_appearance(rgb(np.tile([100, 140], (32, 16))))
    assert (stripes.brightness, stripes.contrast, stripes.sharpness) == (120, 20, 20)


@pytest.mark.parametrize("shape", [(1, 1), (3, 500), (512, 8192)], ids=str)
def test_an_even_frame_of_any_shape_has_only_brightness(shape):
    even = measure_appearance(rgb(np.full(shape, 255)))
    assert (even.brightness, even.contrast, even.sharpness) == (255, 0, 0)
    assert (decode_thumbnails([even]) == 255 * GREY_LEVEL).all()


def test_red_counts_for_more_than_blue():
    red, blue = (
        measure_appearance(np.full((8, 8, 3), colour, np.uint8)) for colour in [(255, 0, 0), (0, 0, 255)]
    )
    assert (red.brightness, blue.brightness) == (76, 29)


@given(st.integers(1, 70), st.integers(1, 70), st.integers(0, 99))
def test_the_thumbnail_holds_area_means_and_turns_with_the_image(height, width, seed):
    grey = np.random.default_rng(seed).integers(0, 256, (height, width))
    means = grey.repeat(GRID, 0).repeat(GRID, 1).reshape(GRID, height, GRID, width).mean(axis=(1, 3))
    assert thumbnail(rgb(grey)) / GREY_LEVEL == pytest.approx(means, abs=0.51)
    assert (thumbnail(np.rot90(rgb(grey))) == np.rot90(thumbnail(rgb(grey)))).all()


def test_the_stored_values_never_change():
    pixels = np.frombuffer(hashlib.shake_128(b"flawgate").digest(150 * 203 * 3), np.uint8).reshape(
        150, 203, 3
    )
    stored = measure_appearance(pixels).model_dump_json().encode()
    assert hashlib.sha256(stored).hexdigest()[:16] == "497ff34cd0fc33df"
