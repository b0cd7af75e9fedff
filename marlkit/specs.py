"""The observation and action spaces of a team.

Axes: B envs, N agent slots in a team, O observation features, A discrete actions, D branches,
C continuous actions.
"""

import math
from dataclasses import asdict, astuple, dataclass, field
from functools import cached_property
from itertools import accumulate, zip_longest
from typing import Any

import torch
from torch import Tensor

NO_ACTION = -1  # the previous discrete action on an episode's first row
MAX_JOINT_ACTIONS = 4096  # above this, the built-in envs set `TeamSpec.per_branch`


@dataclass(frozen=True)
class ImageSensor:
    """An image or a grid, channels first. Pixel values are in [0, 1]."""

    channels: int
    height: int
    width: int


@dataclass(frozen=True)
class EntitySensor:
    """An unordered set of entities, one in each row. An absent entity's row is all zeros."""

    max_entities: int
    feature_size: int


type Sensor = int | ImageSensor | EntitySensor  # an int is the size of a vector


@dataclass(frozen=True)
class Role:
    """The observation and action spaces of one type of agent.

    Its observation is the concatenation of its flattened `sensors`. Its action is one index for
    each of `branches`, and `continuous_size` values in [-1, 1]. A joint action is the indices
    flattened with the last branch varying fastest, as by `numpy.ravel_multi_index`.
    """

    name: str
    sensors: tuple[Sensor, ...]
    branches: tuple[int, ...]
    continuous_size: int = 0

    @cached_property
    def sensor_shapes(self) -> tuple[tuple[int, ...], ...]:
        """(size,), (channels, height, width) or (max_entities, feature_size) for each sensor."""
        return tuple(
            astuple(sensor) if isinstance(sensor, ImageSensor | EntitySensor) else (sensor,)
            for sensor in self.sensors
        )

    @cached_property
    def sensor_sizes(self) -> tuple[int, ...]:
        return tuple(map(math.prod, self.sensor_shapes))

    @property
    def obs_size(self) -> int:
        return sum(self.sensor_sizes)

    @property
    def num_actions(self) -> int:
        """The number of joint actions, which is 1 without branches."""
        return math.prod(self.branches)

    @property
    def structured_sensors(self) -> dict[int, ImageSensor | EntitySensor]:
        """The sensors that are not vectors, by their offset in the observation."""
        offsets = accumulate(self.sensor_sizes, initial=0)
        return {
            offset: sensor
            for offset, sensor in zip(offsets, self.sensors, strict=False)
            if isinstance(sensor, ImageSensor | EntitySensor)
        }

    def split_observation(self, obs: Tensor) -> list[Tensor]:
        """Return a view [..., *shape] of `obs` [..., O] for each sensor, without the padding."""
        flat_views = obs[..., : self.obs_size].split(list(self.sensor_sizes), dim=-1)
        return [
            view.unflatten(-1, shape)
            for view, shape in zip(flat_views, self.sensor_shapes, strict=True)
        ]

    def describe_spaces(self) -> str:
        """Return a phrase such as "8 observations, 2 continuous and 3x3 actions"."""
        sensor_names = " and ".join(map(str, self.structured_sensors.values()))
        action_sizes = [
            f"{self.continuous_size} continuous" if self.continuous_size else "",
            "x".join(map(str, self.branches)),
        ]
        return (
            f"{self.obs_size} observations{sensor_names and f' including {sensor_names}'}, "
            f"{' and '.join(filter(None, action_sizes))} actions"
        )

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> Role:
        sensors = tuple(
            (ImageSensor if "channels" in sensor else EntitySensor)(**sensor)
            if isinstance(sensor, dict)
            else sensor
            for sensor in plain["sensors"]
        )
        return cls(**{**plain, "sensors": sensors})


