"""The CPU fast path: numba kernels and custom autograd functions."""
