"""Converts between one behavior's protobuf messages and arrays."""

import marlkit_unity.schemas  # noqa: F401

# isort: split

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
from mlagents_envs.base_env import BehaviorSpec
from mlagents_envs.communicator_objects.agent_action_pb2 import AgentActionProto
from numpy.typing import NDArray

from marlkit import MAX_JOINT_ACTIONS, MarlkitError, Role, require
from marlkit_unity.branches import build_choice_table
from marlkit_unity.sensors import PackageVersion, build_decoder

NO_GROUP = 0


class Agent(NamedTuple):
    behavior: Behavior
    group: int


class AgentBatch(NamedTuple):
    """The reports of n agents of one behavior in one message."""

    behavior: Behavior
    ids: list[int]
    groups: list[int]  # NO_GROUP for an ungrouped agent
    obs: NDArray[np.float32]  # [n, O]
    reward: NDArray[np.float32]  # [n] since the agent's last report
    group_reward: NDArray[np.float32]  # [n] every member receives the full group reward


class ActionBatch(NamedTuple):
    """The actions of n agents of one behavior, in the order of their decision requests."""

    choices: NDArray[np.integer]  # [n, D] an index for each branch
    continuous: NDArray[np.float32]  # [n, C]


def index_agents(batches: Iterable[AgentBatch]) -> dict[int, Agent]:
    """Return the agents of `batches` by id. Ids are unique across behaviors."""
    return {
        agent_id: Agent(batch.behavior, group)
        for batch in batches
        for agent_id, group in zip(batch.ids, batch.groups, strict=True)
    }


def split_behavior_name(name: str) -> tuple[str, int]:
    """Return the Behavior Name and the Team Id in a name such as "Striker?team=1"."""
    role_name, _, team = name.partition("?team=")
    return role_name, int(team or 0)


class Behavior:
    """A behavior's spec as a `Role`. Raises `MarlkitError` for unsupported sensors."""

    def __init__(
        self,
        name: str,
        spec: BehaviorSpec,
        max_sensors: int | None,
        package_version: PackageVersion,
    ) -> None:
        role_name, self.team = split_behavior_name(name)
        self.name = name
        self._decoders = [
            build_decoder(role_name, sensor_index, sensor_spec, package_version)
            for sensor_index, sensor_spec in enumerate(spec.observation_specs[:max_sensors])
        ]
        self.needs_graphics = any(decoder.needs_graphics for decoder in self._decoders)
        sensors = tuple(decoder.sensor for decoder in self._decoders)
        continuous_size, branches = spec.action_spec
        self.role = Role(role_name, sensors, branches, continuous_size)
        require(self.role.obs_size, f"{role_name} has no observations")
        require(
            (branches or continuous_size) and all(branches),
            f"{role_name} has no actions, or a branch of size 0. Correct its Behavior Parameters, "
            "or add it to `ignored_behaviors`",
        )
        self._branch_offsets = list(accumulate(branches, initial=0))

    @cached_property
    def choice_table(self) -> NDArray[np.int32]:
        """int32 [joint actions, D]. Too large to build for a team with one head per branch."""
        return build_choice_table(self.role.branches)

    def matches_shapes(self, role: Role) -> bool:
        return self.role == replace(role, name=self.role.name)

    def decode_agents(self, infos: Sequence[Any]) -> AgentBatch:
        try:
            sensor_values = [decoder.decode_observations(infos) for decoder in self._decoders]
        except IndexError:
            message = f"Agents of {self.name} differ in their number of observations"
            raise MarlkitError(message) from None
        obs = np.concatenate(sensor_values, axis=1)
        rewards = np.array([(info.reward, info.group_reward) for info in infos], dtype=np.float32)
        for field_name, values in (("observation", obs), ("reward", rewards)):
            require(np.isfinite(values).all(), f"{self.name} sent a NaN or infinite {field_name}")
        ids, groups = [info.id for info in infos], [info.group_id for info in infos]
        return AgentBatch(self, ids, groups, obs, *rewards.T)

    def decode_masks(self, infos: Sequence[Any]) -> NDArray[np.bool]:
        """Return bool [n, sum(branches)], true for a forbidden choice. Unity's mask is optional."""
        forbidden = np.zeros((len(infos), self._branch_offsets[-1]), dtype=bool)
        for row, info in enumerate(infos):
            if (mask := info.action_mask) and len(mask) == forbidden.shape[1]:
                forbidden[row] = mask[:]
        return forbidden

    def get_legal_joint_actions(self, forbidden: NDArray[np.bool]) -> NDArray[np.bool]:
        """Convert `forbidden` [n, sum(branches)] to bool [n, joint actions]."""
        mask_columns = self.choice_table + np.array(self._branch_offsets[:-1], dtype=int)
        legal: NDArray[np.bool] = np.all(~forbidden[:, mask_columns], axis=2)
        return legal

    def build_default_actions(self, forbidden: NDArray[np.bool]) -> ActionBatch:
        """Return each branch's first legal choice, and zeros for the continuous actions."""
        choices = np.zeros((len(forbidden), len(self.role.branches)), dtype=int)
        for branch, (start, stop) in enumerate(pairwise(self._branch_offsets)):
            choices[:, branch] = forbidden[:, start:stop].argmin(1)
        continuous = np.zeros((len(forbidden), self.role.continuous_size), np.float32)
        return ActionBatch(choices, continuous)


def encode_actions(actions: ActionBatch) -> list[Any]:
    """Return an `AgentActionProto` for each agent."""
    rows = zip(actions.choices.tolist(), actions.continuous.tolist(), strict=True)
    return [_encode_action(tuple(choices), tuple(continuous)) for choices, continuous in rows]


@lru_cache(MAX_JOINT_ACTIONS)
def _encode_action(choices: tuple[int, ...], continuous: tuple[float, ...]) -> Any:
    return AgentActionProto(
        discrete_actions=choices,
        continuous_actions=continuous,
        vector_actions_deprecated=continuous + choices,  # read by packages before protocol 1.3
    )
