import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from flawgate.imaging.framing import Framing, Tiling
from flawgate.imaging.tiles import PADDING_GREY, cut_tiles

sides = st.integers(1, 700)


@given(sides, sides, st.sampled_from([1, 0.37]), st.integers(0, 21))
def test_tiles_cover_the_image_and_overlap_enough(width, height, scale, overlap_px):
    framing = Framing(width=96, height=64, tiling=Tiling(scale=scale, overlap_px=overlap_px))
    tiles = cut_tiles(np.random.default_rng(0).integers(0, 255, (height, width, 3), np.uint8), framing)
    rebuilt = np.full_like(tiles.scaled, 255)
    for index, (x1, y1, x2, y2) in enumerate(tiles.regions_xyxy):
        assert tiles.pixels(index).shape == (64, 96, 3)
        rebuilt[y1:y2, x1:x2] = tiles.pixels(index)[: y2 - y1, : x2 - x1]
    assert (rebuilt == tiles.scaled).all()
    assert (np.diff(np.unique(tiles.regions_xyxy[:, 0])) <= 96 - overlap_px).all()
    assert (np.diff(np.unique(tiles.regions_xyxy[:, 1])) <= 64 - overlap_px).all()


@given(sides, sides)
def test_an_image_of_any_shape_fits_one_input(width, height):
    tiles = cut_tiles(np.zeros((height, width, 3), np.uint8), Framing(width=96, height=64))
    ((_, _, right, bottom),) = tiles.regions_xyxy
    assert right == 96 or bottom == 64
    assert (tiles.pixels(0) == PADDING_GREY).sum() == 3 * (96 * 64 - right * bottom)


def test_shrinking_keeps_a_trace_of_every_thin_line():
    for column in range(100, 108):
        pixels = np.zeros((512, 512, 3), np.uint8)
        pixels[:, column] = 255
        assert cut_tiles(pixels, Framing(width=64, height=64)).pixels(0).max() > 25
