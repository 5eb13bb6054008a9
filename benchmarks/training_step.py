"""The CPU time of one training step of each architecture, on one thread, and its ratio to YOLOv8n's.

A step is the forward pass, label assignment, loss, backward pass, gradient clipping and AdamW, in bfloat16
where the processor supports it. The architectures are interleaved, so that load affects them equally.
"""

import argparse
import statistics
import time

import torch
from tabulate import tabulate

from flawgate.models.network import Network
from flawgate.settings.architectures import FLAWNET, PARTS_HOST, PRESETS
from flawgate.settings.candidate import CandidateSettings
from flawgate.training.step import TrainingStep

CLASS_COUNT = 6
WARM_UP_STEP_COUNT = 2


def generate_batch(
    image_count: int, width: int, height: int, box_count: int, box_capacity: int
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return random images and box rows, as `TrainingStep` takes them."""
    sides = 0.02 + 0.6 * torch.rand(box_count, 2)
    corners = (1 - sides) * torch.rand(box_count, 2)
    rows = torch.zeros(box_capacity, 6)
    rows[:box_count, 0] = torch.randint(image_count, (box_count,)).sort().values
    rows[:box_count, 1] = torch.randint(CLASS_COUNT, (box_count,))
    rows[:box_count, 2:] = torch.cat([corners, corners + sides], dim=1) * torch.tensor([width, height] * 2)
    return torch.randint(256, (image_count, height, width, 3), dtype=torch.uint8), rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--image-size", type=int, default=224)
    parser.add_argument("--batch-size", type=int, default=CandidateSettings().batch_size)
    parser.add_argument("--steps", type=int, default=15)
    options = parser.parse_args()
    side, batch_size = options.image_size, options.batch_size

    torch.set_num_threads(1)
    torch.manual_seed(0)
    networks = {
        name: Network(CandidateSettings(architecture=name), CLASS_COUNT) for name in (FLAWNET, *PRESETS)
    }
    steps = {name: TrainingStep(each, side, side, torch.device("cpu")) for name, each in networks.items()}
    seconds: dict[str, list[float]] = {name: [] for name in steps}
    for _ in range(WARM_UP_STEP_COUNT + options.steps):
        batch = generate_batch(batch_size, side, side, 4 * batch_size, 8 * batch_size)
        for name, step in steps.items():
            start_time = time.process_time()
            step(*batch)
            seconds[name].append(time.process_time() - start_time)

    medians = {name: statistics.median(times[WARM_UP_STEP_COUNT:]) for name, times in seconds.items()}
    rows = [(name, median, median / medians[PARTS_HOST]) for name, median in medians.items()]
    print(f"{side} px, batch {batch_size}, median of {options.steps} steps")
    print(tabulate(rows, ("Architecture", "CPU seconds", f"Ratio to {PARTS_HOST}"), "github", floatfmt=".2f"))


if __name__ == "__main__":
    main()
