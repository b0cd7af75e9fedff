"""Device selection, core counts and memory limits."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

import psutil
import torch

from marlkit.errors import require
from marlkit.runtime.precision import Precision, use_precision

Device = Literal["auto", "cpu", "cuda", "mps"]

_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -2, -4, -8  # from malloc.h


@contextmanager
def use_threads(thread_count: int) -> Iterator[None]:
    previous_thread_count = torch.get_num_threads()
    torch.set_num_threads(thread_count)
    try:
        yield
    finally:
        torch.set_num_threads(previous_thread_count)


@contextmanager
def configure_torch(thread_count: int, precision: Precision) -> Iterator[None]:
    """Set the thread count and precision for training, and restore them on exit."""
    disable_malloc_trimming()
    with use_threads(thread_count), use_precision(precision):
        yield


def choose_device(device: Device) -> torch.device:
    availability_by_device = {
        "cpu": True,
        "cuda": torch.cuda.is_available(),
        "mps": torch.mps.is_available(),
    }
    if device == "auto":
        device = "cuda" if availability_by_device["cuda"] else "cpu"
    require(
        availability_by_device[device],
        f"device={device}: torch finds no such device on this machine",
    )
    if device == "cuda":  # assign torchrun's processes to GPUs round-robin
        return torch.device(
            device, int(os.environ.get("LOCAL_RANK", 0)) % torch.cuda.device_count()
        )
    return torch.device(device)


def get_usable_core_count() -> int:
    process = psutil.Process()
    # psutil has no `cpu_affinity` on macOS.
    allowed_cores = process.cpu_affinity() if hasattr(process, "cpu_affinity") else None
    return len(allowed_cores) if allowed_cores else psutil.cpu_count() or 1


def get_default_thread_count() -> int:
    """Return the cores per process, at most two: more give no speed-up at default sizes."""
    local_process_count = int(os.environ.get("LOCAL_WORLD_SIZE", 1))  # set by torchrun
    return min(max(get_usable_core_count() // local_process_count, 1), 2)


def require_memory(
    required_bytes: float, description: str, device: torch.device | None = None
) -> None:
    """Raise `MarlkitError` unless `required_bytes` are free on `device`, by default the host."""
    if device is not None and device.type == "cuda":
        free_bytes, device_suffix = torch.cuda.mem_get_info(device)[0], f" on {device}"
    else:  # MPS shares the host's memory
        free_bytes, device_suffix = psutil.virtual_memory().available, ""
    require(
        required_bytes < free_bytes,
        f"{description} needs about {required_bytes / 1e9:,.1f} GB{device_suffix}, "
        f"and {free_bytes / 1e9:.1f} GB is free",
    )


def disable_malloc_trimming() -> None:
    """Stop glibc from unmapping freed buffers, which would page-fault again in each update."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_ARENA_MAX, 1)  # other threads' arenas are trimmed whatever the threshold
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, 512 << 20)
        mallopt(_M_TOP_PAD, 64 << 20)
