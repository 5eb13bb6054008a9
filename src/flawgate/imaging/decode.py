"""The one image decoder."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageFile, ImageOps, UnidentifiedImageError

from flawgate.errors import ImageError, ImageTooLargeError
from flawgate.imaging.jpeg import END_OF_IMAGE, decode_plain_jpeg, read_plain_jpeg_header

Pixels = NDArray[np.uint8]
"""Upright RGB, height × width × 3."""

Window = tuple[int, int]
"""The raw values of a high-bit-depth image (over 8 bits a channel) that become black and white."""

MAX_PIXELS = 80_000_000

_SUFFIXES = {"JPEG": ".jpg", "MPO": ".jpg", "PNG": ".png", "BMP": ".bmp", "TIFF": ".tif", "WEBP": ".webp"}
_FORMATS = [name for name in _SUFFIXES if name != "MPO"]  # Pillow's JPEG reader opens MPO too.
_STRIP_PIXELS = 1 << 16
_TOO_LARGE = f"the image has over {MAX_PIXELS // 1_000_000} million pixels, which is the limit"

# MAX_PIXELS is below Pillow's own limit, so whatever Pillow warns of is refused here anyway.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


class Orientation(NamedTuple):
    """The steps from stored pixels to upright ones, in order."""

    transpose: bool = False
    flip_x: bool = False
    flip_y: bool = False


_UPRIGHT = Orientation()
_EXIF_ORIENTATIONS = {
    2: Orientation(flip_x=True),
    3: Orientation(flip_x=True, flip_y=True),
    4: Orientation(flip_y=True),
    5: Orientation(transpose=True),
    6: Orientation(transpose=True, flip_x=True),
    7: Orientation(transpose=True, flip_x=True, flip_y=True),
    8: Orientation(transpose=True, flip_y=True),
}


class Frame(NamedTuple):
    """An upright image at the depth that the camera gave it."""

    values: NDArray
    """uint8 or uint16; height × width, or height × width × RGB."""
    suffix: str
    """Of the format that the bytes are in, whatever the file is called."""
    orientation: Orientation

    @property
    def is_deep(self) -> bool:
        return self.values.dtype == np.uint16

    def pixels(self, window: Window | None) -> Pixels:
        values = self.values
        if self.is_deep:
            if window is None:
                # Any guess would show the network other grey levels than those it was trained on.
                raise ImageError(
                    "the image has more than 8 bits a channel, and the training images had 8. "
                    "Send 8-bit images, or import deep ones and train again"
                )
            values = _apply_window(values, window)
        if values.ndim == 2:
            values = cv2.cvtColor(values, cv2.COLOR_GRAY2RGB)
        return values


def decode(content: bytes, window: Window | None = None) -> Pixels:
    """Raises ImageError if the file is empty, truncated, unreadable, too large, or deep with no window."""
    return read_frame(content).pixels(window)


def read_frame(content: bytes) -> Frame:
    if header := read_plain_jpeg_header(content):
        require_pixel_limit(header.width, header.height)
        _require_jpeg_end(content, header.scan_offset)
        try:
            return Frame(decode_plain_jpeg(content, header), ".jpg", _UPRIGHT)
        except ValueError as error:
            raise _create_damage_error(error) from error
    with translate_errors():
        return _read_any_format(content)


@contextmanager
def translate_errors() -> Iterator[None]:
    """Convert the exceptions of Pillow's readers to ImageError."""
    try:
        yield
    except ImageError:
        raise
    except Image.DecompressionBombError:
        raise ImageTooLargeError(_TOO_LARGE) from None
    except UnidentifiedImageError:
        raise ImageError("not a readable image (JPEG, PNG, BMP, TIFF and WebP are read)") from None
    except Exception as error:  # Pillow's readers raise a dozen types on damaged bytes.
        raise _create_damage_error(error) from error


def open_image(content: bytes) -> ImageFile.ImageFile:
    """Read the header only. Call it within `translate_errors`."""
    if not content:
        raise ImageError("the file is empty")
    try:
        image = Image.open(io.BytesIO(content), formats=_FORMATS)
    except ModuleNotFoundError as error:
        # Once imported, ultralytics handles each of Pillow's errors by importing a HEIF reader.
        raise error.__context__ or error from None
    require_pixel_limit(image.width, image.height)
    return image


def read_pillow_image(image: Image.Image) -> Frame:
    """Return the frame that `read_frame` gives for the image's file. `image` is not modified."""
    require_pixel_limit(image.width, image.height)
    if has_16_bit_colour(image):
        raise ImageError("Pillow keeps only 8 of this image's 16 bits a channel. Pass its path or its bytes")
    try:
        return Frame(_read_values(ImageOps.exif_transpose(image)), suffix="", orientation=_UPRIGHT)
    except (OSError, ValueError) as error:
        raise ImageError(f"not a readable image: it is truncated, damaged or closed ({error})") from error


