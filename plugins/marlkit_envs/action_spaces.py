"""Converting between a Gymnasium action space and branch indices with continuous values."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from marlkit import MarlkitError, require
from marlkit_envs.batch import Bounds, get_box_bounds

_MAX_BOUND = 1e30  # envs also declare an unbounded Box with the largest value of its dtype


def list_leaf_spaces(space: Any, agent: Any) -> list[Any]:
    """Return the spaces nested in `space`, depth first. Raise if one is not supported."""
    match space:
        case spaces.Tuple() | spaces.Dict():
            subspaces = space.values() if isinstance(space, spaces.Dict) else space
            return [leaf for subspace in subspaces for leaf in list_leaf_spaces(subspace, agent)]
        case spaces.Box():
            require(
                (np.abs(np.array([space.low, space.high], float)) < _MAX_BOUND).all(),
                f"{agent} acts in {space}, which is unbounded. Actions are rescaled from [-1, 1] "
                "to the bounds, so declare a finite `low` and `high` in action_space.",
            )
            return [space]
        case spaces.Discrete() | spaces.MultiDiscrete() | spaces.MultiBinary():
            return [space]
    raise MarlkitError(
        f"{agent} acts in {space}, which is not supported. The action space must be Box, Discrete, "
        "MultiDiscrete or MultiBinary from gymnasium.spaces, or a Tuple or Dict of those."
    )


def get_branches(leaf_space: Any) -> list[int]:
    """Return the number of choices in each branch. An integer Box has a branch for each element."""
    match leaf_space:
        case spaces.Discrete():
            return [int(leaf_space.n)]
        case spaces.MultiDiscrete():
            return list(map(int, leaf_space.nvec.flat))
        case spaces.MultiBinary():
            return [2] * math.prod(leaf_space.shape)
    if _is_continuous(leaf_space):
        return []
    return [int(high - low) + 1 for low, high in get_box_bounds(leaf_space)]


def get_bounds(leaf_space: Any) -> list[Bounds]:
    """Return the bounds of each continuous action."""
    return get_box_bounds(leaf_space) if _is_continuous(leaf_space) else []


def build_action(space: Any, choices: Iterator[int], values: Iterator[float]) -> Any:
    """Consume one of `choices` for each branch of `space`, and one of `values` for each bound."""
    if _is_continuous(space):
        return np.fromiter(values, space.dtype, space.low.size).reshape(space.shape)
    match space:
        case spaces.Discrete():
            return next(choices) + int(space.start)
        case spaces.Tuple():
            return tuple(build_action(subspace, choices, values) for subspace in space)
        case spaces.Dict():
            return {key: build_action(subspace, choices, values) for key, subspace in space.items()}
    array = np.fromiter(choices, np.int64, math.prod(space.shape)).reshape(space.shape)
    if not isinstance(space, spaces.MultiBinary):
        array += (space.low if isinstance(space, spaces.Box) else space.start).astype(np.int64)
    return array.astype(space.dtype)


def order_masks(space: Any, mask: Any) -> Any:
    """Arrange nested masks in the order of the branches, and drop those of continuous spaces."""
    if isinstance(space, spaces.Dict) and isinstance(mask, Mapping):
        return [order_masks(subspace, mask.get(key)) for key, subspace in space.items()]
    if (
        isinstance(space, spaces.Tuple)
        and isinstance(mask, tuple | list)
        and len(mask) == len(space)
        and not all(map(np.isscalar, mask))
    ):
        return list(map(order_masks, space, mask, strict=True))
    return [] if mask is None and not _has_branches(space) else mask


def _has_branches(space: Any) -> bool:
    return any(map(get_branches, list_leaf_spaces(space, agent=None)))


def _is_continuous(space: Any) -> bool:
    return isinstance(space, spaces.Box) and np.dtype(space.dtype).kind == "f"
