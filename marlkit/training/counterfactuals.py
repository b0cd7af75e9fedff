"""Counterfactual advantages by simulation: replay a recorded step with each alternative action.

Axes: B recorded steps, N agent slots, A discrete actions, H the critic's hidden state.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from marlkit.acting.actor import Actor, copy_row
from marlkit.acting.evaluation import MatchStep
from marlkit.data import Rollout
from marlkit.functional.distributions import chosen
from marlkit.interfaces import Env, Policy
from marlkit.runtime.seeding import make_generator
from marlkit.state import map_tensors
from marlkit.training.actor_critic import ActorCritic

LOOKAHEAD_STEPS = 8  # fewer depend on the critic's errors, and more on the sampled actions
SAMPLE_COUNT = 4  # simulations of each alternative action


class Snapshot(NamedTuple):
    """B games whose actions are selected but not yet executed. Every tensor is [B, ...]."""

    env_state: dict[str, Any]
    rows: list[Rollout]  # each team's, without the time axis
    critic_state: Tensor  # [B, H], before the row


@torch.no_grad()
def record_snapshots(
    match: Iterable[MatchStep], env: Env, learner: ActorCritic, team: int
) -> list[Snapshot]:
    """Return a snapshot of `env` at each step of `match`."""
    snapshots: list[Snapshot] = []
    critic_state = torch.zeros(env.num_envs, learner.critic.hidden_state_size)
    for views, outputs in match:
        rows = [copy_row(views, outputs, index) for index in range(len(views))]
        if snapshots:
            transition = Rollout.stack([snapshots[-1].rows[team], rows[team]])
            _, critic_state = learner.critic.unroll(transition, critic_state)
        snapshots.append(Snapshot(map_tensors(Tensor.clone, env.state_dict()), rows, critic_state))
    return snapshots


class CounterfactualSimulator(NamedTuple):
    """Continues snapshots in `env`, which has `has_batched_state` and as many envs as they do."""

    env: Env
    policies: Sequence[Policy]
    learner: ActorCritic
    team: int

    @torch.no_grad()
    def simulate_rollout(
        self, snapshot: Snapshot, action: Tensor, steps: int, seed: int
    ) -> Rollout:
        """Execute the team's `action` [B, N], then the policies' until `steps` have passed.

        Calls with one `seed` draw the same random numbers, so their differences have low variance.
        """
        self.env.load_state_dict(snapshot.env_state)
        actors = []
        for team, (policy, row) in enumerate(zip(self.policies, snapshot.rows, strict=True)):
            generator = make_generator(seed, f"counterfactual team {team}")
            actors.append(Actor(policy, self.env.teams[team], self.env.num_envs, generator))
            actors[-1].resample_row(row.map(Tensor.clone))  # computes the next hidden state
            actors[-1].action = action if team == self.team else row.action
        rows = [snapshot.rows[self.team]._replace(action=action)]
        for _ in range(steps):
            self.env.step([actor.action for actor in actors])
            views = self.env.observe()
            outputs = list(map(Actor.select_actions, actors, views, strict=True))
            rows.append(copy_row(views, outputs, self.team))
        return Rollout.stack(rows)

    @torch.no_grad()
    def estimate_returns(self, snapshot: Snapshot, action: Tensor, steps: int, seed: int) -> Tensor:
        """Return [B, N]: the discounted rewards of `steps` steps, plus the critic's value then."""
        rollout = self.simulate_rollout(snapshot, action, steps, seed)
        outputs, _ = self.learner.critic.unroll(rollout, snapshot.critic_state)
        value = self.learner.denormalise_estimate(outputs).value
        return self.learner.compute_lambda_returns(rollout, value, td_lambda=1.0)[0]

    def compute_advantages(
        self, snapshot: Snapshot, get_returns: Callable[[Tensor], Tensor]
    ) -> Tensor:
        """Return [B, N, A]: each action's return minus the mean under that agent's policy.

        `get_returns` maps the team's actions [B, N] to returns [B, N]. One agent's action varies
        at a time.
        """
        row = snapshot.rows[self.team]
        returns = torch.zeros_like(row.probs)
        for agent_index, action_index in row.steps.legal.any(0).nonzero().tolist():
            action = row.action.clone()
            is_legal = row.steps.legal[:, agent_index, action_index]
            action[:, agent_index].masked_fill_(is_legal, action_index)
            returns[:, agent_index, action_index] = get_returns(action)[:, agent_index]
        return returns - (row.probs * returns).sum(-1, keepdim=True)

    def compute_credit(self, snapshots: Sequence[Snapshot], steps: int) -> Tensor:
        """Return the advantage [T, N] of the actions taken in T `snapshots` of a single env."""
        batch_size = self.env.num_envs // SAMPLE_COUNT
        credits = []
        for start_index in range(0, len(snapshots), batch_size):
            indices = torch.arange(start_index, start_index + batch_size).repeat(SAMPLE_COUNT)
            batch = map_tensors(
                lambda *tensors: torch.cat(tensors),
                *(snapshots[index] for index in indices.clamp(max=len(snapshots) - 1).tolist()),
            )
            advantages = self.compute_advantages(
                batch, partial(self.estimate_returns, batch, steps=steps, seed=start_index)
            )
            credit = chosen(advantages, batch.rows[self.team].action)
            credits.append(credit.unflatten(0, (SAMPLE_COUNT, -1)).mean(0))
        return torch.cat(credits)[: len(snapshots)]
