"""Collecting rollouts from the training envs."""

import copy
from collections.abc import Sequence
from functools import partial
from typing import Any, ClassVar

import torch
from torch import Tensor

from marlkit.acting.actor import Actor
from marlkit.acting.episode_statistics import EpisodeStatistics
from marlkit.acting.policies import NetworkPolicy
from marlkit.acting.zero_sum import compute_zero_sum_rewards
from marlkit.data import Rollout, TeamSpec, TimeStep
from marlkit.errors import NotFiniteError, require
from marlkit.interfaces import Env, Exploration, Opponent
from marlkit.networks.agent import Network
from marlkit.runtime.devices import require_memory
from marlkit.runtime.finite_checks import require_finite
from marlkit.runtime.seeding import derive_seed, make_generator
from marlkit.state import Stateful

_CHECKED_FIELDS = ("reward", "obs", "state")


class Collector(Stateful):
    """Acts for one team with a copy of `network`, so that the learner can update it concurrently.

    A rollout has a column for each env, then one for the other team in each mirrored env.
    """

    saved = ("env", "actor", "opponent_actor", "row", "statistics", "step")
    previous_keys: ClassVar[dict[str, str]] = {
        "actor": "seat",
        "opponent_actor": "rival_seat",
        "statistics": "tally",
    }

    def __init__(
        self,
        env: Env,
        network: Network,
        exploration: Exploration,
        opponent: Opponent | None = None,
        team: int = 0,
        chunk_length: int = 16,
        seed: int = 0,
    ) -> None:
        _validate_teams(env, network, opponent, team)
        self.env = env
        self.team = team
        self.chunk_length = chunk_length
        self.seed = seed
        self.step = 0
        self.network = network
        self.opponent = opponent
        self.policy = NetworkPolicy(copy.deepcopy(network).requires_grad_(False), exploration)
        self.records_opponent_obs = False
        self.mirrored_envs = opponent.mirrored_envs if opponent else 0

        team_spec, column_count = env.teams[team], env.num_envs + self.mirrored_envs
        self.require_rollout_memory(team_spec, network)
        self.actor = Actor(
            self.policy, team_spec, column_count, make_generator(seed, "learning team")
        )
        self.opponent_actor: Actor | None = None
        self.sync_weights()
        if opponent and (opponent_envs := env.num_envs - self.mirrored_envs):
            generator = make_generator(seed, "rival team")
            self.opponent_actor = Actor(opponent, env.teams[1 - team], opponent_envs, generator)
        self.statistics = EpisodeStatistics(team_spec, env.num_envs)
        self.row: list[Tensor] = []  # the latest row, whose actions the env has not yet received
        self.raw_rewards = torch.empty(0)  # [T, B, N], the env's for the latest rollout's rows 1..T

    def require_rollout_memory(self, team: TeamSpec, network: Network) -> None:
        """Raise `MarlkitError` if the rollouts of `team` do not fit on the device of `network`."""
        row_size = team.state_size + team.opponent_obs_size
        row_size += team.num_agents * (team.obs_size + network.memory_size)
        row_count = (self.env.num_envs + self.mirrored_envs) * (self.chunk_length + 1)
        # Two float32 rollouts may exist at once, plus the learner's activations for one.
        require_memory(
            3 * 4 * row_size * row_count,
            f"num_envs={self.env.num_envs:,} with chunk_length={self.chunk_length:,}",
            network.device,
        )

    def sync_weights(self) -> None:
        """Copy the learner's current weights. The learner must be idle."""
        self.policy.network.load_state_dict(self.network.state_dict())
        self.policy.step = self.step
        if self.opponent:
            self.opponent.refresh(self.network, self.step)

    def collect(self) -> Rollout:
        """Return the next rollout, and add its steps to `step`."""
        rollout = self.generate_rollout()
        self.step += int(self.count_steps(rollout.steps))
        return rollout

    def generate_rollout(self, resample: bool = False) -> Rollout:
        """Step the env `chunk_length` times, without reading a tensor on the host.

        Row 0's actions were sampled at the end of the previous rollout. With `resample` they are
        sampled again, so that every action comes from the current weights.
        """
        if not self.row:
            self.env.reset(derive_seed(self.seed, f"training env at step {self.step}"))
            self._select_actions()
        elif resample:
            self.row = self.actor.resample_row(Rollout.from_tensors(self.row)).tensors()
        row_count, device = self.chunk_length + 1, self.network.device
        fields = [field.new_empty(row_count, *field.shape, device=device) for field in self.row]
        opponent_rows = []
        for time_index, destination_row in enumerate(zip(*map(torch.unbind, fields), strict=True)):
            if time_index:
                self.env.step(self._get_env_actions())
                self._select_actions(fields, time_index)
            # One call for all fields, since each call contends with the learner for the GIL.
            torch._foreach_copy_(list(destination_row), self.row)
            if self.opponent and self.opponent.zero_sum_rewards:
                opponent_rows.append(self._copy_opponent_rewards())
        self.row = [field.clone() for field in self.row]  # the env may overwrite its view
        rollout = Rollout.from_tensors(fields)
        self.require_finite_steps(rollout.steps)
        self.raw_rewards = rollout.steps.reward[1:]
        return self._make_zero_sum(rollout, opponent_rows) if opponent_rows else rollout

    def count_steps(self, steps: TimeStep) -> Tensor:
        """Return the 0-dim number of env steps in rows [T+1, B, ...]. A reset is not a step."""
        return (~steps.first[1:, : self.env.num_envs]).count_nonzero()

    def discard_env_state(self) -> None:
        """Drop the episodes in progress: the next rollout, or a resumed run, resets the env."""
        self.row = []
        self.statistics = EpisodeStatistics(self.env.teams[self.team], self.env.num_envs)

    def _select_actions(self, fields: list[Tensor] | None = None, time_index: int = 0) -> None:
        """Observe the env, and set `row`. `fields` holds the rollout's rows before `time_index`."""
        views = self.env.observe()
        view, mirrored_envs = views[self.team], self.mirrored_envs
        if mirrored_envs:
            field_pairs = zip(view, views[1 - self.team], strict=True)
            view = TimeStep(
                *(
                    torch.cat([field, opponent_field[:mirrored_envs]])
                    for field, opponent_field in field_pairs
                )
            )
        try:
            if self.opponent_actor:
                opponent_view = views[1 - self.team]
                self.opponent_actor.select_actions(
                    opponent_view.map(lambda field: field[mirrored_envs:])
                    if mirrored_envs
                    else opponent_view
                )
            output = self.actor.select_actions(view)
            opponent_obs = (
                self._get_opponent_field(views, "obs").flatten(1)
                if self.records_opponent_obs
                else None
            )
            self.row = output.to_row(view, opponent_obs).tensors()
        except NotFiniteError:
            # A NaN observation causes NaN probabilities, so report the cause.
            history = (
                Rollout.from_tensors(fields).steps
                if fields
                else view.map(lambda field: field[None])
            )
            field_pairs = zip(history, view, strict=True)
            steps = TimeStep(
                *(torch.cat([rows[:time_index].cpu(), row[None]]) for rows, row in field_pairs)
            )
            self.require_finite_steps(steps)
            raise

    def _get_opponent_field(self, views: Sequence[TimeStep], field_name: str) -> Tensor:
        """Return a field of the other team's view. In a mirrored column the teams are swapped."""
        field: Tensor = getattr(views[1 - self.team], field_name)
        if self.mirrored_envs:
            field = torch.cat([field, getattr(views[self.team], field_name)[: self.mirrored_envs]])
        return field

    def _copy_opponent_rewards(self) -> list[Tensor]:
        """Return the other team's current `reward` and `active`, on the rollout's device."""
        views = self.env.observe()
        return [
            self._get_opponent_field(views, field_name).to(self.network.device, copy=True)
            for field_name in ("reward", "active")
        ]

    def _make_zero_sum(self, rollout: Rollout, opponent_rows: list[list[Tensor]]) -> Rollout:
        """Replace the rewards of `rollout`, and of `row`, which is the next rollout's row 0."""
        steps = rollout.steps
        opponent_reward, opponent_active = map(torch.stack, zip(*opponent_rows, strict=True))
        opponent_steps = steps._replace(reward=opponent_reward, active=opponent_active)
        reward = torch.cat([steps.reward[:1], compute_zero_sum_rewards(steps, opponent_steps)])
        self.row[TimeStep._fields.index("reward")] = reward[-1].clone()
        return rollout._replace(steps=steps._replace(reward=reward))

    def _get_env_actions(self) -> list[Tensor]:
        team_action, mirrored_action = self.actor.action.split(
            [self.env.num_envs, self.mirrored_envs]
        )
        if not self.opponent:
            return [team_action]
        opponent_action = self.opponent_actor.action if self.opponent_actor else mirrored_action
        if self.opponent_actor and self.mirrored_envs:
            opponent_action = torch.cat([mirrored_action, opponent_action])
        return [team_action, opponent_action] if self.team == 0 else [opponent_action, team_action]

    def require_finite_steps(self, steps: TimeStep) -> None:
        """Raise `NotFiniteError` if the env returned NaN or infinity in rows [T+1, B, ...]."""
        for field_name in _CHECKED_FIELDS:
            describe_error = partial(self._describe_nan, steps, field_name)
            require_finite(getattr(steps, field_name).sum(), describe_error)

    def _describe_nan(self, steps: TimeStep, field_name: str) -> str:
        row_index = int(getattr(steps, field_name).flatten(1).sum(1).isfinite().int().argmin())
        step = self.step + int(self.count_steps(steps.map(lambda field: field[: row_index + 1])))
        return f"The env returned a NaN or infinite `{field_name}` at step {step:,}"

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() if self.env.restorable and self.row else {"step": self.step}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if "env" in state:
            self.env.reset(self.seed)  # an env may create some of its attributes in `reset`
            super().load_state_dict(state)
        self.step = self.policy.step = state["step"]


def _validate_teams(env: Env, network: Network, opponent: Opponent | None, team: int) -> None:
    team_count = len(env.teams)
    require(team_count <= 2, f"This env has {team_count} teams; at most 2 are supported")
    require(team < team_count, f"team={team}: this env has {team_count} team(s), indexed from 0")
    require(opponent or team_count == 1, "This env has two teams, so it needs an opponent")
    require(
        network.team.plays_like(env.teams[team]),
        f"The network was built for {network.team}, but team={team} is {env.teams[team]}",
    )
    require(
        opponent is None or opponent.team != team,
        f"The opponent was built for team={team}, which is the learning team. "
        f"Build it with team={1 - team}",
    )
