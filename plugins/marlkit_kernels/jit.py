"""The numba decorators of the compiled envs, and the loop that applies a function to a batch."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Self, cast

import numba
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from marlkit import enable_disk_cache

Array = NDArray[Any]

# Without numba's runtime (`_nrt`), an array view costs no reference counting and allocating an
# array is a compile error.
_NUMBA_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}


class RecordTensor(NamedTuple):
    """A record array of float32 fields, stored in a tensor. Kernels receive a numpy view."""

    values: Tensor  # float32 [*shape, floats per record]
    dtype: np.dtype[Any]

    @classmethod
    def allocate(cls, dtype: np.dtype[Any], shape: tuple[int, ...]) -> Self:
        """Return zeroed records. Unlike numpy, torch aligns them to a cache line."""
        return cls(torch.zeros(*shape, dtype.itemsize // 4, dtype=torch.float32), dtype)

    def get_field(self, field_name: str) -> Tensor:
        """Return a view [*shape, *field shape] of an array-valued field."""
        field_dtype, byte_offset = cast(Any, self.dtype.fields)[field_name]
        columns = self.values.narrow(-1, byte_offset // 4, field_dtype.itemsize // 4)
        return torch.unflatten(columns, -1, field_dtype.shape)

    def to_numpy(self, index: int | slice = slice(None)) -> Array:
        """Return the records at `index` of the first axis. On the CPU, the result is a view."""
        return self.values[index].numpy(force=True).view(self.dtype)[..., 0]


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` for calls from Python, with the GIL released and a disk cache."""
    return cast(Function, enable_disk_cache(numba.njit(nogil=True, **_NUMBA_OPTIONS)(function)))


def inlined[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that only kernels and other inlined functions call."""
    options = {"forceinline": True, "no_cpython_wrapper": True, **_NUMBA_OPTIONS}
    return cast(Function, numba.njit(**options)(function))


def bind_loop(
    function: Callable[..., None], iteration_count: int, *arguments: Any
) -> Callable[[], None]:
    """Return a callable that runs `function(index, *arguments)` over `range(iteration_count)`.

    `function` is `inlined`. Calls with different indices must be independent. Tensors among
    `arguments`, also inside tuples, are passed as arrays that share their memory.
    """
    return functools.partial(
        _make_loop_kernel(function), iteration_count, convert_leaves(arguments, _to_numpy)
    )


def convert_leaves(value: Any, convert: Callable[[Any], Any]) -> Any:
    """Apply `convert` to every item of nested tuples, and preserve the tuples' types."""
    if not isinstance(value, tuple) or isinstance(value, RecordTensor):
        return convert(value)
    converted_items = [convert_leaves(item, convert) for item in value]
    return type(value)(*converted_items) if hasattr(value, "_fields") else tuple(converted_items)


def _to_numpy(value: Any) -> Any:
    if isinstance(value, RecordTensor):
        return value.to_numpy()
    return value.numpy() if isinstance(value, Tensor) else value


@functools.cache
def _make_loop_kernel(function: Callable[..., None]) -> Callable[[int, tuple[Any, ...]], None]:
    def run_loop(iteration_count: int, arguments: tuple[Any, ...]) -> None:
        for index in range(iteration_count):
            function(index, *arguments)

    return kernel(run_loop)
