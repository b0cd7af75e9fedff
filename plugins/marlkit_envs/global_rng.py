"""Separate states of the global random generators, for envs that sample from them."""

import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

import numpy as np


class GlobalRngState:
    """One env's state of `random`, `numpy.random` and, if `torch` is given, torch's CPU generator.

    The `with` block installs the state, and leaves it installed. Nest it in `preserve_global_rng`.
    """

    def __init__(self, seed: int, torch: Any = None) -> None:
        # Derived, so that no stream repeats that of a generator which the env seeds with `seed`.
        python_seed, numpy_seed, torch_seed = (
            np.random.SeedSequence(seed).generate_state(3).tolist()
        )
        self.python_seed = python_seed
        self.first_python_sample = random.Random(python_seed).random()
        self.python_state: tuple[Any, ...] | None = None  # None until the env uses `random`
        self.bit_generator = np.random.MT19937(numpy_seed)
        self.torch = torch
        if torch:
            self.torch_state = torch.Generator().manual_seed(torch_seed).get_state()

    def __enter__(self) -> None:
        if self.python_state:
            random.setstate(self.python_state)
        else:
            random.seed(self.python_seed)
        np.random.set_bit_generator(self.bit_generator)
        if self.torch:
            self.torch.set_rng_state(self.torch_state)

    def __exit__(self, *exception_info: object) -> None:
        # `getstate` is slow, and one sample shows whether the generator has its initial state.
        if self.python_state or random.random() != self.first_python_sample:
            self.python_state = random.getstate()
        if self.torch:
            self.torch_state = self.torch.get_rng_state()


@contextmanager
def preserve_global_rng(torch: Any = None) -> Iterator[None]:
    """Restore the caller's global generators on exit."""
    python_state, bit_generator = random.getstate(), np.random.get_bit_generator()
    numpy_state = np.random.get_state(legacy=False)  # includes a cached normal variate
    torch_state = torch.get_rng_state() if torch else None
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_bit_generator(bit_generator)
        if numpy_state["has_gauss"]:  # `set_state` is slow, and the rest is in `bit_generator`
            np.random.set_state(numpy_state)
        if torch:
            torch.set_rng_state(torch_state)


def imports_torch(module: ModuleType | None) -> bool:
    """Return whether any loaded module in the top-level package of `module` imports torch.

    The learner's thread may sample from torch's generator, so it is swapped only for such envs.
    """
    torch = sys.modules.get("torch")
    if module is None or torch is None:
        return False
    package_name = module.__name__.partition(".")[0]
    return any(
        value is torch
        for module_name, loaded_module in sys.modules.copy().items()
        if module_name.partition(".")[0] == package_name
        for value in getattr(loaded_module, "__dict__", {}).values()
    )
