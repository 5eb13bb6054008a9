"""Collects the feature vectors of good patches, and of patches with generated defects."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import batched

import cv2
import numpy as np
from numpy.typing import NDArray

from flawgate.dataset.sample import Sample
from flawgate.export.patch_scorers import Matrix
from flawgate.export.synthetic_defects import generate_defects
from flawgate.imaging.decode import Pixels
from flawgate.imaging.framing import Framing
from flawgate.imaging.tiles import PADDING_GREY, cut_tiles
from flawgate.inference.runtime import Runtime
from flawgate.progress import track

_MAX_TILE_COUNT = 2000
_MAX_GOOD_PATCH_COUNT = 150_000
_BATCH_SIZE = 16
_MIN_COVERAGE = 0.03
_MAX_PATCHES_PER_NEIGHBOURHOOD = 5
"""Of 9×9 patches, so that a large defect does not outweigh many small ones."""


def sample_patches(
    runtime: Runtime,
    framing: Framing,
    samples: Sequence[Sample],
    decode_sample: Callable[[Sample], Pixels],
    pixel_budget: int,
    rng: np.random.Generator,
) -> tuple[Matrix, Matrix]:
    """Return good and defective patches from the good parts `samples`. `runtime` outputs a feature map.

    The network runs on at most `pixel_budget` pixels of good tiles, and on as many with generated defects.
    """
    tile_count = min(_MAX_TILE_COUNT, math.ceil(pixel_budget / (framing.width * framing.height)))
    regions = _select_regions(samples, decode_sample, framing, tile_count, rng)
    # With few images, each is given different defects several times.
    examples = _generate_examples(regions, min(tile_count, 4 * len(regions)), rng)
    total = len(regions) + min(tile_count, 4 * len(regions))
    good, defective = [], []
    for batch in batched(track(examples, "Fitting the anomaly model", total), _BATCH_SIZE, strict=False):
        feature_maps = runtime.run(_pad_region(pixels, framing, PADDING_GREY) for pixels, _ in batch)
        for (_, mask), features in zip(batch, feature_maps, strict=True):
            is_good, is_defective = _label_patches(mask, framing, features.shape[1:], rng)
            patches = features.transpose(1, 2, 0)
            good.append(rng.permutation(patches[is_good])[: _MAX_GOOD_PATCH_COUNT // total])
            defective.append(patches[is_defective])
    return np.concatenate(good), np.concatenate(defective)


def _select_regions(
    samples: Sequence[Sample],
    decode_sample: Callable[[Sample], Pixels],
    framing: Framing,
    count: int,
    rng: np.random.Generator,
) -> list[Pixels]:
    """Return at most `count` tiles without their padding, evenly from `samples`."""
    regions = []
    for sample in samples[:count]:
        tiles = cut_tiles(decode_sample(sample), framing)
        for x1, y1, x2, y2 in rng.permutation(tiles.regions_xyxy)[: max(1, count // len(samples))]:
            regions.append(tiles.scaled[y1:y2, x1:x2].copy())
    return regions


def _generate_examples(
    regions: Sequence[Pixels], defective_count: int, rng: np.random.Generator
) -> Iterator[tuple[Pixels, NDArray[np.bool_]]]:
    for region in regions:
        yield region, np.zeros(region.shape[:2], bool)
    for index in range(defective_count):
        yield generate_defects(regions[index % len(regions)], rng)


def _pad_region(region: NDArray, framing: Framing, value: int) -> NDArray:
    right, bottom = framing.width - region.shape[1], framing.height - region.shape[0]
    return cv2.copyMakeBorder(region, 0, bottom, 0, right, cv2.BORDER_CONSTANT, value=[value] * 3)


def _label_patches(
    mask: NDArray[np.bool_], framing: Framing, grid_shape: tuple[int, ...], rng: np.random.Generator
) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Return which patches are good, and which defective. Padding and a defect's margin are neither."""

    def compute_coverage(region: NDArray[np.bool_]) -> NDArray:
        padded = _pad_region(region.astype(np.float32), framing, 0)
        return cv2.resize(padded, grid_shape[::-1], interpolation=cv2.INTER_AREA)

    coverage = compute_coverage(mask)
    is_good = (compute_coverage(np.ones_like(mask)) > 0) & (cv2.dilate(coverage, np.ones((5, 5))) == 0)
    is_defective = (coverage > _MIN_COVERAGE) & (2 * coverage >= cv2.dilate(coverage, np.ones((3, 3))))
    nearby_count = cv2.boxFilter(coverage, -1, (9, 9), normalize=False, borderType=cv2.BORDER_CONSTANT)
    return is_good, is_defective & (rng.random(grid_shape) * nearby_count < _MAX_PATCHES_PER_NEIGHBOURHOOD)
