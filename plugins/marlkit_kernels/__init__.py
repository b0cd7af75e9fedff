"""Support for envs that are written as numba kernels. A library, not a plugin."""
