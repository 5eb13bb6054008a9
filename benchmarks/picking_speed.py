"""Times the picking of a batch from a large pool, beside prediction on the same images.

FLAWGATE_TEST_DATA names the folder that holds neu-det/. The pool is generated: NEU-DET's images, each rolled
by a random offset, and imported bare. Prediction reads, decodes and detects, on all cores, and keeps nothing.
Picking is all that `relabel push` does before it sends: opening the dataset, the pool, and the suspects too.
"""

import multiprocessing
import re
import tempfile
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.small_models import as_champion, model_folder, neu_det, parser_for
from flawgate.dataset.importing import import_source
from flawgate.dataset.versions import Dataset, open_dataset
from flawgate.labelling.batch import Batch
from flawgate.labelling.pool import gather_pool
from flawgate.progress import track
from flawgate.settings.candidate import CandidateSettings
from flawgate.settings.data import DataSettings
from flawgate.settings.relabel import RelabelSettings
from flawgate.storage.local_store import LocalStore


def add_pool(dataset: Dataset, count: int) -> None:
    chance, originals = np.random.default_rng(0), [dataset.pixels(sample) for sample in dataset.labelled]
    with tempfile.TemporaryDirectory(dir=dataset.directory.parent) as folder:
        for number in track(range(count), "Generating the pool", count):
            rolled = np.roll(originals[number % len(originals)], chance.integers(20, 180, 2), (0, 1))
            Image.fromarray(rolled).save(Path(folder) / f"{number}.jpg", quality=90)
        import_source(folder, dataset.directory, DataSettings())


def predict(model: Path, files: list[Path]) -> None:
    deque(as_champion(model).inspector.inspect_images(files), maxlen=0)


def pick(model: Path, data: Path, random_share: float) -> None:
    settings = RelabelSettings(random_share=random_share)
    batch = Batch(gather_pool(open_dataset(data), LocalStore(data / "no captures"), ()), settings.budget)
    batch.fill(as_champion(model), settings, round(random_share * settings.budget))
    assert not batch.room


def measured(work: Callable[..., None], *arguments: object) -> tuple[float, float, float]:
    """Seconds by the clock and of the processor, and this process's peak memory in GB."""
    began, began_cpu = time.perf_counter(), time.process_time()
    work(*arguments)
    peak_kb = re.search(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[1]
    return time.perf_counter() - began, time.process_time() - began_cpu, int(peak_kb) * 1024 / 1e9


def main() -> None:
    parser = parser_for(__doc__, "picking-speed", image_size=224)
    parser.add_argument("--images", type=int, default=50_000)
    parser.add_argument("--epochs", type=int, default=4)
    options = parser.parse_args()
    dataset = neu_det(options.work / f"data-{options.images}")
    candidate = CandidateSettings(epochs=options.epochs, image_size=options.image_size)
    model = model_folder(dataset, dataset.in_split("train"), dataset.in_split("val"), candidate, options.work)
    if dataset.version == 1:
        add_pool(dataset, options.images)
        dataset = open_dataset(dataset.directory)
    files = [dataset.directory / sample.file for sample in dataset.samples if sample.boxes is None]
    # With no random share, no image is spared the network, which is the slowest case.
    runs = {"Predicting": (predict, model, files), "Picking": (pick, model, dataset.directory, 0.0)}
    results = {}
    for name, run in runs.items():
        with multiprocessing.get_context("spawn").Pool(1) as fresh_process:
            results[name] = seconds, cpu_seconds, peak_gb = fresh_process.apply(measured, run)
        print(
            f"{name}, {len(files):,} images: {seconds:.1f} s ({cpu_seconds:.1f} s of CPU), {peak_gb:.2f} GB"
        )
    ratio, cpu_ratio, _ = np.divide(results["Picking"], results["Predicting"])
    print(f"Picking takes {ratio:.2f} times as long ({cpu_ratio:.2f} times the CPU).")


if __name__ == "__main__":
    main()
