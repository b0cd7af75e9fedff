"""SplitMix64 random number generators, one per env.

A generator's state `rng` is an int64 array of length 1: a row of `rng_states`, int64 [B, 1].
"""

import numpy as np

from marlkit_kernels.jit import Array, inlined


def make_rng_states(seed: int, num_envs: int) -> Array:
    """Return int64 [num_envs, 1]. An env's state does not depend on `num_envs`."""
    states = np.random.SeedSequence(seed).generate_state(num_envs, np.uint64)
    return states.view(np.int64)[:, None]


@inlined
def sample_bits(rng: Array) -> np.uint64:
    """Advance `rng` and return 64 random bits."""
    bits = np.uint64(rng[0]) + np.uint64(0x9E3779B97F4A7C15)
    rng[0] = bits
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@inlined
def sample_uniform(rng: Array) -> float:
    """Return a float64 that is uniform in [0, 1)."""
    return float(sample_bits(rng) >> np.uint64(11)) / 2.0**53


@inlined
def sample_integer(rng: Array, low: int, high: int) -> int:
    """Return an integer that is uniform from `low` to `high`, inclusive."""
    return low + int(sample_uniform(rng) * (high - low + 1))