@dataclass(frozen=True)
class TeamSpec:
    """The shapes of one team. Heterogeneous roles are padded with zeros and illegal actions.

    The state holds `shared_state_size` features, then a block of `agent_state_size` for each slot:
    the full state in that agent's frame of reference. Either size may be zero.

    The discrete action is a joint index, int64 [B, N], and A counts the joint actions. With
    `per_branch` it is an index for each branch, int64 [B, N, D], and A concatenates the branches.
    With continuous actions, envs and policies receive one float32 tensor: see `join_action`.
    """

    roles: tuple[Role, ...]  # one per slot
    shared_state_size: int = 0
    agent_state_size: int = 0
    stat_names: tuple[str, ...] = ()
    # The other team's N x O, or 0 if there is none. Assigning `Env.teams` sets it.
    opponent_obs_size: int = field(default=0, compare=False)
    # Whether the state only concatenates the agents' observations, so that a critic may skip it.
    state_is_obs: bool = field(default=False, compare=False)
    per_branch: bool = False  # whether each branch has its own distribution and mask
    # The other team's roles, one per slot. Assigning `Env.teams` sets them.
    opponent_roles: tuple[Role, ...] = field(default=(), compare=False)

    @property
    def num_agents(self) -> int:
        return len(self.roles)

    @property
    def obs_size(self) -> int:
        return max(role.obs_size for role in self.roles)

    @cached_property
    def head_sizes(self) -> tuple[int, ...]:
        """The size of each categorical distribution, which is the maximum over the roles."""
        return tuple(map(max, zip_longest(*map(self._get_head_sizes, self.roles), fillvalue=1)))

    @property
    def num_actions(self) -> int:
        """A, the last axis of `legal` and of probabilities."""
        return sum(self.head_sizes)

    @cached_property
    def continuous_size(self) -> int:
        return max(role.continuous_size for role in self.roles)

    @property
    def has_joint_actions(self) -> bool:
        """Whether an action is a single index, so that a Q function can enumerate the actions."""
        return not (self.per_branch or self.continuous_size)

    @property
    def num_scores(self) -> int:
        """A + 2C, the last axis of a network's or a policy's output."""
        return self.num_actions + 2 * self.continuous_size

    @property
    def state_size(self) -> int:
        return self.shared_state_size + self.num_agents * self.agent_state_size

    @property
    def role_indices(self) -> list[int]:
        """Each slot's role, as an index into `slots_by_role`."""
        return list(map(list(self.slots_by_role).index, self.roles))

    @property
    def slots_by_role(self) -> dict[Role, list[int]]:
        """The distinct roles, in order of first appearance, with the slot indices of each."""
        return {
            role: [slot for slot, slot_role in enumerate(self.roles) if slot_role == role]
            for role in self.roles
        }

    def get_action_columns(self, role: Role) -> list[int]:
        """Return the indices in A of `role`'s joint actions, or of its concatenated branches.

        Each branch that only other roles have follows, as one action that is always legal.
        """
        offsets = accumulate(self.head_sizes[:-1], initial=0)
        return [
            offset + index
            for offset, size in zip_longest(offsets, self._get_head_sizes(role), fillvalue=1)
            for index in range(size)
        ]

    def join_action(self, discrete: Tensor, continuous: Tensor | None = None) -> Tensor:
        """Return the action that `Env.step` receives. `split_action` is the inverse.

        It is `discrete` if C is 0. Otherwise it is float32 [..., N, C + k]: `continuous`, then the
        D branch indices, or the joint index if any role has branches.
        """
        if continuous is None or not self.continuous_size:
            return discrete
        if self.per_branch:
            return torch.cat([continuous, discrete], -1)
        if any(role.branches for role in self.roles):
            return torch.cat([continuous, discrete[..., None]], -1)
        return continuous

    def split_action(self, action: Tensor) -> tuple[Tensor, Tensor]:
        """Return the int64 discrete action, and the float32 continuous action [..., N, C]."""
        if not self.continuous_size:
            agent_shape = action.shape[:-1] if self.per_branch else action.shape
            return action, action.new_zeros(*agent_shape, 0, dtype=torch.float32)
        indices = action[..., self.continuous_size :].long()
        discrete = indices if self.per_branch else indices.sum(-1)  # 0 if there are no branches
        return discrete, action[..., : self.continuous_size]

    def make_null_action(self, num_envs: int) -> Tensor:
        """Return the previous action on a `first` row: NO_ACTION, and continuous zeros."""
        agent_shape = (num_envs, self.num_agents)
        branch_shape = (len(self.head_sizes),) if self.per_branch else ()
        return self.join_action(
            torch.full((*agent_shape, *branch_shape), NO_ACTION),
            torch.zeros(*agent_shape, self.continuous_size),
        )

    def plays_like(self, other: TeamSpec) -> bool:
        """Policy compatibility: whether each slot has the same spaces in `other`."""
        return self.per_branch == other.per_branch and self._get_spaces() == other._get_spaces()

    def _get_spaces(self) -> list[tuple[object, ...]]:
        return [
            (role.obs_size, role.structured_sensors, role.branches, role.continuous_size)
            for role in self.roles
        ]

    def _get_head_sizes(self, role: Role) -> tuple[int, ...]:
        return role.branches if self.per_branch and role.branches else (role.num_actions,)

    def __str__(self) -> str:
        description = ", ".join(
            f"{len(slots)} x {role.name} ({role.describe_spaces()})"
            for role, slots in self.slots_by_role.items()
        )
        return f"{description} with one head per branch" if self.per_branch else description

    def to_plain(self) -> dict[str, Any]:
        """Serialise to built-in types."""
        return asdict(self)

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> TeamSpec:
        roles: dict[str, Any] = {
            key: tuple(map(Role.from_plain, plain.get(key, ())))
            for key in ("roles", "opponent_roles")
        }
        return cls(**plain | roles)
