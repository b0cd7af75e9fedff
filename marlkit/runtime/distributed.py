"""Data-parallel training under `torchrun`. With a single process, every function is a no-op.

Each process collects from its shard of the envs, and gradients are averaged. Only the main process
evaluates and writes files.
"""

import os
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

_in_lockstep = True  # false from when the processes' steps diverge until the update ends


def get_world_size() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def get_rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def is_main_process() -> bool:
    return get_rank() == 0


def get_shard_size(total: int) -> int:
    """Return this process's shard size out of `total`. Lower ranks get the remainder."""
    return len(range(get_rank(), total, get_world_size()))


@contextmanager
def init_process_group() -> Iterator[None]:
    """Connect to the other processes, if `torchrun` started this one."""
    if "TORCHELASTIC_RUN_ID" not in os.environ:
        yield
        return
    dist.init_process_group("gloo")
    try:
        yield
    finally:
        dist.destroy_process_group()


def all_gather[T](value: T) -> list[T]:
    """Return every process's `value`, in rank order."""
    values = [value] * get_world_size()
    if len(values) > 1:
        dist.all_gather_object(values, value)
    return values


def gather_to_main[T](value: T) -> list[T]:
    """Return every process's `value` in the main process, and an empty list in the others."""
    values: list[Any] = [value] * get_world_size() if is_main_process() else []
    if get_world_size() > 1:
        dist.gather_object(value, values or None)
    return values


def all_reduce_sum(values: Tensor) -> Tensor:
    """Return the sum of `values` over the processes, all of which must call this in one order."""
    return _all_reduce(values, dist.ReduceOp.SUM)


def all_reduce_max(values: Tensor) -> Tensor:
    """Return the elementwise maximum of `values` over the processes."""
    return _all_reduce(values, dist.ReduceOp.MAX)


def _all_reduce(values: Tensor, operation: Any) -> Tensor:
    if get_world_size() == 1:
        return values
    result = values.to("cpu", copy=True)
    dist.all_reduce(result, operation)
    return result.to(values.device)


def average_gradient(gradient: Tensor, name: str) -> Tensor:
    """Return the mean over the processes of the gradient for the optimiser called `name`.

    Once another process has finished its update or steps another optimiser, return `gradient`.
    """
    global _in_lockstep
    world_size = get_world_size()
    if world_size == 1:
        return gradient
    if _in_lockstep:
        _in_lockstep = _is_equal_in_all_processes(zlib.crc32(name.encode()))
    return all_reduce_sum(gradient) / world_size if _in_lockstep else gradient


def _is_equal_in_all_processes(value: int) -> bool:
    maximum, negated_minimum = all_reduce_max(torch.tensor([value, -value])).tolist()
    return bool(maximum == -negated_minimum)


@torch.no_grad()
def synchronise_weights(weights: Sequence[Tensor]) -> None:
    """End an update by averaging `weights`, which differ if any gradient was not averaged."""
    global _in_lockstep
    if get_world_size() == 1 or not weights:
        return
    if _in_lockstep:
        _is_equal_in_all_processes(-1)  # matches the others' next call of `average_gradient`
    _in_lockstep = True
    mean_weights = (
        all_reduce_sum(torch.cat([weight.flatten() for weight in weights])) / get_world_size()
    )
    segments = mean_weights.split([weight.numel() for weight in weights])
    for weight, segment in zip(weights, segments, strict=True):
        weight.copy_(segment.view_as(weight))
