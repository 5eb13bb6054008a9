"""Decodes a mask image into the bounding boxes of its 8-connected regions."""

import base64
import io
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from flawgate.dataset.labels import LabelError
from flawgate.errors import ImageError
from flawgate.imaging.decode import read_frame

Corners = tuple[int, int, int, int]
Color = tuple[int, ...]

BINARY_FOREGROUND = 255
_VOC_VOID_COLOR = (224, 224, 192)
_MAX_DISCRETE_VALUES = 64
_MIN_EQUAL_NEIGHBOR_FRACTION = 0.6
_MAX_FRAGMENT_AREA = 4
_MAX_REGIONS = 10_000


class Region(NamedTuple):
    xyxy: Corners
    value: int | None
    """The gray level or palette index. None for an exact color of an RGB mask."""
    color: Color
    fills_image: bool = False
    """Covers over half of the image and 90% of its border, as the background of an inverted mask does."""


class Mask(NamedTuple):
    size_wh: tuple[int, int]
    regions: list[Region]


def decode_mask(content: bytes) -> Mask | None:
    """Return the non-zero regions, or None if the image is not piecewise constant, as a photograph is not.

    Raises ImageError if `content` is not a complete image, and LabelError if its regions are unusable.
    """
    frame = read_frame(content)
    pixels, indices = _apply_palette_and_alpha(content, frame.values)
    height, width = pixels.shape[:2]
    if pixels.ndim == 3 and (pixels[..., :2] == pixels[..., 1:]).all():
        pixels = np.ascontiguousarray(pixels[..., 0])
    intensity = pixels if pixels.ndim == 2 else np.maximum.reduce(cv2.split(pixels))
    if width > 1 and (intensity[:, 1:] == intensity[:, :-1]).mean() < _MIN_EQUAL_NEIGHBOR_FRACTION:
        return None
    if indices is not None and (pixels.ndim == 3 or not pixels.any()):
        keys = indices
    else:
        keys = pixels if pixels.ndim == 2 else pixels.astype(np.int32) @ np.array([65536, 256, 1], np.int32)
    values = np.unique(keys[keys > 0])
    if not values.size and not intensity.any():
        return Mask((width, height), [])
    is_lossy = frame.suffix == ".jpg"
    if is_lossy or len(values) > _MAX_DISCRETE_VALUES or _is_antialiased(keys, intensity, values):
        regions = _find_soft_regions(pixels, intensity, is_lossy)
    elif intensity.min() > 0 and keys.min() > 0 and intensity.max() < 255:
        regions = None
    else:
        regions = _find_discrete_regions(keys, pixels, values, is_palette=keys is indices)
    return None if regions is None else Mask((width, height), regions)


