"""Converting each agent's observations, action masks and actions, as its spaces declare."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from marlkit import require
from marlkit_envs.action_spaces import (
    build_action,
    get_bounds,
    get_branches,
    list_leaf_spaces,
    order_masks,
)
from marlkit_envs.batch import AgentSpec, SpaceSettings
from marlkit_envs.observation_spaces import make_flattener
from marlkit_envs.outputs import MASK_KEY, convert_mask, is_numeric_array


class SpaceAdapter:
    """Converts one agent's observations, action masks and actions."""

    def __init__(
        self, agent: Any, observation_space: Any, action_space: Any, settings: SpaceSettings
    ) -> None:
        self.agent = agent
        self.has_dict_observations = isinstance(observation_space, spaces.Dict)
        if self.has_dict_observations:
            subspaces = [item for item in observation_space.items() if item[0] != MASK_KEY]
            observation_space = spaces.Dict(subspaces)
        self.flatten, sensor_shapes = make_flattener(
            observation_space, f"{agent}'s observation", settings
        )
        leaf_spaces = list_leaf_spaces(action_space, agent)
        branches = tuple(size for space in leaf_spaces for size in get_branches(space))
        bounds = tuple(bounds for space in leaf_spaces for bounds in get_bounds(space))
        require(branches or bounds, f"{agent} acts in {action_space}, which is empty")
        self.spec = AgentSpec(str(agent), sensor_shapes, branches, bounds)
        is_vector_box = isinstance(observation_space, spaces.Box) and len(sensor_shapes[0]) == 1
        self.vector_shape = sensor_shapes[0] if is_vector_box else None
        self.action_space = action_space
        is_discrete = isinstance(action_space, spaces.Discrete)
        self.discrete_start = int(action_space.start) if is_discrete else None

    def flatten_observation(self, observation: Any) -> NDArray[Any]:
        """Return [obs_size] values: the sensors, in the order of `gymnasium.spaces.flatten`."""
        if is_numeric_array(observation, self.vector_shape):
            return observation
        if isinstance(observation, dict) and not self.has_dict_observations:
            observation = observation.get("observation", observation)  # drops an undeclared mask
        return self.flatten(observation)

    def get_action_mask(self, observation: Any, info: Any) -> NDArray[np.bool] | None:
        """Return bool [sum(spec.head_sizes)], or None if no mask applies."""
        mask = observation.get(MASK_KEY) if isinstance(observation, dict) else None
        if mask is None and isinstance(info, dict):
            mask = info.get(MASK_KEY)
        if mask is None or not self.spec.branches:
            return None
        return convert_mask(self.spec, order_masks(self.action_space, mask))

    def decode_action(self, indices: Sequence[int], values: Sequence[float]) -> Any:
        """Return an element of the action space, given this agent's rows of an `ActionBatch`."""
        if self.discrete_start is not None:
            return indices[0] + self.discrete_start
        if len(self.spec.branches) > 1 and not self.spec.per_branch:
            indices = list(map(int, np.unravel_index(indices[0], self.spec.branches)))
        return build_action(self.action_space, iter(indices), iter(values))

    def make_default_action(self) -> Any:
        """Return the first choice of each branch, and the midpoint of each continuous range."""
        midpoints = [(low + high) / 2 for low, high in self.spec.continuous_bounds]
        return self.decode_action([0] * len(self.spec.branches), midpoints)


def make_space_adapters(
    spaces_by_agent: Mapping[Any, Sequence[Any]], settings: SpaceSettings
) -> list[SpaceAdapter]:
    """Return an adapter for each (observation space, action space) pair.

    All agents act per branch if one has more than `settings.max_joint_actions` joint actions.
    """
    adapters = [
        SpaceAdapter(agent, observation_space, action_space, settings)
        for agent, (observation_space, action_space) in spaces_by_agent.items()
    ]
    per_branch = any(
        len(branches := adapter.spec.branches) > 1
        and math.prod(branches) > settings.max_joint_actions
        for adapter in adapters
    )
    for adapter in adapters:
        adapter.spec = adapter.spec._replace(per_branch=per_branch)
    return adapters
