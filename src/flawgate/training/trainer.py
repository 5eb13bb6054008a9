"""The training loop of one process."""

import logging
import math
import time
from collections.abc import Callable, Iterator
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, distributed
from torch.nn.parallel import DistributedDataParallel

from flawgate.artifacts.candidates import EpochScore
from flawgate.errors import CandidateFailedError
from flawgate.progress import progress_bar
from flawgate.training.augmentation import render_on_host, sample_views
from flawgate.training.cuda_graph import CudaGraphRunner
from flawgate.training.job import TrainingJob, TrainingResult
from flawgate.training.schedule import compute_average_decay, compute_learning_rate_factor
from flawgate.training.step import TrainingStep
from flawgate.training.validation import compute_map50

logger = logging.getLogger(__name__)

CHECKPOINT_INTERVAL_SECONDS = 60
MAX_RESIDENT_FRACTION = 0.25
"""Examples that need more of the GPU's free memory than this are streamed from disk."""
_VALIDATION_COUNT = 5
_MOSAIC_END_PROGRESS = 5 / 6
_BOX_CAPACITY_MULTIPLE = 32


class Trainer:
    """Trains `job.network` in place. The result is a moving average of its weights, or the final weights.

    With `world_size` above 1, the default process group must be initialised.
    """

    def __init__(self, job: TrainingJob, device: torch.device, rank: int = 0, world_size: int = 1) -> None:
        self._job, self._candidate, self._device = job, job.network.candidate, device
        self._rank, self._world_size = rank, world_size
        self._start_time = self._checkpoint_time = time.monotonic()
        examples, is_cuda = job.train_examples, device.type == "cuda"
        self._is_resident = (
            is_cuda and examples.path.stat().st_size < MAX_RESIDENT_FRACTION * torch.cuda.mem_get_info()[0]
        )
        pixels = examples.upload_pixels(device) if self._is_resident else None
        self._step = TrainingStep(job.network, examples.width, examples.height, device, pixels)
        self.average = deepcopy(job.network).eval().requires_grad_(False)
        self._steps_per_epoch = math.ceil(len(examples) / self._candidate.batch_size)
        self._epoch, self._progress, self._resumed_seconds, self._box_capacity = 0, 0.0, 0.0, 0
        self._curve: list[EpochScore] = []
        if state := job.checkpoint.load():
            self._restore_state(state)

        self._averaged_tensors, self._trained_tensors = (
            [tensor for tensor in network.state_dict().values() if tensor.is_floating_point()]
            for network in (self.average, job.network)
        )
        self._run_step: Callable[..., None] = lambda *batch: self._step(*(each.to(device) for each in batch))
        if world_size > 1:
            self._step.model = DistributedDataParallel(job.network, static_graph=True)
        elif is_cuda:
            self._run_step = CudaGraphRunner(self._step)

    def train(self) -> TrainingResult:
        """Train to the end. Raises CandidateFailedError if the loss diverges."""
        with progress_bar(f"Training {self._job.name}", 1, self._progress, self._rank == 0) as bar:
            while self._progress < 1:
                start_progress, step_count = self._progress, 0
                for batch in self.generate_batches():
                    self.train_batch(batch, step_count := step_count + 1)
                    bar.update(self._progress - bar.n)
                    if self._progress >= 1:
                        break
                self._finish_epoch(start_progress, step_count)
                if self._curve:
                    bar.set_postfix_str(f"validation mAP50 {self._curve[-1].val_map50:.2f}", refresh=False)
        weights = {name: tensor.cpu().contiguous() for name, tensor in self.average.state_dict().items()}
        return TrainingResult(weights, tuple(self._curve), self._resumed_seconds)

    def generate_batches(self) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield this process's part of the current epoch, as arguments of `TrainingStep`."""
        examples, candidate = self._job.train_examples, self._candidate
        order = np.random.default_rng([candidate.seed, self._epoch]).permutation(len(examples))
        rng = np.random.default_rng([candidate.seed, self._epoch, 1 + self._rank])
        # The last batch is filled with the epoch's first examples, so that all batches have one shape.
        batches = np.resize(order, (self._steps_per_epoch, candidate.batch_size))
        for indices in batches[:, self._rank :: self._world_size]:
            mosaic_probability = candidate.mosaic if self._progress < _MOSAIC_END_PROGRESS else 0
            views, box_rows = sample_views(examples, indices, mosaic_probability, candidate.flips, rng)
            inputs = views if self._is_resident else render_on_host(examples, views)
            yield torch.from_numpy(inputs), torch.from_numpy(self._pad_boxes(box_rows))

    def _pad_boxes(self, box_rows: NDArray) -> NDArray:
        """Pad to a capacity that grows when a batch exceeds it, so that no box is ever dropped."""
        if len(box_rows) >= self._box_capacity:
            self._box_capacity = _BOX_CAPACITY_MULTIPLE * (2 * len(box_rows) // _BOX_CAPACITY_MULTIPLE + 1)
        return np.pad(box_rows, ((0, self._box_capacity - len(box_rows)), (0, 0)))

    def train_batch(self, batch: tuple[Tensor, Tensor], step_number: int) -> None:
        """`step_number` counts from 1 within the epoch."""
        previous_progress, self._progress = self._progress, self._compute_progress(step_number)
        final_factor = self._candidate.final_learning_rate_share
        self._step.set_learning_rate_factor(compute_learning_rate_factor(self._progress, final_factor))
        self._run_step(*batch)
        decay = compute_average_decay(previous_progress, self._progress, self._job.is_update)
        torch._foreach_lerp_(self._averaged_tensors, self._trained_tensors, 1 - decay)

    def _compute_progress(self, step_number: int) -> float:
        """Return the larger of the fraction of steps done and the fraction of `max_minutes` used."""
        progress = (self._epoch + step_number / self._steps_per_epoch) / self._job.epoch_count
        if self._candidate.max_minutes:
            time_fraction = [self._get_elapsed_seconds() / 60 / self._candidate.max_minutes]
            if self._world_size > 1:
                distributed.broadcast_object_list(time_fraction)  # all processes must stop at the same step
            progress = max(progress, *time_fraction)
        return min(progress, 1.0)

    def _get_elapsed_seconds(self) -> float:
        return self._resumed_seconds + time.monotonic() - self._start_time

    def _finish_epoch(self, start_progress: float, step_count: int) -> None:
        self._epoch += 1
        if self._world_size > 1:
            distributed.all_reduce(self._step.loss_sum)
        loss = float(self._step.loss_sum) / step_count / self._world_size
        self._step.loss_sum.zero_()
        if not math.isfinite(loss):
            raise CandidateFailedError(f"training diverged in epoch {self._epoch}. Lower its learning_rate.")
        if self._rank > 0:
            return
        if int(_VALIDATION_COUNT * self._progress) > int(_VALIDATION_COUNT * start_progress):
            self._curve.append(EpochScore(epoch=self._epoch, loss=loss, val_map50=self._validate_weights()))
        if self._progress < 1 and time.monotonic() - self._checkpoint_time >= CHECKPOINT_INTERVAL_SECONDS:
            self._save_state()

    def _validate_weights(self) -> float:
        """Return the average's mAP50. At the end, the final weights replace it if they score higher."""
        job = self._job
        map50 = compute_map50(self.average, job.validation_examples, job.classes)
        # A short training is still improving when it ends, and then the average lags behind.
        if self._progress >= 1 and not job.is_update:
            final_map50 = compute_map50(job.network.eval(), job.validation_examples, job.classes)
            if final_map50 > map50:
                self.average.load_state_dict(job.network.state_dict())
                return final_map50
        return map50

    def _save_state(self) -> None:
        self._job.checkpoint.save(
            {
                "network": self._job.network.state_dict(),
                "average": self.average.state_dict(),
                "optimizer": self._step.optimizer.state_dict()["state"],
                "scaler": self._step.scaler.state_dict(),
                "position": (self._epoch, self._progress, self._get_elapsed_seconds(), self._box_capacity),
                "curve": [point.model_dump() for point in self._curve],
            }
        )
        self._checkpoint_time = time.monotonic()

    def _restore_state(self, state: dict[str, Any]) -> None:
        self._job.network.load_state_dict(state["network"])
        self.average.load_state_dict(state["average"])
        self._step.load_optimizer_state(state["optimizer"])
        if state["scaler"]:
            self._step.scaler.load_state_dict(state["scaler"])
        self._epoch, self._progress, self._resumed_seconds, self._box_capacity = state["position"]
        self._curve = [EpochScore(**point) for point in state["curve"]]
        if self._rank == 0:
            logger.info(
                "Resuming %s after epoch %d of %d.", self._job.name, self._epoch, self._job.epoch_count
            )
