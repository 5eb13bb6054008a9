import numpy as np
import pytest

from flawgate.errors import ImageError
from flawgate.imaging.decode import read_frame
from flawgate.imaging.inputs import read_input
from flawgate.imaging.raw import PIXEL_FORMATS, RawFormat


@pytest.mark.parametrize("pixel_format", PIXEL_FORMATS)
@pytest.mark.parametrize("seed", range(3))
def test_a_buffer_and_its_png_have_the_cameras_values(pixel_format, seed):
    rng, (bit_count, channel_count) = np.random.default_rng(seed), PIXEL_FORMATS[pixel_format]
    height, width = map(int, rng.integers(5, 40, 2))
    values = rng.integers(0, 2**bit_count, (height, width, channel_count)).squeeze()
    buffer = values.astype("u1" if bit_count == 8 else "<u2").tobytes()
    raw_format = RawFormat(pixel_format, width, height)
    assert np.array_equal(read_input(raw_format.read_array(buffer)).values, values)
    assert np.array_equal(read_frame(raw_format.encode_png(buffer)).values, values)


def test_left_aligned_and_packed_12_bit_buffers_are_refused():
    with pytest.raises(ImageError, match="under 4096, got 65520"):
        RawFormat("Mono12", 2, 1).read_array(b"\xf0\xff\0\0")
    with pytest.raises(ImageError, match="are 4 bytes, got 3"):
        RawFormat("Mono12", 2, 1).read_array(bytes(3))
