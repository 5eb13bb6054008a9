"""Training examples: network inputs, framed as they will be served, in one uncompressed file."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from flawgate.boxes import area, intersection
from flawgate.dataset.sample import Sample
from flawgate.dataset.versions import Dataset
from flawgate.dataset.workers import for_each
from flawgate.imaging.decode import Pixels
from flawgate.imaging.framing import Framing
from flawgate.imaging.tiles import Tiles, cut_tiles

_MIN_VISIBLE_FRACTION = 0.4
_MIN_VISIBLE_SIDE_PX = 16
_MIN_BACKGROUND_TILES_PER_IMAGE = 1


@dataclass(frozen=True)
class Examples:
    """Pixels are read on demand. The page cache holds those that fit, so process memory stays constant."""

    path: Path
    width: int
    height: int
    boxes: list[NDArray]
    """For each example, rows of class index, x1, y1, x2 and y2, in pixels."""

    def __len__(self) -> int:
        return len(self.boxes)

    def read_pixels(self, index: int) -> Pixels:
        byte_count = self.height * self.width * 3
        pixels = np.fromfile(self.path, np.uint8, byte_count, offset=index * byte_count)
        return pixels.reshape(self.height, self.width, 3)

    def upload_pixels(self, device: torch.device) -> torch.Tensor:
        """Return all pixels as one tensor on `device`: example × height × width × 3."""
        pixels = torch.empty(len(self), self.height, self.width, 3, dtype=torch.uint8, device=device)
        for index in range(len(self)):
            pixels[index] = torch.from_numpy(self.read_pixels(index))
        return pixels


def write_examples(dataset: Dataset, samples: Sequence[Sample], framing: Framing, path: Path) -> Examples:
    """Write the selected tiles of `samples` to `path`."""

    def extract_tiles(sample: Sample) -> list[tuple[Pixels, NDArray]]:
        tiles = cut_tiles(dataset.pixels(sample), framing)
        return [
            (tiles.pixels(index), boxes) for index, boxes in _select_tiles(sample, tiles, dataset.classes)
        ]

    boxes_by_example = []
    with (
        path.open("wb") as file,
        for_each(extract_tiles, samples, "Preparing images", may_fork=False) as tiles,
    ):
        for sample_tiles in tiles:
            for pixels, boxes in sample_tiles:
                file.write(pixels.tobytes())
                boxes_by_example.append(boxes)
    return Examples(path, framing.width, framing.height, boxes_by_example)


def _select_tiles(sample: Sample, tiles: Tiles, classes: Sequence[str]) -> Iterator[tuple[int, NDArray]]:
    """Yield the index and boxes of every tile with a defect, and of a sample of the background tiles."""
    boxes = sample.boxes or ()
    xyxy = np.array([box.xyxy for box in boxes]).reshape(-1, 4) * tiles.scale_xyxy
    class_indices = np.array([classes.index(box.label) for box in boxes])
    # A long scratch is labelled in each tile that it crosses, but a small overlap at a tile's edge is not.
    min_sides = np.minimum(_MIN_VISIBLE_SIDE_PX, (xyxy[:, 2:] - xyxy[:, :2]) * _MIN_VISIBLE_FRACTION)
    defect_tile_count, background_indices = 0, []
    for index, region in enumerate(tiles.regions_xyxy):
        clipped = intersection(xyxy, region) - tiles.offset_xyxy(index)
        is_visible = (clipped[:, 2:] - clipped[:, :2] >= min_sides).all(axis=1)
        if is_visible.any():
            defect_tile_count += 1
            yield index, np.column_stack([class_indices, clipped])[is_visible]
        elif not area(clipped).any():
            background_indices.append(index)
    count = min(len(background_indices), max(_MIN_BACKGROUND_TILES_PER_IMAGE, defect_tile_count // 2))
    for index in random.Random(sample.id).sample(background_indices, count):
        yield index, np.empty((0, 5))
