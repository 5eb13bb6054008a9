"""Leakage between splits, duplicate detection beside ImageHash's pHash, and how splitting scales.

python -m benchmarks.splitting    # FLAWGATE_TEST_DATA adds NEU-DET, BSData and Magnetic-tile
"""

import io
import os
import tempfile
import time
import tracemalloc
from collections import Counter
from functools import partial
from pathlib import Path

import imagehash
import numpy as np
from PIL import Image
from scipy.sparse.csgraph import connected_components
from tabulate import tabulate

from flawgate.dataset.appearance import measure_appearance
from flawgate.dataset.importing import import_source
from flawgate.dataset.sample import SPLITS
from flawgate.dataset.splitting import assign_splits
from flawgate.dataset.versions import open_dataset
from flawgate.demo.pipes import write_pipe_images
from flawgate.settings.data import DataSettings
from tests.dataset.frames import boxes_of, encode, random_copy, resize, ring, sample_of, surface
from tests.dataset.real_parts import count_leaked_test_images, identify_bsdata_spots, identify_magnetic_tiles

SEED = 31415
COPIES = 100
PHASH_BITS = 6
"""Hashes of 64 bits that differ in no more than these count as copies."""


def load(file):
    return Image.open(file).convert("RGB")


def through_a_mailbox(image, rng):
    """Three generations of loss: a copy, shrunk by a box filter, then saved as JPEG twice more."""
    image = resize(load(io.BytesIO(random_copy(image, rng))), 0.8, Image.Resampling.BOX)
    return encode(load(io.BytesIO(encode(image, "JPEG", quality=85))), "JPEG", quality=70)


def phash(image):
    return imagehash.phash(image).hash.ravel()


def phash_in_every_pose(image):
    return [phash(image), *(phash(image.transpose(pose)) for pose in Image.Transpose)]


def accuracy(name, loaders):
    """Splits the images, adds copies of some, and counts those that join their original's group."""
    rng = np.random.default_rng(SEED)
    samples, hashes = [], []
    for number, loader in enumerate(loaders):
        image = loader()
        samples.append(sample_of(image, str(number)))
        hashes.append(phash(image))
    placed = assign_splits(samples).samples
    signs = np.where(hashes, 1.0, -1.0)
    _, phash_groups = connected_components(signs @ signs.T >= 64 - 2 * PHASH_BITS)
    ours = [name, "flawgate", max(Counter(sample.group for sample in placed).values())]
    theirs = ["", "pHash", np.bincount(phash_groups).max()]
    for make_copy in (random_copy, through_a_mailbox):
        chosen = rng.choice(len(loaders), COPIES, replace=False)
        copies = [load(io.BytesIO(make_copy(loaders[number](), rng))) for number in chosen]
        after = assign_splits([*placed, *(sample_of(c, f"copy {n}") for n, c in enumerate(copies))]).samples
        ours.append(
            sum(after[n].group == copy.group for n, copy in zip(chosen, after[-COPIES:], strict=True))
        )
        differences = (hashes[n] != phash_in_every_pose(copy) for n, copy in zip(chosen, copies, strict=True))
        theirs.append(sum(bits.sum(axis=1).min() <= PHASH_BITS for bits in differences))
    return [ours, theirs]


def image_sets(scratch):
    if real := os.environ.get("FLAWGATE_TEST_DATA"):
        for name, pattern in (("NEU-DET", "neu-det/*/*.jpg"), ("BSData", "bsdata/data/*.jpg")):
            yield name, [partial(load, path) for path in sorted(Path(real).glob(pattern))]
    write_pipe_images(scratch, count=300, seed=SEED)
    yield "generated pipes", [partial(load, path) for path in sorted(scratch.glob("*.bmp"))]
    yield "generated rings", [partial(ring, SEED + number, 0.03, number % 2) for number in range(600)]


def cpu_seconds(work):
    start = time.process_time()
    work()
    return time.process_time() - start


def fingerprint_speed():
    images = [surface(seed, (200, 200)) for seed in range(500)]
    arrays = [np.asarray(image) for image in images]
    ours = cpu_seconds(lambda: [measure_appearance(pixels) for pixels in arrays])
    theirs = cpu_seconds(lambda: [phash_in_every_pose(image) for image in images])
    return (
        f"One 200×200 image: flawgate {ours / len(images) * 1000:.2f} ms, "
        f"pHash in eight poses {theirs / len(images) * 1000:.2f} ms ({theirs / ours:.1f}×)"
    )


def growth(name, make_image):
    samples = [sample_of(make_image(number), str(number), boxes_of("pit")) for number in range(18_000)]
    small, large = (
        min(cpu_seconds(partial(assign_splits, samples[:count])) for _ in range(3))
        for count in (1_800, 18_000)
    )
    tracemalloc.start()
    groups = len({sample.group for sample in assign_splits(samples).samples})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return [name, f"{small:.2f}", f"{large:.2f}", f"{large / small:.1f}", peak // 10**6, groups]


def measure_leakage(source, identify_parts=None, **options):
    """Import `source`, and return its row of the leakage table."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory) / "data"
        import_source(str(source), directory, DataSettings(), **options)
        samples = open_dataset(directory).labelled
    split_sizes, group_sizes = Counter(s.split for s in samples), Counter(s.group for s in samples)
    leaked_count = count_leaked_test_images(samples, identify_parts(samples))[0] if identify_parts else None
    sizes = [split_sizes[split] for split in SPLITS]
    return [source.name, len(group_sizes), max(group_sizes.values()), *sizes, leaked_count]


def print_leakage(data_directory):
    rows = [
        measure_leakage(data_directory / "magnetic-tile", identify_magnetic_tiles),
        measure_leakage(data_directory / "bsdata", identify_bsdata_spots, unlabelled_is_good=True),
        measure_leakage(data_directory / "neu-det"),
    ]
    print(
        tabulate(rows, ["images", "groups", "largest", *SPLITS, "test images with part in train"]), end="\n\n"
    )


def main():
    if data_directory := os.environ.get("FLAWGATE_TEST_DATA"):
        print_leakage(Path(data_directory))
    with tempfile.TemporaryDirectory() as scratch:
        rows = [row for name, loaders in image_sets(Path(scratch)) for row in accuracy(name, loaders)]
    print(
        tabulate(rows, ["images", "method", "largest group", "copies found", "worn copies found"]), end="\n\n"
    )
    print(fingerprint_speed(), end="\n\n")
    rows = [growth("all different", surface), growth("all alike", partial(ring, side=64))]
    print(tabulate(rows, ["images", "1,800 (s)", "18,000 (s)", "ratio", "peak MB", "groups"]))


if __name__ == "__main__":
    main()
