"""The adapters' base class, which splits another library's agents into teams."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from marlkit import EntitySensor, Env, ImageSensor, Role, Sensor, TeamSpec, TimeStep
from marlkit_envs.batch import ActionBatch, AgentSpec, StepBatch
from marlkit_envs.outputs import check_batch
from marlkit_envs.reward_monitor import RewardMonitor
from marlkit_envs.sensors import SensorShape
from marlkit_envs.task import TEAM_RETURN
from marlkit_envs.teams import TeamsSetting, assign_teams, describe_teams, make_opposed_error


class Adapter(Env):
    """Each agent has a separate Role, named after the agent.

    `state` is the env's global state, or else all agents' concatenated observations. With two
    teams and `team_in_state`, a one-hot team index is appended to `state`. With
    `flatten_observations`, critics also read a `state` that repeats the observations.
    """

    restorable = False
    slow = True
    # The value of each setting in a config that was stored before the setting existed.
    previous_defaults: ClassVar[dict[str, Any]] = {
        "team_in_state": False,
        "flatten_observations": True,
    }

    def __init__(
        self,
        title: str,
        agents: Sequence[AgentSpec],
        teams: TeamsSetting,
        team_in_state: bool,
        flatten_observations: bool,
        initial_batch: StepBatch,
    ) -> None:
        self.num_envs = len(initial_batch.obs)
        self.agent_names = agent_names = [agent.name for agent in agents]
        self.team_indices = assign_teams(agent_names, teams)
        agent_names_by_team = [
            [agent_names[index] for index in indices] for indices in self.team_indices
        ]
        self.description = f"{title}. {describe_teams(agent_names_by_team)}"

        self.reward_monitor = None
        if teams == "auto" and len(agents) > 1:
            adversary_names = [agent.name for agent in agents if agent.is_adversary]
            if 0 < len(adversary_names) < len(agents):
                raise make_opposed_error(
                    agent_names, adversary_names, "the env declares adversaries"
                )
            self.reward_monitor = RewardMonitor(agent_names, self.num_envs)

        roles = list(map(_make_role, agents))
        state_size = _get_state(initial_batch).shape[1]
        one_hot_size = 2 if team_in_state and len(self.team_indices) == 2 else 0
        self.teams = tuple(
            TeamSpec(
                tuple(roles[index] for index in indices),
                shared_state_size=state_size + one_hot_size,
                stat_names=(TEAM_RETURN,),
                state_is_obs=not (initial_batch.state.size or flatten_observations),
                per_branch=any(
                    agents[index].per_branch and len(agents[index].branches) > 1
                    for index in indices
                ),
            )
            for indices in self.team_indices
        )
        self.views = [TimeStep.allocate(team, self.num_envs) for team in self.teams]
        for team_index in range(one_hot_size):
            self.views[team_index].state[:, state_size + team_index] = 1
        self.actions = ActionBatch.allocate(self.num_envs, agents)
        self.action_bounds = np.zeros((*self.actions.values.shape[1:], 2))  # [N, C, (low, high)]
        for agent, bounds in zip(agents, self.action_bounds, strict=True):
            bounds[: len(agent.continuous_bounds)].flat = agent.continuous_bounds
        self.mask_sizes = [sum(agent.head_sizes) for agent in agents]
        self._write_time_steps(initial_batch)

    @abstractmethod
    def reset_batch(self, seed: int) -> StepBatch:
        """Reset every env."""

    @abstractmethod
    def step_batch(self, actions: ActionBatch) -> StepBatch:
        """Reset the envs on a `last` row, and step the others with `actions`."""

    def reset(self, seed: int) -> None:
        self._write_time_steps(self.reset_batch(seed))

    def disable_statistical_checks(self) -> None:
        if self.reward_monitor:
            self.reward_monitor.statistical_tests_enabled = False

    def observe(self) -> Sequence[TimeStep]:
        return self.views

    def step(self, actions: Sequence[Tensor]) -> None:
        for team, indices, action in zip(self.teams, self.team_indices, actions, strict=True):
            discrete, continuous = team.split_action(action)
            head_indices = discrete.numpy().reshape(self.num_envs, team.num_agents, -1)
            self.actions.indices[:, indices, : head_indices.shape[-1]] = head_indices
            if team.continuous_size:
                bounds = self.action_bounds[indices, : team.continuous_size]
                self.actions.values[:, indices, : team.continuous_size] = _rescale_actions(
                    continuous.numpy(), low=bounds[..., 0], high=bounds[..., 1]
                )
        batch = self.step_batch(self.actions)
        self._write_time_steps(batch)
        if self.reward_monitor:
            self.reward_monitor.check_rewards(batch.reward, batch.first, batch.last)

    def _write_time_steps(self, batch: StepBatch) -> None:
        check_batch(batch, self.agent_names)
        state = _get_state(batch)
        for team, indices, view in zip(self.teams, self.team_indices, self.views, strict=True):
            # A slice does not copy the observations, as a list of indices does.
            agent_selection = indices if len(self.teams) > 1 else slice(None)
            view.obs.numpy()[:] = batch.obs[:, agent_selection, : team.obs_size]
            view.state.numpy()[:, : state.shape[1]] = state
            if team.per_branch:
                self._write_branch_masks(team, indices, batch.legal, view.legal.numpy())
            else:
                view.legal.numpy()[:] = batch.legal[:, agent_selection, : team.num_actions]
            view.active.numpy()[:] = batch.active[:, agent_selection]
            view.reward.numpy()[:] = rewards = batch.reward[:, indices]
            view.first.numpy()[:] = batch.first
            view.last.numpy()[:] = batch.last
            view.terminated.numpy()[:] = batch.terminated
            team_return = view.stats.numpy()[:, 0]
            team_return[batch.first] = 0
            team_return += rewards.sum(-1)

    def _write_branch_masks(
        self, team: TeamSpec, indices: list[int], masks: NDArray[np.bool], legal: NDArray[np.bool]
    ) -> None:
        """Copy the `masks` of the agents at `indices` to their columns of the team's `legal`."""
        for slot, (role, index) in enumerate(zip(team.roles, indices, strict=True)):
            mask_size = self.mask_sizes[index]
            legal[:, slot, team.get_action_columns(role)[:mask_size]] = masks[:, index, :mask_size]


def _make_role(agent: AgentSpec) -> Role:
    sensors = tuple(map(_make_sensor, agent.sensor_shapes))
    return Role(agent.name, sensors, agent.branches, len(agent.continuous_bounds))


def _make_sensor(shape: SensorShape) -> Sensor:
    if len(shape) == 1:
        return shape[0]
    return EntitySensor(*shape) if len(shape) == 2 else ImageSensor(*shape)


def _rescale_actions(
    actions: NDArray[np.float32], low: NDArray[np.float64], high: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Map [-1, 1] to [low, high]. Clipping also keeps rounding errors within the bounds."""
    return np.clip((low + high) / 2 + actions * (high - low) / 2, low, high)


def _get_state(batch: StepBatch) -> NDArray[np.float32]:
    return batch.state if batch.state.size else batch.obs.reshape(len(batch.obs), -1)
