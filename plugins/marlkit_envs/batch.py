"""The arrays that adapters fill. Workers import this module, so it must not import torch."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from marlkit import MarlkitError, require
from marlkit_envs.sensors import ImageLayout, SensorShape

type Bounds = tuple[float, float]  # the lowest and the highest value of a continuous action

MAX_HEAD_SIZE = 100_000  # actions in one categorical distribution


class AgentSpec(NamedTuple):
    name: str
    sensor_shapes: tuple[SensorShape, ...]
    branches: tuple[int, ...]  # the number of choices in each action branch
    continuous_bounds: tuple[Bounds, ...] = ()
    per_branch: bool = False  # whether each branch has its own head; equal for all agents
    is_adversary: bool = False  # as declared by the env

    @property
    def obs_size(self) -> int:
        return sum(map(math.prod, self.sensor_shapes))

    @property
    def head_sizes(self) -> tuple[int, ...]:
        """The size of each categorical distribution. The agent's mask concatenates them."""
        return self.branches if self.per_branch and self.branches else (math.prod(self.branches),)

    @property
    def head_offsets(self) -> list[int]:
        """The index in the agent's mask of each head's first action."""
        return list(itertools.accumulate(self.head_sizes[:-1], initial=0))


class SpaceSettings(NamedTuple):
    """How spaces are interpreted, as described in conf/env/pettingzoo.yaml."""

    flatten_observations: bool
    image_layout: ImageLayout
    max_entities: int
    max_joint_actions: int


class ShardSettings(NamedTuple):
    """The settings that apply to each Python env, as described in conf/env/pettingzoo.yaml."""

    max_steps: int | None
    seed_episodes: bool
    use_state: bool
    spaces: SpaceSettings


class ActionBatch(NamedTuple):
    """The actions of all teams' agents. The last axes are padded to the largest agent's size."""

    indices: NDArray[np.int64]  # [B, N, D], the action in each of an agent's `head_sizes`
    values: NDArray[np.float64]  # [B, N, C], within an agent's `continuous_bounds`

    @classmethod
    def allocate(cls, num_envs: int, agents: Sequence[AgentSpec]) -> ActionBatch:
        head_count = max(len(agent.head_sizes) for agent in agents)
        continuous_size = max(len(agent.continuous_bounds) for agent in agents)
        return cls(
            np.zeros((num_envs, len(agents), head_count), np.int64),
            np.zeros((num_envs, len(agents), continuous_size)),
        )


class StepBatch(NamedTuple):
    """The fields of a `TimeStep`, with the same shapes, for all teams' agents together."""

    obs: NDArray[np.float32]
    state: NDArray[np.float32]  # [B, 0] if the env has no state
    legal: NDArray[np.bool]  # each agent's own heads, concatenated and then padded
    active: NDArray[np.bool]
    reward: NDArray[np.float32]
    first: NDArray[np.bool]
    last: NDArray[np.bool]
    terminated: NDArray[np.bool]

    @classmethod
    def allocate(cls, num_envs: int, agents: Sequence[AgentSpec], state_size: int) -> StepBatch:
        """Return zeros, with every agent active and its own actions legal."""
        for agent in agents:
            require(
                max(agent.head_sizes) <= MAX_HEAD_SIZE,
                f"{agent.name}'s action space has a branch of {max(agent.head_sizes):,} actions, "
                f"and the limit is {MAX_HEAD_SIZE:,}. Split it into a MultiDiscrete space, or "
                "declare a Box of floats.",
            )
        action_counts = [sum(agent.head_sizes) for agent in agents]
        batch_shape = (num_envs, len(agents))
        legal_mask = np.arange(max(action_counts)) < np.array(action_counts)[:, None]
        return cls(
            obs=np.zeros((*batch_shape, max(agent.obs_size for agent in agents)), np.float32),
            state=np.zeros((num_envs, state_size), np.float32),
            legal=np.tile(legal_mask, (num_envs, 1, 1)),
            active=np.ones(batch_shape, bool),
            reward=np.zeros(batch_shape, np.float32),
            first=np.zeros(num_envs, bool),
            last=np.zeros(num_envs, bool),
            terminated=np.zeros(num_envs, bool),
        )


def get_box_bounds(box: Any) -> list[Bounds]:
    """Return the bounds of each element of a Gymnasium or Gym `Box`."""
    return list(zip(box.low.ravel().tolist(), box.high.ravel().tolist(), strict=True))


def require_equal_specs(specs_by_env: Sequence[list[AgentSpec]]) -> list[AgentSpec]:
    """Return the agents' specs, which must be the same in every env."""
    first_specs = specs_by_env[0]
    for specs in specs_by_env:
        for first_spec, spec in itertools.zip_longest(first_specs, specs):
            if spec != first_spec:
                raise MarlkitError(
                    f"Instances of the env declare different agents or spaces: {first_spec} and "
                    f"{spec}. Declare the same ones in every instance."
                )
    return first_specs


def find_adversaries(env: Any) -> set[str]:
    """Return the agents that an MPE or VMAS env declares as adversaries, by name."""
    agents = getattr(getattr(env, "world", None), "agents", ())
    return {
        agent.name
        for agent in (agents if isinstance(agents, list) else ())
        if getattr(agent, "adversary", False) and hasattr(agent, "name")
    }
