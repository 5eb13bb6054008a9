"""Times training steps of the default flawnet and of the peer on NEU-DET, and extrapolates to full runs.

It leaves out both sides' validation and the pipeline's other stages. benchmarks.training times whole runs.
FLAWGATE_TEST_DATA names the directory that contains neu-det/.
"""

import argparse
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import islice, pairwise
from pathlib import Path

from tabulate import tabulate

from benchmarks.stock_yolo import TIMES_FILE
from flawgate.dataset.dumping import dump_dataset
from flawgate.dataset.importing import import_source
from flawgate.dataset.versions import Dataset, open_dataset
from flawgate.settings.data import DataSettings

PEER_EPOCH_COUNT = 60
PEER_BATCH_SIZE = 16
WARM_UP_STEP_COUNT = 3


def time_peer(dataset: Dataset, directory: Path, step_count: int) -> tuple[list[float], int]:
    """Return the seconds of each timed step, and the step count of a full training."""
    dump_dataset(dataset, directory / "yolo", "yolo")
    arguments = [directory / "yolo", directory / "peer", "--image-size=224", f"--steps={step_count}"]
    subprocess.run([sys.executable, "-m", "benchmarks.stock_yolo", *arguments], stdout=sys.stderr, check=True)
    seconds = json.loads((directory / "peer" / TIMES_FILE).read_text())["step_seconds"]
    return seconds, PEER_EPOCH_COUNT * math.ceil(len(dataset.in_split("train")) / PEER_BATCH_SIZE)


def time_flawnet(dataset: Dataset, directory: Path, step_count: int) -> tuple[list[float], int]:
    """Like `time_peer`. Call it last, since importing ultralytics limits child processes to one thread."""
    from flawgate.imaging.framing import choose_framing
    from flawgate.models.network import Network
    from flawgate.settings.candidate import CandidateSettings
    from flawgate.training.checkpoint import Checkpoint
    from flawgate.training.examples import write_examples
    from flawgate.training.job import TrainingJob
    from flawgate.training.launch import configure_training_process, select_devices
    from flawgate.training.schedule import compute_epoch_count
    from flawgate.training.trainer import Trainer

    candidate, samples = CandidateSettings(), dataset.in_split("train")
    examples = write_examples(dataset, samples, choose_framing(samples), directory / "examples")
    device = select_devices(candidate.batch_size, examples.width * examples.height)[0]
    epoch_count = compute_epoch_count(candidate, len(examples))
    network, checkpoint = Network(candidate, len(dataset.classes)), Checkpoint(directory, "flawnet", "")
    configure_training_process(1)
    job = TrainingJob("flawnet", network, dataset.classes, examples, examples, epoch_count, checkpoint)
    trainer, times = Trainer(job, device), [time.monotonic()]
    for step_number, batch in enumerate(islice(trainer.generate_batches(), step_count), start=1):
        trainer.train_batch(batch, step_number)
        times.append(time.monotonic())
    seconds = [end - start for start, end in pairwise(times)]
    return seconds, epoch_count * math.ceil(len(examples) / candidate.batch_size)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=12, help="timed steps of each side")
    step_count = WARM_UP_STEP_COUNT + parser.parse_args().steps
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        source = Path(os.environ["FLAWGATE_TEST_DATA"], "neu-det")
        import_source(str(source), directory / "data", DataSettings())
        dataset = open_dataset(directory / "data")
        results = {
            "The peer": time_peer(dataset, directory, step_count),
            "flawnet": time_flawnet(dataset, directory, step_count),
        }
    rows = []
    for name, (seconds, total_step_count) in results.items():
        median = statistics.median(seconds[WARM_UP_STEP_COUNT:])
        rows.append([name, median, total_step_count, median * total_step_count])
    print(
        tabulate(
            rows, ("Side", "Seconds a step", "Steps", "Seconds"), "github", floatfmt=("", ".3f", "", ".0f")
        )
    )
    print(f"\nflawnet's steps take {rows[1][-1] / rows[0][-1]:.2f} of the peer's time.")


if __name__ == "__main__":
    main()
