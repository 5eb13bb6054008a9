import ctypes
import io
import multiprocessing
import re
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

from flawgate.errors import ImageError, ImageTooLargeError
from flawgate.imaging.framing import Framing, Tiling
from flawgate.imaging.inputs import read_input
from flawgate.imaging.memory import estimate_peak_bytes, read_header
from flawgate.imaging.tiles import cut_tiles
from tests.dataset.exports import picture
from tests.imaging.test_decode import FORMATS, png_claiming

WIDTH, HEIGHT = 2400, 1700
WHOLE = Framing(width=224, height=224)
ENLARGED = Framing(width=256, height=256, tiling=Tiling(scale=2, overlap_px=32))
_M_MMAP_THRESHOLD = -3


def encode_blank(mode, format, orientation=1, **options):
    content, exif = io.BytesIO(), Image.Exif()
    exif[0x0112] = orientation
    options |= {"exif": exif} if orientation > 1 else {}
    Image.new(mode, (WIDTH, HEIGHT), 1).save(content, format, **options)
    return content.getvalue()


def encode_deep_colour(suffix):
    return cv2.imencode(suffix, np.ones((HEIGHT, WIDTH, 3), np.uint16))[1].tobytes()


def measure_peak_bytes(image, framing):
    def read_status(name):
        return 1024 * int(re.search(rf"{name}:\s+(\d+)", Path("/proc/self/status").read_text())[1])

    # Without this, glibc reuses resident memory that earlier tests freed.
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_THRESHOLD, 1 << 20)
    libc.malloc_trim(0)
    Image.init()  # Its plugins are not part of an image's peak.
    Path("/proc/self/clear_refs").write_text("5")
    before = read_status("VmRSS")
    cut_tiles(read_input(image).pixels((0, 4095)), framing).pixels(0)
    return read_status("VmHWM") - before


IMAGES = {
    "grey JPEG": lambda: encode_blank("L", "JPEG"),
    "colour JPEG": lambda: encode_blank("RGB", "JPEG"),
    "rotated progressive JPEG": lambda: encode_blank("RGB", "JPEG", 7, progressive=True, subsampling=0),
    "progressive CMYK JPEG": lambda: encode_blank("CMYK", "JPEG", progressive=True),
    "rotated RGBA PNG": lambda: encode_blank("RGBA", "PNG", 7),
    "rotated palette PNG": lambda: encode_blank("P", "PNG", 7),
    "rotated 16-bit PNG": lambda: encode_blank("I;16", "PNG", 7),
    "16-bit colour PNG": lambda: encode_deep_colour(".png"),
    "16-bit colour TIFF": lambda: encode_deep_colour(".tif"),
    "single-strip TIFF": lambda: encode_blank("RGBA", "TIFF", 6, compression="tiff_lzw", strip_size=1 << 30),
    "32-bit TIFF": lambda: encode_blank("I", "TIFF"),
    "1-bit BMP": lambda: encode_blank("1", "BMP"),
    "lossless WebP": lambda: encode_blank("RGBA", "WEBP", lossless=True, method=0),
    "16-bit array": lambda: np.ones((HEIGHT, WIDTH), np.uint16),
}


@pytest.fixture(scope="module")
def new_process():
    """The heap and the threads that other tests leave in this process would change a measured peak."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        yield executor


@pytest.mark.parametrize(
    ("name", "framing"), [*((name, WHOLE) for name in IMAGES), ("colour JPEG", ENLARGED)], ids=str
)
def test_the_estimate_bounds_the_measured_peak(new_process, name, framing):
    image = IMAGES[name]()
    peak = new_process.submit(measure_peak_bytes, image, framing).result()
    assert peak <= estimate_peak_bytes(image, framing) <= 4 * peak


def test_an_rgba_png_takes_seven_bytes_a_pixel(new_process):
    peak = new_process.submit(measure_peak_bytes, encode_blank("RGBA", "PNG"), WHOLE).result()
    assert peak < 7 * WIDTH * HEIGHT + (6 << 20)


@pytest.mark.parametrize("format", FORMATS)
def test_the_header_gives_the_size(format):
    content = picture(1, format)
    assert read_header(content)[:2] == Image.open(io.BytesIO(content)).size


@pytest.mark.parametrize(
    ("content", "error"),
    [(b"", ImageError), (b"<html>", ImageError), (png_claiming(10_000, 10_000), ImageTooLargeError)],
    ids=["empty", "text", "over the limit"],
)
def test_a_bad_header_raises_the_decoders_error(content, error):
    with pytest.raises(error) as decoding:
        read_input(content)
    with pytest.raises(error) as estimating:
        estimate_peak_bytes(content, WHOLE)
    assert str(estimating.value) == str(decoding.value)
