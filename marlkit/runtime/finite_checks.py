"""Checks for NaN and infinity that do not make the host wait for an accelerator."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from torch import Tensor

from marlkit.errors import NotFiniteError


class FiniteCheck(NamedTuple):
    """A 0-dim tensor that must be finite, and a function that builds the error message."""

    value: Tensor
    describe: Callable[[], str]


_deferred_checks: ContextVar[list[FiniteCheck] | None] = ContextVar("deferred_checks", default=None)


def require_finite(value: Tensor, describe: Callable[[], str]) -> None:
    """Raise `NotFiniteError(describe())` unless the 0-dim tensor `value` is finite.

    Inside `defer_finite_checks`, a `value` on an accelerator is recorded instead of read.
    """
    deferred_checks = _deferred_checks.get()
    if deferred_checks is not None and not value.is_cpu:
        deferred_checks.append(FiniteCheck(value, describe))
    elif not value.isfinite():
        raise NotFiniteError(describe())


@contextmanager
def defer_finite_checks() -> Iterator[list[FiniteCheck]]:
    """Yield the list of deferred checks. The caller must evaluate them."""
    checks: list[FiniteCheck] = []
    token = _deferred_checks.set(checks)
    try:
        yield checks
    finally:
        _deferred_checks.reset(token)
