"""Selects the devices for a training job, and runs it in this process or in one process for each GPU."""

import ctypes
import logging
import pickle
import platform
import tempfile
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import distributed, multiprocessing

from flawgate.errors import CandidateFailedError, FlawgateError
from flawgate.inference.devices import count_usable_cores
from flawgate.models import CPU_THREADS
from flawgate.process import configure_logging
from flawgate.records import write_atomically
from flawgate.training.job import TrainingJob, TrainingResult
from flawgate.training.trainer import Trainer

logger = logging.getLogger(__name__)

_MIN_IMAGES_PER_GPU = 8
"""Smaller batches give poor BatchNorm statistics."""
_MIN_PIXELS_PER_GPU = 16 * 640 * 640
"""DDP runs without a CUDA graph, so with less work than this each GPU would wait for its kernel launches."""
_JOB_FILE = "job.pickle"
_RESULT_FILE = "result.pickle"


def select_devices(batch_size: int, pixels_per_image: int) -> list[torch.device]:
    """Return the CPU if there is no GPU, and otherwise the GPUs among which a batch divides efficiently."""
    if not torch.cuda.is_available():
        return [torch.device("cpu")]
    max_count = min(
        torch.cuda.device_count(),
        batch_size // _MIN_IMAGES_PER_GPU,
        batch_size * pixels_per_image // _MIN_PIXELS_PER_GPU,
    )
    count = max((count for count in range(1, max_count + 1) if batch_size % count == 0), default=1)
    return [torch.device("cuda", index) for index in range(count)]


def run_training(job: TrainingJob, devices: Sequence[torch.device]) -> TrainingResult:
    """Train on `devices`. Divergence and lack of memory are returned as the result's `failure`."""
    if len(devices) == 1:
        return _run_trainer(job, devices, rank=0)
    with tempfile.TemporaryDirectory() as temporary_directory:
        # By file, because as an argument the network's tensors would be shared between the processes.
        directory = Path(temporary_directory)
        (directory / _JOB_FILE).write_bytes(pickle.dumps(job))
        arguments = directory, devices, logger.isEnabledFor(logging.INFO)
        try:
            multiprocessing.spawn(_run_worker, arguments, nprocs=len(devices))
        except (multiprocessing.ProcessRaisedException, multiprocessing.ProcessExitedException) as error:
            if not (directory / _RESULT_FILE).exists():
                raise FlawgateError(
                    f"Training on {len(devices)} GPUs failed. CUDA_VISIBLE_DEVICES=0 selects one.\n{error}"
                ) from error
        return pickle.loads((directory / _RESULT_FILE).read_bytes())


def _run_worker(rank: int, directory: Path, devices: Sequence[torch.device], logs_progress: bool) -> None:
    if logs_progress:
        configure_logging()
    if is_cuda := devices[rank].type == "cuda":
        torch.cuda.set_device(devices[rank])
    store = distributed.FileStore(str(directory / "rendezvous"), len(devices))
    distributed.init_process_group(
        "nccl" if is_cuda else "gloo", store=store, rank=rank, world_size=len(devices)
    )
    result = _run_trainer(pickle.loads((directory / _JOB_FILE).read_bytes()), devices, rank)
    if rank == 0 or result.failure:
        write_atomically(directory / _RESULT_FILE, pickle.dumps(result))
    if result.failure:
        raise SystemExit(1)  # `spawn` then terminates the other processes
    distributed.barrier()
    distributed.destroy_process_group()


def _run_trainer(job: TrainingJob, devices: Sequence[torch.device], rank: int) -> TrainingResult:
    configure_training_process(len(devices))
    try:
        return Trainer(job, devices[rank], rank, len(devices)).train()
    except CandidateFailedError as error:
        return TrainingResult({}, failure=str(error))
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, MemoryError | torch.OutOfMemoryError) or "can't allocate memory" in str(error):
            return TrainingResult({}, failure="it ran out of memory. Lower its batch_size or image_size.")
        raise


def configure_training_process(process_count: int) -> None:
    """Set the thread count and the allocator's options, for one of `process_count` training processes."""
    torch.set_num_threads(max(1, min(CPU_THREADS, count_usable_cores()) // process_count))
    # glibc unmaps each large tensor when it is freed, and the next step then page-faults on it again.
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4  # M_TRIM_THRESHOLD and M_MMAP_MAX in malloc.h
        ctypes.CDLL(None).mallopt(trim_threshold, 2**30)
        ctypes.CDLL(None).mallopt(mmap_max, 0)
