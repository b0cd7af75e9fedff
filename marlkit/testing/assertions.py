"""The assertions that the contract checks share."""

import io
import math
import pickle
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor


class ContractError(AssertionError):
    """An implementation violates its interface's contract. The message says how to fix it."""


def assert_contract(condition: object, message: str) -> None:
    if not condition:
        raise ContractError(message)


def assert_tensor(
    name: str, actual: object, shape: Iterable[int], dtype: torch.dtype = torch.float32
) -> None:
    requirement = f"{name} must be a {dtype} tensor of shape {list(shape)}"
    if not isinstance(actual, Tensor):
        raise ContractError(f"{requirement}, not a {type(actual).__name__}")
    assert_contract(
        (list(actual.shape), actual.dtype) == (list(shape), dtype),
        f"{requirement}, not {actual.dtype} of shape {list(actual.shape)}",
    )
    assert_contract(
        actual.isfinite().all(), f"{name} contains NaN or infinity; mask before a log or a division"
    )


def assert_metrics(name: str, metrics: object) -> None:
    if not isinstance(metrics, dict):
        raise ContractError(f"{name} must return a dict of metrics, which may be empty")
    for key, value in metrics.items():
        is_scalar = isinstance(value, int | float) or (
            isinstance(value, Tensor) and not value.dim()
        )
        assert_contract(
            is_scalar and math.isfinite(value),
            f"{name} returned {key}={value!r}. Return a finite number or 0-dim tensor, or omit it",
        )


def are_tensors_close(actual: Tensor, expected: Tensor, atol: float = 1e-5) -> bool:
    return actual.shape == expected.shape and torch.allclose(actual, expected, atol=atol)


def round_trip_state(state: dict[str, Any]) -> Any:
    """Serialise and deserialise `state` as a checkpoint does."""
    buffer = io.BytesIO()
    try:
        torch.save(state, buffer)
        buffer.seek(0)
        return torch.load(buffer, weights_only=True)
    except (pickle.PickleError, AttributeError, TypeError) as error:
        raise ContractError("state_dict() may contain only tensors and plain data") from error
