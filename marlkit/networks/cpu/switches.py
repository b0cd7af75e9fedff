"""Disabling individual CPU fast paths, to test them against plain torch and to measure them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, get_args

FastPath = Literal["dense", "recurrent"]
FAST_PATHS: tuple[FastPath, ...] = get_args(FastPath)

_disabled_fast_paths: set[FastPath] = set()


def is_enabled(name: FastPath) -> bool:
    return name not in _disabled_fast_paths


@contextmanager
def disable_fast_paths(*names: FastPath) -> Iterator[None]:
    """Use plain torch in place of the named fast paths, in every thread."""
    newly_disabled_paths = set(names) - _disabled_fast_paths
    _disabled_fast_paths.update(newly_disabled_paths)
    try:
        yield
    finally:
        _disabled_fast_paths.difference_update(newly_disabled_paths)
