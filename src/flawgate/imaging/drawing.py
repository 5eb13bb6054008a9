"""Draws boxes on an image."""

import threading
from collections.abc import Sequence
from functools import lru_cache

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from flawgate.boxes import Box
from flawgate.imaging.decode import Pixels

_READABLE_SIDE_PX = 400
_DETECTION_COLOUR = (255, 59, 48)
_REVIEW_COLOUR = (204, 122, 0)

_load_font = lru_cache(maxsize=8)(ImageFont.load_default)
_font_lock = threading.Lock()


def draw_boxes(pixels: Pixels, boxes: Sequence[Box], review_boxes: Sequence[Box] = ()) -> Image.Image:
    return Image.fromarray(_render_boxes(pixels, boxes, review_boxes))


def boxes_as_jpeg(pixels: Pixels, boxes: Sequence[Box], review_boxes: Sequence[Box] = ()) -> bytes:
    drawn = cv2.cvtColor(_render_boxes(pixels, boxes, review_boxes), cv2.COLOR_RGB2BGR)
    is_encoded, content = cv2.imencode(".jpg", drawn, [cv2.IMWRITE_JPEG_QUALITY, 85])
    if not is_encoded:
        raise OSError("the drawing could not be saved as a JPEG")
    return content.tobytes()


def _render_boxes(pixels: Pixels, boxes: Sequence[Box], review_boxes: Sequence[Box]) -> Pixels:
    """A small image is enlarged, so that the captions don't hide its defects."""
    zoom = max(1, _READABLE_SIDE_PX // max(pixels.shape))
    canvas = np.asarray(cv2.resize(pixels, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_LINEAR), np.uint8)
    height, width = canvas.shape[:2]
    coloured = [(box, _DETECTION_COLOUR) for box in boxes] + [(box, _REVIEW_COLOUR) for box in review_boxes]
    for box, colour in reversed(coloured):
        x1, y1, x2, y2 = (round(corner * zoom) for corner in box.xyxy)
        for margin in (1, 2):
            cv2.rectangle(canvas, (x1 - margin, y1 - margin), (x2 + margin, y2 + margin), colour)
        caption = _render_caption(
            f"{box.label} {box.confidence:.2f}", max(13, min(height, width) // 40), colour
        )
        left, top = max(0, min(x1 - 2, width - caption.shape[1])), max(0, y1 - caption.shape[0] - 2)
        target = canvas[top : top + caption.shape[0], left : left + caption.shape[1]]
        target[:] = caption[: target.shape[0], : target.shape[1]]
    return canvas


@lru_cache(maxsize=2048)
def _render_caption(text: str, size_px: int, colour: tuple[int, int, int]) -> Pixels:
    """Cached, since rendering text costs more than all the rest of a drawing."""
    with _font_lock:
        font = _load_font(size_px)
        _, _, width, height = font.getbbox(text)
        plate = Image.new("RGB", (round(width) + 4, round(height) + 2), colour)
        ImageDraw.Draw(plate).text((2, 0), text, "white", font)
    return np.asarray(plate)