def require_pixel_limit(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise ImageTooLargeError(f"{_TOO_LARGE} (it is {width}×{height})")


def has_16_bit_colour(image: Image.Image) -> bool:
    """Only the tile list shows this, and loading the image clears it. BMP's 16 bits are per pixel."""
    tiles = getattr(image, "tile", ())
    return image.mode in ("RGB", "RGBA") and ";16" in str(tiles[:1]) and image.format != "BMP"


def read_orientation(image: Image.Image) -> Orientation:
    return _EXIF_ORIENTATIONS.get(image.getexif().get(ExifTags.Base.Orientation, 1), _UPRIGHT)


def _create_damage_error(error: Exception) -> ImageError:
    return ImageError(f"not a readable image: it is truncated or damaged ({error})")


def _require_jpeg_end(content: bytes, scan_offset: int) -> None:
    # libjpeg decodes the zeros of a half-written, preallocated file without an error.
    if content.rfind(END_OF_IMAGE, scan_offset) < 0:
        raise ImageError("not a readable image: it is truncated")


def _read_any_format(content: bytes) -> Frame:
    image = open_image(content)
    suffix = _SUFFIXES[image.format or ""]
    if suffix == ".jpg":
        assert image.fp is not None
        _require_jpeg_end(content, image.fp.tell())
    elif _is_sequence(image):
        raise ImageError("the file holds several frames. Save each as a file of its own")
    # Checked first, since reading a PNG's EXIF loads the image and clears its tile list.
    is_deep_colour = has_16_bit_colour(image)
    orientation = read_orientation(image)
    # Both libraries rotate a TIFF as they load it.
    rotation = _UPRIGHT if suffix == ".tif" else orientation
    image.load()
    if not is_deep_colour:
        return Frame(_read_values(image, rotation), suffix, orientation)
    # Pillow keeps only the high byte of 16-bit colour, so it has just checked that the file is complete.
    del image
    return Frame(_rotate_upright(_decode_deep_colour(content), rotation), suffix, orientation)


def _rotate_upright(values: NDArray, orientation: Orientation) -> NDArray:
    if orientation.transpose:
        values = cv2.transpose(values)
    if orientation.flip_x:
        values = cv2.flip(values, 1)
    if orientation.flip_y:
        values = cv2.flip(values, 0)
    return values


def _is_sequence(image: Image.Image) -> bool:
    """A TIFF's second frame of another size is only a thumbnail."""
    if not getattr(image, "is_animated", False):
        return False
    if image.format != "TIFF":
        return True
    size = image.size
    image.seek(1)
    is_same_size = image.size == size
    image.seek(0)
    return is_same_size


def _read_values(image: Image.Image, orientation: Orientation = _UPRIGHT) -> NDArray:
    """Convert and rotate strip by strip, since the whole image at once would need up to three copies."""
    # Alpha is dropped, not blended: frame grabbers leave that channel at zero.
    image.info.pop("transparency", None)
    row_count = max(1, _STRIP_PIXELS // image.width)
    if row_count >= image.height:
        return _rotate_upright(_convert_strip(image), orientation)
    values, height = None, image.height
    is_reversed = orientation.flip_x if orientation.transpose else orientation.flip_y
    for top in range(0, height, row_count):
        bottom = min(top + row_count, height)
        strip = _rotate_upright(_convert_strip(image.crop((0, top, image.width, bottom))), orientation)
        if values is None:
            upright_hw = image.size if orientation.transpose else image.size[::-1]
            values = np.empty((*upright_hw, *strip.shape[2:]), strip.dtype)
        span = slice(height - bottom, height - top) if is_reversed else slice(top, bottom)
        values[(slice(None), span) if orientation.transpose else span] = strip
    assert values is not None
    return values


def _convert_strip(image: Image.Image) -> NDArray:
    if image.mode in ("L", "RGB"):
        return np.asarray(image)
    if image.mode.startswith(("I", "F")):
        values = np.asarray(image)
        if image.mode == "F" or values.min() < 0 or values.max() > 65535:
            raise ImageError("its values are not whole numbers from 0 to 65535. Save it with 8 to 16 bits")
        return values.astype(np.uint16, copy=False)
    return np.asarray(image.convert("RGB"))


def _decode_deep_colour(content: bytes) -> NDArray:
    flags = cv2.IMREAD_ANYDEPTH | cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION
    values = cv2.imdecode(np.frombuffer(content, np.uint8), flags)
    if values is None:
        raise ImageError("not a readable image: its kind of 16-bit colour is not supported")
    return cv2.cvtColor(values, cv2.COLOR_BGR2RGB)


def _apply_window(values: NDArray[np.uint16], window: Window) -> NDArray[np.uint8]:
    """Convert strip by strip, since NumPy widens the indices of a lookup to 64 bits."""
    table, result = _compute_window_table(*window), np.empty(values.shape, np.uint8)
    row_count = max(1, _STRIP_PIXELS // values.shape[1])
    for top in range(0, len(values), row_count):
        table.take(values[top : top + row_count], out=result[top : top + row_count], mode="clip")
    return result


@lru_cache(maxsize=4)
def _compute_window_table(low: int, high: int) -> NDArray[np.uint8]:
    return np.interp(np.arange(65536), (low, high), (0, 255)).round().astype(np.uint8)
