import io
import struct
import zlib

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from flawgate.errors import ImageError
from flawgate.imaging.decode import decode, read_frame
from flawgate.imaging.jpeg import read_plain_jpeg_header
from tests.dataset.exports import encode, noise, picture

RAMP = np.linspace(0, 4095, 64 * 96).astype(np.uint16).reshape(64, 96)
FORMATS = ["JPEG", "PNG", "BMP", "TIFF", "WEBP"]


@pytest.mark.parametrize("format", FORMATS)
def test_red_stays_red(format):
    pixels = decode(encode(np.full((8, 12, 3), (250, 10, 10), np.uint8), format))
    assert pixels.shape == (8, 12, 3)
    assert np.allclose(pixels, (250, 10, 10), atol=4)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP"])
def test_exif_images_come_out_upright(format, orientation):
    content = picture(1, format, orientation=orientation)
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(content)))
    assert np.array_equal(decode(content), upright)
    assert read_frame(content).orientation.transpose == (orientation > 4)


@pytest.mark.parametrize(("mode", "format"), [("P", "PNG"), ("P", "BMP"), ("RGBA", "PNG"), ("CMYK", "TIFF")])
def test_every_colour_mode_gives_the_same_pixels(mode, format):
    palette = Image.fromarray(noise(1)).quantize(16)
    image = palette if mode == "P" else palette.convert("RGB").convert(mode)
    if mode == "RGBA":
        image.putalpha(0)
    assert np.array_equal(decode(encode(image, format)), palette.convert("RGB"))


def test_a_cmyk_jpeg_is_not_inverted():
    red = Image.new("RGB", (16, 16), (250, 10, 10)).convert("CMYK")
    assert np.allclose(decode(encode(red, "JPEG")), (250, 10, 10), atol=4)


@pytest.mark.parametrize("mode", ["L", "LA", "1"])
def test_grey_gets_three_equal_channels(mode):
    image = Image.fromarray(noise(1)).convert(mode)
    assert np.array_equal(decode(encode(image)), np.dstack([image.convert("L")] * 3))


@pytest.mark.parametrize("padding", [b"\0" * 999, b"camera\xff\xdalog"], ids=["zeros", "text"])
def test_padding_after_a_jpeg_changes_nothing(padding):
    assert np.array_equal(decode(picture(1, "JPEG") + padding), decode(picture(1, "JPEG")))


@pytest.mark.parametrize("format", ["PNG", "TIFF"])
def test_twelve_bits_keep_all_grey_levels(format):
    pixels = decode(encode(RAMP, format), (0, 4095))
    assert np.array_equal(pixels[..., 0], np.round(RAMP / 4095 * 255))


def test_a_big_endian_tiff_reads_like_a_little_endian_one():
    big = Image.frombytes("I;16B", (96, 64), RAMP.astype(">u2").tobytes())
    assert np.array_equal(decode(encode(big, "TIFF"), (0, 4095)), decode(encode(RAMP), (0, 4095)))


@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_deep_colour_goes_through_the_window_in_rgb_order(suffix):
    bgr = np.dstack([RAMP * 0, RAMP * 0, RAMP])
    pixels = decode(cv2.imencode(suffix, bgr)[1].tobytes(), (0, 4095))
    assert [len(np.unique(pixels[..., channel])) for channel in range(3)] == [256, 1, 1]


def test_the_window_clips_deep_images_and_leaves_others_alone():
    assert decode(encode(np.array([[0, 1000, 2000, 9000]], np.uint16)), (1000, 2000))[0, :, 0].tolist() == [
        0, 0, 255, 255,
    ]  # fmt: skip
    assert np.array_equal(decode(picture(1), (1000, 2000)), noise(1))


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("kept", [0.05, 0.5, 0.95])
def test_truncated_files_are_refused(format, kept):
    content = picture(1, format)
    with pytest.raises(ImageError, match="not a readable image"):
        decode(content[: int(len(content) * kept)])


def png_claiming(width, height):
    content = picture(1)
    header = b"IHDR" + struct.pack(">II", width, height) + content[24:29]
    return content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:]


REFUSED = {
    "empty": (b"", "empty"),
    "text": (b"<html>", "JPEG, PNG, BMP, TIFF and WebP"),
    "half-written": (picture(1, "JPEG")[:2000] + bytes(50_000), "truncated"),
    "over the limit": (png_claiming(10_000, 10_000), "80 million pixels"),
    "far over the limit": (png_claiming(60_000, 60_000), "80 million pixels"),
    "deep with no window": (encode(RAMP), "more than 8 bits"),
    "floats": (encode(RAMP.astype(np.float32), "TIFF"), "whole numbers"),
    "stack": (picture(1, "TIFF", save_all=True, append_images=[Image.fromarray(noise(2))]), "several frames"),
}


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize(("content", "message"), REFUSED.values(), ids=REFUSED)
def test_refusals_name_the_cause(content, message):
    with pytest.raises(ImageError, match=message):
        decode(content)


@pytest.mark.parametrize("size", [(16384, 512), (5472, 3648)])
def test_strips_and_large_frames_are_normal(size):
    assert decode(encode(Image.new("L", size), "JPEG")).shape == (size[1], size[0], 3)


@pytest.mark.filterwarnings("ignore::UserWarning")
@given(st.sampled_from(FORMATS), st.dictionaries(st.integers(0, 199), st.integers(0, 255), max_size=4))
def test_damaged_headers_give_pixels_or_an_image_error(format, damage):
    content = bytearray(picture(1, format))
    for position, value in damage.items():
        content[position] = value
    try:
        pixels = decode(bytes(content))
    except ImageError:
        return
    assert (pixels.dtype, pixels.shape[2]) == (np.uint8, 3)


@pytest.mark.parametrize("mode", ["L", "RGB"])
@pytest.mark.parametrize("options", [{}, {"subsampling": 0}, {"restart_marker_rows": 1}], ids=str)
def test_a_plain_jpeg_decodes_exactly_as_in_pillow(mode, options):
    content = encode(Image.fromarray(noise(1)[:37, :53]).convert(mode), "JPEG", **options)
    assert read_plain_jpeg_header(content)[:3] == (53, 37, len(mode))
    assert np.array_equal(read_frame(content).values, Image.open(io.BytesIO(content)))


def test_a_jpeg_with_a_broken_data_stream_is_refused():
    content = picture(1, "JPEG")
    with pytest.raises(ImageError, match="damaged"):
        decode(content[:-200] + b"\xff\xc4\x00" + content[-197:])


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("mode", ["RGBA", "P", "L"])
def test_an_image_of_several_strips_is_converted_and_rotated_whole(mode, orientation):
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (301, 500, 3), np.uint8)).convert(mode)
    content = encode(image, orientation=orientation, compress_level=0)
    assert np.array_equal(
        decode(content), ImageOps.exif_transpose(Image.open(io.BytesIO(content))).convert("RGB")
    )
