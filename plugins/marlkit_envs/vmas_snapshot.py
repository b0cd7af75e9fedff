"""Undoing the effects of a VMAS reset on the envs whose episodes continue."""

from collections.abc import Iterator
from enum import Enum
from types import FunctionType, MethodType, ModuleType
from typing import Any

import torch
from torch import Tensor

_SCALAR_TYPES = (int, float, str, type(None))
# Types whose attributes are not simulation state.
_LEAF_TYPES = (*_SCALAR_TYPES, Tensor, type, ModuleType, FunctionType, MethodType, Enum)


class VmasSnapshot:
    """The attributes, dict values and list items of every object that a VMAS `env` refers to."""

    def __init__(self, env: Any) -> None:
        self.batched_entries = []  # tensors with a leading axis of `env.num_envs`
        self.shared_entries = []
        for container, key, value in _walk_entries(env):
            if not isinstance(value, Tensor):
                self.shared_entries.append((container, key, value))
            elif value.shape[:1] == (env.num_envs,):
                self.batched_entries.append((container, key, value.clone()))
            else:
                self.shared_entries.append((container, key, value.clone()))

    def restore_envs(self, env_mask: Tensor) -> None:
        """Restore the rows of the batched tensors where bool [B] `env_mask` is true."""
        for container, key, previous_value in self.batched_entries:
            current_value = _get_entry(container, key)
            is_comparable = (
                isinstance(current_value, Tensor) and current_value.shape == previous_value.shape
            )
            if is_comparable and not torch.equal(current_value, previous_value):
                broadcast_mask = env_mask.view(-1, *[1] * (previous_value.ndim - 1))
                restored_value = torch.where(
                    broadcast_mask, previous_value.to(current_value.dtype), current_value
                )
                if not torch.equal(restored_value, current_value):
                    container[key] = restored_value

    def list_shared_changes(self) -> list[str]:
        """Return the keys of the changed entries that all envs share, which cannot be restored."""
        return [
            str(key)
            for container, key, previous_value in self.shared_entries
            if not _is_unchanged(_get_entry(container, key), previous_value)
        ]


def _walk_entries(root: object) -> Iterator[tuple[Any, Any, Any]]:
    """Yield (container, key, value) for each entry that is reachable from `root`."""
    pending_objects, visited_ids = [root], {id(root)}
    while pending_objects:
        owner = pending_objects.pop()
        container = owner if isinstance(owner, dict | list) else getattr(owner, "__dict__", {})
        for key, value in (
            enumerate(container) if isinstance(container, list) else container.items()
        ):
            yield container, key, value
            if not isinstance(value, _LEAF_TYPES) and id(value) not in visited_ids:
                visited_ids.add(id(value))
                pending_objects.append(value)


def _get_entry(container: Any, key: Any) -> Any:
    try:
        return container[key]
    except LookupError:
        return None


def _is_unchanged(value: Any, previous_value: Any) -> bool:
    if isinstance(value, Tensor) and isinstance(previous_value, Tensor):
        return torch.equal(value, previous_value)
    return value is previous_value or (isinstance(value, _SCALAR_TYPES) and value == previous_value)
