"""Allocation of CPU cores to the parallel processes of a multirun."""

import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import cycle
from pathlib import Path

from filelock import FileLock, Timeout
from omegaconf import DictConfig

from marlkit.runtime.devices import get_usable_core_count


def _get_launcher_name(hydra_config: DictConfig) -> str:
    return str(hydra_config.launcher._target_).rpartition(".")[2]


def get_job_thread_count(hydra: DictConfig) -> int | None:
    """Return the threads per job under a local parallel launcher, otherwise None."""
    if _get_launcher_name(hydra) == "JoblibLauncher":
        job_count = hydra.launcher.n_jobs  # negative values are relative to the core count
        return max(1, get_usable_core_count() // job_count) if job_count > 0 else 1
    return 1 if _get_launcher_name(hydra) == "LocalLauncher" else None


@contextmanager
def reserve_cores(hydra: DictConfig, threads: int) -> Iterator[None]:
    """Block until `threads` cores are free: submitit's local launcher starts every job at once."""
    if _get_launcher_name(hydra) != "LocalLauncher":
        yield
        return
    # submitit ignores SIGTERM, which Slurm sends before it requeues. Locally, terminate.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    lock_indices = range(max(1, get_usable_core_count() // threads))
    locks = [
        FileLock(Path(hydra.sweep.dir, f".core{lock_index}.lock")) for lock_index in lock_indices
    ]
    for lock in cycle(locks):
        with suppress(Timeout):
            lock.acquire(blocking=False)
            break
        time.sleep(1 / len(locks))
    try:
        yield
    finally:
        lock.release()
