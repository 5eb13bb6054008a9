"""The kept images. They are in the database, so every replica sees them."""

import json
from collections import defaultdict
from collections.abc import Sequence
from typing import Literal, NamedTuple

import cv2
from sqlalchemy import Connection, delete, select

from flawgate.imaging.decode import Frame, Orientation, Pixels, read_frame
from flawgate.imaging.raw import RawFormat
from flawgate.monitoring.log.database import insert_rows
from flawgate.monitoring.log.filters import check_text
from flawgate.monitoring.log.schema import images

type Pool = Literal["fail", "review", "invalid", "shadow", "preview"]

# Separate quotas, so that a flood of one kind cannot evict the images that wait for a review.
QUOTA_FRACTIONS: dict[Pool, float] = {
    "fail": 0.54,
    "review": 0.25,
    "invalid": 0.1,
    "shadow": 0.1,
    "preview": 0.01,
}
PREVIEW_SIDE_PX = 1600


class StoredImage(NamedTuple):
    inspection_id: str
    pool: Pool
    content: bytes
    raw_format: RawFormat | None = None

    @property
    def is_preview(self) -> bool:
        return self.pool == "preview"

    def render_jpeg(self, max_side_px: int) -> bytes:
        """Return it upright, with 8 bits a channel. Raises ImageError."""
        if self.raw_format:
            frame = Frame(self.raw_format.read_array(self.content), "", Orientation())
        else:
            frame = read_frame(self.content)
        low, high = int(frame.values.min()), int(frame.values.max())
        return encode_jpeg(frame.pixels((low, max(high, low + 1))), max_side_px)


def encode_jpeg(pixels: Pixels, max_side_px: int = PREVIEW_SIDE_PX) -> bytes:
    height, width = pixels.shape[:2]
    if (scale := max_side_px / max(height, width)) < 1:
        size = (max(1, round(width * scale)), max(1, round(height * scale)))
        # Area averaging is several times slower, and bilinear sampling only aliases below one half.
        interpolation = cv2.INTER_LINEAR if scale >= 0.5 else cv2.INTER_AREA
        pixels = cv2.resize(pixels, size, interpolation=interpolation)  # type: ignore[assignment]
    bgr_pixels = cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR)
    return cv2.imencode(".jpg", bgr_pixels, [cv2.IMWRITE_JPEG_QUALITY, 85])[1].tobytes()


def read_image(connection: Connection, inspection_id: str) -> StoredImage | None:
    """Return the original, or else the preview."""
    statement = select(images).where(images.c.inspection_id == check_text("inspection_id", inspection_id))
    row = connection.execute(statement.order_by(images.c.pool == "preview").limit(1)).first()
    if row is None:
        return None
    raw_format = RawFormat(*json.loads(row.raw_format)) if row.raw_format else None
    return StoredImage(inspection_id, row.pool, row.content, raw_format)


def append_images(
    connection: Connection, new_images: Sequence[StoredImage], end_offsets: dict[str, int], limit_bytes: int
) -> int:
    """Store `new_images`, evict the oldest of their pools, and advance `end_offsets`.

    Returns:
        The number of originals that were not stored, because each alone exceeds its pool's quota.
    """
    rows_by_pool, oversized_count = defaultdict(list), 0
    for inspection_id, pool, content, raw_format in new_images:
        if len(content) > QUOTA_FRACTIONS[pool] * limit_bytes:
            oversized_count += limit_bytes > 0 and pool != "preview"
            continue
        offset = end_offsets.get(pool, 0)
        rows_by_pool[pool].append(
            (pool, offset, inspection_id, raw_format and json.dumps(raw_format), content)
        )
        end_offsets[pool] = offset + len(content)
    for pool, rows in rows_by_pool.items():
        insert_rows(connection, images, rows)
        evict_images(connection, pool, end_offsets[pool], limit_bytes)
    return oversized_count


def evict_images(connection: Connection, pool: Pool, end_offset: int, limit_bytes: int) -> None:
    if (min_offset := end_offset - int(QUOTA_FRACTIONS[pool] * limit_bytes)) > 0:
        connection.execute(delete(images).where(images.c.pool == pool, images.c.start_offset < min_offset))
