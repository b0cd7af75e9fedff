"""The data that envs, policies and learners exchange. `specs.py` describes a team's spaces.

Axes: T steps in a rollout, B envs, N agent slots in a team, O observation features, S state
features, A discrete actions, D branches, C continuous actions, H hidden state features, K episode
statistics.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor

from marlkit.specs import NO_ACTION, EntitySensor, ImageSensor, Role, TeamSpec
from marlkit.state import map_tensors

__all__ = [
    "NO_ACTION",
    "ContinuousActions",
    "EntitySensor",
    "ImageSensor",
    "Role",
    "Rollout",
    "TeamSpec",
    "TimeStep",
]


@lru_cache  # an env may allocate a view on every step
def _get_action_mask(team: TeamSpec) -> Tensor:
    """Return bool [N, A], which is false for the padding beyond each role's own actions."""
    mask = torch.zeros(team.num_agents, team.num_actions, dtype=torch.bool)
    for role, slots in team.slots_by_role.items():
        mask[torch.tensor(slots)[:, None], team.get_action_columns(role)] = True
    return mask


class TimeStep(NamedTuple):
    """One team's view of B envs. In a rollout every field gains a leading time axis.

    An episode runs from a `first` row to a `last` row, which holds the final observation and whose
    action is ignored. A truncation, such as a time limit, is `last & ~terminated`.
    """

    obs: Tensor  # [B, N, O] float32
    state: Tensor  # [B, S] float32, in this team's frame; for critics and scripts, never actors
    legal: Tensor  # [B, N, A] bool; must be valid on `last` rows too, where values bootstrap
    active: Tensor  # [B, N] bool; false for an agent that is not currently in the episode
    reward: Tensor  # [B, N] float32, of the transition into this row; zero on `first`
    first: Tensor  # [B] bool
    last: Tensor  # [B] bool
    terminated: Tensor  # [B] bool; implies `last`
    stats: Tensor  # [B, K] float32, the episode's statistics; read on `last` rows only

    @classmethod
    def allocate(cls, team: TeamSpec, num_envs: int) -> TimeStep:
        """Return a view for an env to write into: zeros, with all agents and actions enabled."""
        agent_shape = (num_envs, team.num_agents)
        return cls(
            obs=torch.zeros(*agent_shape, team.obs_size),
            state=torch.zeros(num_envs, team.state_size),
            legal=_get_action_mask(team).repeat(num_envs, 1, 1),
            active=torch.ones(agent_shape, dtype=torch.bool),
            reward=torch.zeros(agent_shape),
            first=torch.zeros(num_envs, dtype=torch.bool),
            last=torch.zeros(num_envs, dtype=torch.bool),
            terminated=torch.zeros(num_envs, dtype=torch.bool),
            stats=torch.zeros(num_envs, len(team.stat_names)),
        )

    def map(self, function: Callable[[Tensor], Tensor]) -> TimeStep:
        """Apply `function` to every field."""
        return TimeStep(*map(function, self))


class ContinuousActions(NamedTuple):
    """The continuous part of a rollout's actions. Each field is float32 [T+1, B, N, C]."""

    previous_action: Tensor  # as the env received it; zero on `first`
    action: Tensor  # the Gaussian's sample; the env receives it clamped to [-1, 1]
    mean: Tensor  # of the behaviour policy
    std: Tensor


class Rollout(NamedTuple):
    """T steps of one team. Fields are [T+1, B, ...]; row T's view is the next rollout's row 0."""

    steps: TimeStep
    previous_action: Tensor  # [T+1, B, N] int64, NO_ACTION on `first`
    action: Tensor  # [T+1, B, N] int64; with `per_branch`, both actions are [T+1, B, N, D]
    probs: Tensor  # [T+1, B, N, A] float32, the behaviour policy, exploration included
    memory: Tensor  # [T+1, B, N, H] the hidden state before the row; zero on `first`; maybe bf16
    # [T+1, B, team.opponent_obs_size] float32, for critics only; None unless the learner uses it
    opponent_obs: Tensor | None = None
    continuous: ContinuousActions | None = None  # None unless the team has continuous actions

    @property
    def valid(self) -> Tensor:
        """[T, B] bool: the rows whose action was executed, and so led to the next row."""
        return ~self.steps.last[:-1]

    @property
    def acted(self) -> Tensor:
        """[T, B, N] bool: the agents whose action was executed."""
        return self.valid[..., None] & self.steps.active[:-1]

    @property
    def continuous_action(self) -> Tensor | None:
        """[T+1, B, N, C] float32: the sampled continuous actions, if the team has any."""
        return self.continuous.action if self.continuous else None

    def played(self) -> Rollout:
        """Drop the bootstrap row T, leaving the rows whose actions the env received."""
        return self.map(lambda tensor: tensor[:-1])

    def split(self, count: int) -> list[Rollout]:
        """Split the env axis into `count` views, or into single envs if there are fewer."""
        count = min(count, self.action.shape[1])
        tensor_slices = [tensor.tensor_split(count, dim=1) for tensor in self.tensors()]
        return [Rollout.from_tensors(tensors) for tensors in zip(*tensor_slices, strict=True)]

    def tensors(self) -> list[Tensor]:
        """Flatten to a list, in field order. `from_tensors` is the inverse."""
        optional_tensors = [] if self.opponent_obs is None else [self.opponent_obs]
        return [
            *self.steps,
            self.previous_action,
            self.action,
            self.probs,
            self.memory,
            *optional_tensors,
            *(self.continuous or ()),
        ]

    @classmethod
    def from_tensors(cls, tensors: Sequence[Tensor]) -> Rollout:
        step_count, continuous_count = len(TimeStep._fields), len(ContinuousActions._fields)
        previous_action, action, probs, memory, *optional_tensors = tensors[step_count:]
        continuous = None
        if len(optional_tensors) >= continuous_count:
            continuous = ContinuousActions(*optional_tensors[-continuous_count:])
            del optional_tensors[-continuous_count:]
        opponent_obs = optional_tensors[0] if optional_tensors else None
        steps = TimeStep(*tensors[:step_count])
        return cls(steps, previous_action, action, probs, memory, opponent_obs, continuous)

    @staticmethod
    def stack(rows: Iterable[Rollout]) -> Rollout:
        """Join `rows`, which have no time axis, along a new one."""
        return map_tensors(lambda *tensors: torch.stack(tensors), *rows)

    def map(self, function: Callable[[Tensor], Tensor]) -> Rollout:
        """Apply `function` to every tensor."""
        return Rollout.from_tensors([function(tensor) for tensor in self.tensors()])
