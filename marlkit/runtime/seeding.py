"""Independent random streams from a run's one seed."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from marlkit.runtime.devices import use_threads


def derive_seed(seed: int, purpose: str) -> int:
    """Return a 31-bit seed, valid for any generator, independent for each `seed` and `purpose`."""
    return int(np.random.SeedSequence([seed, *purpose.encode()]).generate_state(1)[0] >> 1)


def make_generator(seed: int, purpose: str) -> torch.Generator:
    return torch.Generator().manual_seed(derive_seed(seed, purpose))


@contextmanager
def seeded(seed: int, purpose: str) -> Iterator[None]:
    """Seed torch's global generator, which initialises layers, and restore it on exit."""
    # One thread, since orthogonal initialisation rounds differently with more.
    with use_global_seed(derive_seed(seed, purpose)), use_threads(1):
        yield


@contextmanager
def use_global_seed(seed: int | None) -> Iterator[None]:
    """Seed torch's global CPU generator inside the block, unless `seed` is None."""
    with torch.random.fork_rng(devices=[], enabled=seed is not None):
        if seed is not None:
            torch.default_generator.manual_seed(seed)
        yield
