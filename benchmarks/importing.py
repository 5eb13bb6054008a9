"""Times `import` beside Datumaro on Pascal VOC folders of distinct images derived from NEU-DET.

    uv venv PEER && uv pip install -p PEER datumaro
    python -m benchmarks.importing NEU_DET --peer-python PEER/bin/python

Each run is a fresh process, timed from outside, so loading the libraries counts on both sides.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image
from tabulate import tabulate

# Parses, decodes, hashes and checks, looks for copies by content, splits, and stores the dataset.
FLAWGATE = """
import sys
from pathlib import Path
from flawgate.dataset.importing import import_source
from flawgate.settings.data import DataSettings
result = import_source(sys.argv[1], Path(sys.argv[2]) / "data", DataSettings())
images, WORKERS = result.added, True
"""

# Datumaro decodes only on demand, so the loop asks for each image, as it must to find a damaged one.
# It finds byte-identical files here, but not re-encoded or turned copies.
DATUMARO_CHECK = """
import hashlib, sys
import datumaro
from datumaro.plugins.validators import DetectionValidator
dataset = datumaro.Dataset.import_from(sys.argv[1], "voc_detection")
seen = set()
for item in dataset:
    assert item.media.data.shape[:2] == item.media.size
    seen.add(hashlib.sha256(item.media.bytes).digest())
DetectionValidator().validate(dataset)
images, WORKERS = len(seen), False
"""

DATUMARO_STORE = """
dataset.transform("random_split", splits=[("train", 0.7), ("val", 0.15), ("test", 0.15)], seed=0)
dataset.export(sys.argv[2], "datumaro", save_media=True)
"""

# getrusage would give this script's own peak, which a child inherits. Each of flawgate's workers counts
# in full, though they share most of their memory with their parent.
REPORT = """
status = open("/proc/self/status").read()
import os, resource
workers = min(4, os.cpu_count()) * resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * WORKERS
print(images, int(status.split("VmHWM:")[1].split()[0]) + workers)
"""


def write_source(neu_det: Path, folder: Path, size: int) -> None:
    """Each image is a blend of two shifted ones, so that none is a copy of another."""
    images = sorted((neu_det / "IMAGES").glob("*.jpg"))
    pixels = [np.asarray(Image.open(path).convert("RGB")) for path in images]
    random = np.random.default_rng(0)
    for name in ("JPEGImages", "Annotations", "ImageSets/Main"):
        (folder / name).mkdir(parents=True)
    stems = [f"{index:06d}" for index in range(size)]
    for index, stem in enumerate(stems):
        own, other = index % len(images), random.integers(len(images))
        first, second = (np.roll(pixels[i], random.integers(200, size=2), (0, 1)) for i in (own, other))
        Image.fromarray(first // 2 + second // 2).save(folder / f"JPEGImages/{stem}.jpg", quality=95)
        label = (neu_det / "ANNOTATIONS" / f"{images[own].stem}.xml").read_text()
        before, rest = label.split("<filename>")
        label = f"{before}<filename>{stem}.jpg{rest[rest.index('</filename>') :]}"
        (folder / f"Annotations/{stem}.xml").write_text(label)
    # Datumaro needs these two.
    (folder / "ImageSets/Main/default.txt").write_text("\n".join(stems))
    classes = sorted({path.stem.rpartition("_")[0] for path in images})
    (folder / "labelmap.txt").write_text("".join(f"{name}:{i},0,0::\n" for i, name in enumerate(classes, 1)))


def run(python: str, program: str, source: Path, size: int) -> tuple[float, float, float]:
    """Seconds, CPU seconds and peak MB of one process."""
    with tempfile.TemporaryDirectory(dir=source.parent) as out:
        start, cpu_start = time.perf_counter(), sum(os.times()[2:4])
        printed = subprocess.check_output([python, "-c", program + REPORT, source, out])
        seconds, cpu = time.perf_counter() - start, sum(os.times()[2:4]) - cpu_start
    images, peak_kb = map(int, printed.split())
    if images != size:
        sys.exit(f"{python} read {images} distinct images of {size}")
    return seconds, cpu, peak_kb / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("neu_det", type=Path, help="the folder with IMAGES/ and ANNOTATIONS/")
    parser.add_argument("--peer-python", required=True, help="a Python that has Datumaro")
    parser.add_argument("--sizes", type=int, nargs="+", default=[1800, 18000])
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    tools = {
        "flawgate": (sys.executable, FLAWGATE),
        "Datumaro: check, split, store": (options.peer_python, DATUMARO_CHECK + DATUMARO_STORE),
        "Datumaro: check only": (options.peer_python, DATUMARO_CHECK),
    }
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        source = Path(scratch) / "source"
        for size in options.sizes:
            write_source(options.neu_det, source, size)
            rounds = [[run(*tool, source, size) for tool in tools.values()] for _ in range(options.repeats)]
            medians = [
                list(map(statistics.median, zip(*runs, strict=True))) for runs in zip(*rounds, strict=True)
            ]
            for name, (seconds, cpu, peak) in zip(tools, medians, strict=True):
                rows.append((size, name, seconds, seconds / medians[0][0], 1000 * seconds / size, cpu, peak))
            shutil.rmtree(source)
    headers = ["Images", "Tool", "Seconds", "× flawgate's", "ms an image", "CPU seconds", "Peak MB"]
    print(tabulate(rows, headers, "github", floatfmt=".2f"))


if __name__ == "__main__":
    main()
