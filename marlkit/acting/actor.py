"""Running a policy: the hidden state, previous actions and random generator that it needs."""

from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor

from marlkit.data import NO_ACTION, ContinuousActions, Rollout, TeamSpec, TimeStep
from marlkit.functional.actions import ActionDistribution, join_previous_actions
from marlkit.interfaces import Policy
from marlkit.state import Stateful


class ActorOutput(NamedTuple):
    """The fields of one `Rollout` row that do not come from the env."""

    previous_action: Tensor  # int64 [B, N], or [B, N, D] for a `per_branch` team, as is `action`
    action: Tensor
    probs: Tensor  # float32 [B, N, A]
    memory: Tensor  # [B, N, H], the hidden state before this row
    continuous: ContinuousActions | None = None

    def to_row(self, view: TimeStep, opponent_obs: Tensor | None = None) -> Rollout:
        """Return the whole row, as a `Rollout` without the time axis."""
        return Rollout(view, opponent_obs=opponent_obs, **self._asdict())


def copy_row(views: Sequence[TimeStep], outputs: Sequence[ActorOutput], team: int) -> Rollout:
    """Return a copy of the row of `team`, with the other team's observations if there is one."""
    opponent_obs = views[1 - team].obs.flatten(1) if len(views) == 2 else None
    return outputs[team].to_row(views[team], opponent_obs).map(Tensor.clone)


class Actor(Stateful):
    """Selects one team's actions in a batch of envs, on the device of the views it receives.

    `action` is the latest action, in the format of `Env.step`.
    """

    saved: ClassVar[tuple[str, ...]] = ("action", "memory", "generator")

    def __init__(
        self, policy: Policy, team: TeamSpec, num_envs: int, generator: torch.Generator
    ) -> None:
        self.policy = policy
        self.team = team
        self.generator = generator
        self.action = self._null_action = team.make_null_action(num_envs)
        self.memory = torch.zeros(num_envs, team.num_agents, policy.memory_size)

    @torch.no_grad()
    def select_actions(self, view: TimeStep) -> ActorOutput:
        """Advance by one row, clearing the previous action and hidden state where `view.first`."""
        first = view.first[:, None, None]
        self._null_action = self._null_action.to(first.device)
        previous_action = torch.where(
            first if self.action.dim() == 3 else first[..., 0],
            self._null_action,
            self.action.to(first.device),
        )
        memory = self.memory if first.is_cpu else self.memory.to(first.device)
        memory.mul_((~first).to(memory, non_blocking=True))
        return self.sample_actions(view, previous_action, memory)

    def resample_row(self, row: Rollout) -> Rollout:
        """Sample the latest row's actions again, from the policy's current weights."""
        output = self.sample_actions(row.steps, join_previous_actions(self.team, row), row.memory)
        return output.to_row(row.steps, row.opponent_obs)

    @torch.no_grad()
    def sample_actions(
        self, view: TimeStep, previous_action: Tensor, memory: Tensor
    ) -> ActorOutput:
        """Run the policy on the given inputs, and keep its action and next hidden state."""
        parameters, self.memory = self.policy(view, previous_action, memory)
        distribution = ActionDistribution.from_parameters(self.team, parameters)
        discrete, continuous = distribution.sample(self.generator)
        if not self.team.continuous_size:
            self.action = discrete
            return ActorOutput(previous_action, discrete, distribution.probs, memory)
        self.action = self.team.join_action(discrete, continuous.clamp(-1, 1))
        previous_discrete, previous_continuous = self.team.split_action(previous_action)
        # Without branches, `previous_action` has no column that could hold NO_ACTION.
        previous_discrete.movedim(0, -1).masked_fill_(view.first, NO_ACTION)
        return ActorOutput(
            previous_discrete,
            discrete,
            distribution.probs,
            memory,
            ContinuousActions(previous_continuous, continuous, distribution.mean, distribution.std),
        )