def decode_embedded_mask(base64_text: str) -> tuple[tuple[int, int], list[Corners]]:
    """Return the size and the region boxes of a single-class mask image inside a label file."""
    try:
        content = base64.b64decode(base64_text)
        pixels = np.atleast_3d(_apply_palette_and_alpha(content, read_frame(content).values)[0]).max(axis=2)
    except ImageError as error:
        raise LabelError(f"an embedded mask is unreadable: {error}") from error
    return (pixels.shape[1], pixels.shape[0]), find_component_boxes(pixels > pixels.max() // 2)


def find_component_boxes(foreground: NDArray) -> list[Corners]:
    """Return the box of each 8-connected component of the 2-D boolean array `foreground`."""
    x, y, width, height = cv2.boundingRect(np.ascontiguousarray(foreground, np.uint8))
    boxes = _label_components(foreground[y : y + height, x : x + width])[1] if width else []
    return [(x + x1, y + y1, x + x2, y + y2) for x1, y1, x2, y2 in boxes]


def _label_components(foreground: NDArray) -> tuple[NDArray, list[Corners]]:
    _, components, statistics, _ = cv2.connectedComponentsWithStats(
        np.ascontiguousarray(foreground, np.uint8)
    )
    if len(statistics) - 1 > _MAX_REGIONS:
        raise LabelError(f"the mask has {len(statistics) - 1:,} regions, and the limit is {_MAX_REGIONS:,}")
    return components, [(x, y, x + w, y + h) for x, y, w, h, _ in statistics[1:].tolist()]


def _apply_palette_and_alpha(content: bytes, pixels: NDArray) -> tuple[NDArray, NDArray | None]:
    """Return the pixels with transparent areas as zero, and the palette indices, which `read_frame` drops."""
    image = Image.open(io.BytesIO(content))
    if image.mode != "P" and not image.has_transparency_data:
        return pixels, None
    upright = ImageOps.exif_transpose(image)
    if image.mode == "P":
        return pixels, np.asarray(upright)
    alpha = np.asarray(upright.convert("RGBA").getchannel("A"))
    if alpha.min() == alpha.max() and (alpha.max() or pixels.any()):
        return pixels, None
    composited = (np.atleast_3d(pixels) * (alpha[..., None] / np.float32(255))).astype(pixels.dtype)
    return (composited if composited.any() and pixels.ndim == 3 else alpha), None


def _is_antialiased(keys: NDArray, intensity: NDArray, values: NDArray) -> bool:
    """Return whether the values below the peak are edge artifacts: they touch it, and few fill 3×3 pixels."""
    peak = int(intensity.max())
    if len(values) < 2 or peak < 128:
        return False
    kernel = np.ones((3, 3), np.uint8)
    is_intermediate = (intensity > 0) & (intensity < peak)
    float_keys = keys.astype(np.float32)
    is_solid = cv2.dilate(float_keys, kernel) == cv2.erode(float_keys, kernel)
    touches_peak = cv2.dilate(intensity, kernel) == peak
    solid_value_count = len(np.unique(keys[is_intermediate & is_solid]))
    return bool((is_intermediate & touches_peak).any()) and solid_value_count <= len(values) // 8


def _find_discrete_regions(keys: NDArray, pixels: NDArray, values: NDArray, is_palette: bool) -> list[Region]:
    def get_color(value: int) -> Color:
        pixel = pixels[np.unravel_index(np.argmax(keys == value), keys.shape)]
        return tuple(np.broadcast_to(pixel, 3).tolist())

    colors = {value: get_color(value) for value in values.tolist()}
    if is_palette and (0, 0, 0) in colors.values() and keys.min() == 0 and any(get_color(0)):
        # A PNG optimizer reorders the palette, so the background is the black entry and not index 0.
        colors = {value: color for value, color in {0: get_color(0), **colors}.items() if any(color)}
    has_class_indices = len(colors) > 1 and (is_palette or sorted(colors)[-2] < _MAX_DISCRETE_VALUES)
    regions = []
    for value, color in colors.items():
        if color != _VOC_VOID_COLOR and not (value == 255 and has_class_indices):
            foreground = keys == value
            index = value if is_palette or pixels.ndim == 2 else None
            fills_image = _fills_image(foreground)
            regions += [Region(xyxy, index, color, fills_image) for xyxy in find_component_boxes(foreground)]
    return regions


def _find_soft_regions(pixels: NDArray, intensity: NDArray, is_lossy: bool) -> list[Region] | None:
    """Threshold an anti-aliased or JPEG mask. Each box encloses the pixels above half its region's peak."""
    peak = int(intensity.max())
    if intensity.min() > 2:
        return None
    if peak < 64:
        raise LabelError(f"its maximum is {peak}, too low to tell regions from JPEG or resampling artifacts")
    # Ringing oscillates, so an opening removes it and keeps the solid regions of a low gray level.
    solid = cv2.morphologyEx(
        (intensity > peak // 16).view(np.uint8), cv2.MORPH_OPEN, np.ones((7, 7), np.uint8)
    )
    foreground = (intensity > peak * (0.4 if is_lossy else 0.25)) | (solid > 0)
    components, boxes = _label_components(foreground)
    regions, fills_image = [], _fills_image(foreground)
    for index, (x1, y1, x2, y2) in enumerate(boxes, 1):
        window = np.s_[y1:y2, x1:x2]
        levels = np.where(components[window] == index, intensity[window], 0)
        core = (levels > levels.max() // 2).astype(np.uint8)
        interior = levels[cv2.erode(core, np.ones((5, 5), np.uint8), borderValue=0) > 0]
        if interior.size > 64 and (np.abs(interior - np.median(interior)) > peak / 16).mean() > 0.25:
            return None
        x, y, width, height = cv2.boundingRect(core)
        color = np.broadcast_to(np.median(pixels[window][core > 0], axis=0), 3).astype(int)
        xyxy = (x1 + x, y1 + y, x1 + x + width, y1 + y + height)
        regions.append(Region(xyxy, BINARY_FOREGROUND, tuple(color.tolist()), fills_image))
    # Thresholding detaches fragments of a few pixels from a soft edge.
    areas = [(x2 - x1) * (y2 - y1) for x1, y1, x2, y2 in (region.xyxy for region in regions)]
    return [
        region for region, area in zip(regions, areas, strict=True) if area > _MAX_FRAGMENT_AREA
    ] or regions


def _fills_image(foreground: NDArray) -> bool:
    border = np.concatenate([foreground[0], foreground[-1], foreground[:, 0], foreground[:, -1]])
    return bool(border.mean() > 0.9 and foreground.mean() > 0.5)
