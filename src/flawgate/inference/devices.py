"""Detects the available compute: CUDA and the usable CPU cores."""

import ctypes
import math
import os
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Literal, NamedTuple

from flawgate.errors import SettingsError
from flawgate.settings.device import DEVICE_VARIABLE, DEVICES

_CGROUP = Path("/sys/fs/cgroup")
_QUOTA_FILES = (("cpu.max",), ("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"))  # cgroup v2, v1


class Backend(NamedTuple):
    device: Literal["cpu", "cuda"]
    precision: Literal["int8", "float32", "float16"]

    def __str__(self) -> str:
        return f"{self.device.upper()} in {self.precision}"


CUDA = Backend("cuda", "float16")
CPU_FLOAT = Backend("cpu", "float32")
CPU_HALF = Backend("cpu", "float16")
"""Computes the results of CUDA on the CPU, for evaluation and the gate. It is never served."""


def get_requested_device(device: str | None = None) -> str:
    """Return `device`, or else FLAWGATE_DEVICE, or else "auto"."""
    source = "device" if device else DEVICE_VARIABLE
    device = device or os.environ.get(DEVICE_VARIABLE) or "auto"
    if device not in DEVICES:
        raise SettingsError(f"{source} must be one of {', '.join(DEVICES)}, got {device!r}.")
    return device


@cache
def get_cuda_error() -> str | None:
    """Return why CUDA is unusable, or None. PyTorch is not imported, as that takes seconds and memory."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return "this machine has no NVIDIA driver"
    torch_spec = find_spec("torch")
    if not torch_spec or not torch_spec.origin:
        return "PyTorch is not installed (see requirements-cuda.txt)"
    if not (Path(torch_spec.origin).parent / "lib/libtorch_cuda.so").exists():
        return "this build of PyTorch has no CUDA support"
    device_count = ctypes.c_int()
    if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(device_count)) or not device_count.value:
        return "the NVIDIA driver finds no GPU"
    return None


def require_cuda() -> None:
    if reason := get_cuda_error():
        raise SettingsError(f"CUDA was asked for, but {reason}. Choose the device `cpu` or `auto`.")


def count_usable_cores() -> int:
    """Return the core count, capped at the cgroup CPU quota, beyond which threads are throttled."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for names in _QUOTA_FILES:
        with suppress(OSError, ValueError):
            quota, period = map(int, " ".join((_CGROUP / name).read_text() for name in names).split())
            if quota > 0:
                return min(cores, math.ceil(quota / period))
    return cores
