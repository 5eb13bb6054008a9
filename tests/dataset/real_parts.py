"""The physical part of each image in the public datasets, from their naming conventions."""

import re
from pathlib import PurePosixPath


def identify_bsdata_spots(samples):
    """Return each image's position and angle, or for the `KGT` crops their shot number, by image id."""
    pattern = re.compile(r"01_\d+_(\d+_\d+)_|(KGT\d-[SV]-\d+)")
    return {sample.id: pattern.search(sample.source_name).groups() for sample in samples}


def identify_magnetic_tiles(samples):
    """Return each image's tile by id. In a class's numbering, a tile is a run of rising exposures.

    This is a heuristic: where two tiles' numbers interleave, it joins images of different tiles.
    """
    shots = []
    for sample in samples:
        path = PurePosixPath(sample.source_name)
        exposure, number = map(int, re.findall(r"\d+", path.stem))
        shots.append((path.parent, number, exposure, sample.id))
    tiles, tile, previous = {}, 0, (None, 0)
    for directory, _, exposure, image_id in sorted(shots):
        tile += directory != previous[0] or exposure <= previous[1]
        tiles[image_id], previous = tile, (directory, exposure)
    return tiles


def count_leaked_test_images(samples, parts):
    """Return the number of test images whose part is also in train, and the number of test images."""
    train_parts = {parts[sample.id] for sample in samples if sample.split == "train"}
    test_parts = [parts[sample.id] for sample in samples if sample.split == "test" and not sample.withheld]
    return sum(part in train_parts for part in test_parts), len(test_parts)
