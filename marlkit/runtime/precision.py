"""The floating-point precision of hidden layers."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from functools import cache
from typing import Literal

import torch

Precision = Literal["auto", "fp32", "bf16"]


_dtype = ContextVar("compute_dtype", default=torch.float32)


def compute_dtype() -> torch.dtype:
    """Return the dtype of hidden layers. Weights, scores and losses stay float32."""
    return _dtype.get()


@contextmanager
def use_precision(precision: Precision) -> Iterator[None]:
    token = _dtype.set(torch.bfloat16 if precision == "bf16" else torch.float32)
    try:
        yield
    finally:
        _dtype.reset(token)


def autocast(device: torch.device) -> AbstractContextManager[object]:
    """Return a context in which plain torch layers on `device` compute in `compute_dtype()`."""
    if compute_dtype() == torch.float32:
        return nullcontext()
    return torch.autocast(device.type, compute_dtype(), cache_enabled=False)


def choose_precision(precision: Precision, device: torch.device) -> Precision:
    """Resolve "auto" from the processor's features, never a timing, so that it is deterministic."""
    if precision != "auto":
        return precision
    return "bf16" if device.type == "cpu" and torch.cpu._is_avx512_bf16_supported() else "fp32"


@cache
def has_onednn(dtype: torch.dtype) -> bool:
    """Whether torch has oneDNN's fused layers for `dtype` on this processor."""
    return torch.backends.mkldnn.is_available() and (
        dtype == torch.float32 or torch.ops.mkldnn._is_mkldnn_bf16_supported()
    )
