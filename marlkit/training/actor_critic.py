"""The actor-critic learner that COMA and PPO share."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar

import torch
from pydantic import NonNegativeInt
from torch import Tensor

from marlkit.data import Rollout, TeamSpec
from marlkit.functional.actions import ActionDistribution
from marlkit.functional.losses import (
    compute_explained_variance,
    compute_masked_range,
    compute_policy_loss,
    masked_mean,
    require_differentiable,
    standardise_advantages,
)
from marlkit.functional.returns import Rewards, lambda_returns, rewards_for
from marlkit.functional.schedules import Horizon
from marlkit.interfaces import Critic, Estimate, Exploration, Learner
from marlkit.metrics import UpdateMetrics, average_metrics
from marlkit.networks.agent import Network
from marlkit.optim.optimiser import Optimiser, OptimiserName
from marlkit.optim.value_normaliser import ValueNormaliser
from marlkit.runtime.background import meanwhile
from marlkit.runtime.seeding import make_generator, seeded
from marlkit.training.rollout_reuse import Correction, RolloutHistory, correct_rollout
from marlkit.validation import Count, Fraction, NonNegative, Positive, checked

_MINIBATCH_STEPS = 16_384  # in smaller minibatches, Python's overhead per call is significant
_SLOW_ENV_EPOCHS = 3
_REWARD_RANGE_DECAY = 0.99  # per rollout, so that an outlier has no permanent effect


@dataclass
class Minibatch:
    """A slice of a rollout's envs. Its first critic step sets `returns` and `advantage`."""

    rollout: Rollout
    critic_state: Tensor  # [B, hidden_state_size], the critic's hidden state before row 0
    correction: Correction | None = None  # None unless the rollout is reused
    next_critic_state: Tensor = field(init=False)  # the same, before row T
    returns: Tensor | None = None  # float32 [T, B, N]
    advantage: Tensor | None = None  # float32 [T, B, N]


class ActorCritic(Learner):
    """Runs `epochs` passes over each rollout, with one actor and one critic step per minibatch.

    The critic regresses on lambda-returns, and the advantage is that return minus the critic's
    baseline, which for a state-value critic is GAE. Both are computed once, before any gradient
    step on their minibatch. Subclasses may override `compute_returns` and `compute_advantages`.
    `conf/learner/coma.yaml` describes the settings.
    """

    saved: ClassVar[tuple[str, ...]] = (
        "network",
        "critic",
        "actor_optimiser",
        "critic_optimiser",
        "generator",
        "critic_state",
        "value_normaliser",
        "reward_range",
        "history",
    )
    added_keys = ("critic_state", "reward_range", "history")

    @checked
    def __init__(
        self,
        team: TeamSpec,
        network: Network,
        exploration: Exploration,
        critic: Callable[..., Critic],
        seed: int = 0,
        epochs: Count | None = 1,
        minibatches: Count | None = None,
        clip: Positive | None = 0.3,
        gamma: Fraction = 0.99,
        td_lambda: Fraction = 0.9,
        rewards: Rewards = "team",
        normalise_advantages: bool = True,
        normalise_values: bool = True,
        entropy_weight: NonNegative = 0.01,
        entropy_decays: bool = False,
        optimiser: OptimiserName = "adam",
        learning_rate: Positive = 6e-3,
        critic_learning_rate: Positive = 3e-3,
        decay_steps: Horizon | None = "100%",
        decay_to: Fraction = 0.1,
        max_grad_norm: Positive = 1.0,
        min_advantage_std: NonNegative = 0.0,
        reused_rollouts: NonNegativeInt = 0,
        max_teammate_ratio: Positive = 1.05,
    ) -> None:
        require_differentiable(exploration)
        self.network = network
        self.exploration = exploration
        with seeded(seed, "critic"):
            self.critic = critic(team=team, memory_size=network.memory_size).to(network.device)
        self.critic_state = torch.zeros(0, 0, device=network.device)
        self.uses_opponent_obs = self.critic.uses_opponent_obs
        self.value_normaliser = ValueNormaliser(normalise_values, network.device)
        shared_settings = max_grad_norm, decay_steps, decay_to, optimiser
        self.actor_optimiser = Optimiser(network, "actor", learning_rate, *shared_settings)
        self.critic_optimiser = Optimiser(
            self.critic, "critic", critic_learning_rate, *shared_settings
        )
        self.generator = make_generator(seed, "minibatches")
        self.epochs = epochs
        self.minibatches = minibatches
        self.clip = clip
        self.gamma = gamma
        self.td_lambda = td_lambda
        self.rewards = rewards
        self.normalise_advantages = normalise_advantages
        self.min_advantage_std = min_advantage_std
        self.reward_range = torch.zeros((), device=network.device)
        self.entropy_weight = entropy_weight
        self.entropy_decays = entropy_decays
        self.history = RolloutHistory(reused_rollouts, network.device)
        self.max_teammate_ratio = max_teammate_ratio

    def update(self, rollout: Rollout, step: int) -> UpdateMetrics:
        self.update_normalisation(rollout)
        env_count = rollout.action.shape[1]
        if len(self.critic_state) != env_count:
            self.critic_state = self.critic_state.new_zeros(
                env_count, self.critic.hidden_state_size
            )
        new_minibatches = self._split_rollout(rollout, self.critic_state)
        minibatches = new_minibatches + [
            self._correct_minibatch(batch, step)
            for entry in self.history
            for batch in self._split_rollout(*entry)
        ]
        shuffled_minibatches = [
            minibatches[index]
            for _ in range(self.epochs or (_SLOW_ENV_EPOCHS if self.has_slow_env else 1))
            for index in torch.randperm(len(minibatches), generator=self.generator).tolist()
        ]
        # The critic's steps do not depend on the actor's, so a background thread can run ahead.
        critic_results = meanwhile(
            partial(self._process_minibatch, step=step), shuffled_minibatches
        )
        metric_rows = []
        for batch in shuffled_minibatches:
            policy = self.compute_policy(batch.rollout, step)  # before waiting for the critic
            advantage, critic_metrics = next(critic_results)
            weight = batch.correction.weight if batch.correction else 1.0
            metric_rows.append(
                critic_metrics | self.update_actor(batch.rollout, policy, advantage, step, weight)
            )
        self.history.add(rollout, self.critic_state)
        self.critic_state = torch.cat([batch.next_critic_state for batch in new_minibatches])
        learning_rate = self.actor_optimiser.get_learning_rate(step)
        return {**average_metrics(metric_rows), "learning_rate": learning_rate}

    def update_normalisation(self, rollout: Rollout) -> None:
        self.critic.update_normalisation(rollout)
        self.value_normaliser.commit_returns()
        reward = rewards_for(rollout.steps, self.rewards)
        reward_range = compute_masked_range(reward, rollout.acted)
        self.reward_range = reward_range.maximum(_REWARD_RANGE_DECAY * self.reward_range)

    def denormalise_estimate(self, estimate: Estimate) -> Estimate:
        """Convert a critic's outputs to the units of returns, and detach them."""
        return Estimate(
            *(self.value_normaliser.denormalise(output.detach()) for output in estimate)
        )

    @torch.no_grad()
    def compute_returns(self, batch: Minibatch, estimate: Estimate) -> Tensor:
        """Return the critic's regression targets [T, B, N], given its denormalised `estimate`."""
        # Row t+1's action decides how much of G[t+1] is in G[t]. The last row's lambda is unused.
        trace = batch.correction.trace.roll(-1, 0) if batch.correction else 1.0
        return self.compute_lambda_returns(batch.rollout, estimate.value, self.td_lambda * trace)

    def compute_lambda_returns(
        self, rollout: Rollout, value: Tensor, td_lambda: float | Tensor
    ) -> Tensor:
        reward = rewards_for(rollout.steps, self.rewards)
        return lambda_returns(reward, value, rollout.steps, self.gamma, td_lambda)

    @torch.no_grad()
    def compute_advantages(self, rollout: Rollout, estimate: Estimate, returns: Tensor) -> Tensor:
        """Return advantages [T, B, N], before standardisation."""
        return returns - estimate.baseline[:-1]

    def compute_policy(self, rollout: Rollout, step: int) -> ActionDistribution:
        """Return the current policy on rows [T, B, N], with the exploration that acting applied."""
        return self._compute_distribution(rollout.played(), step)

    def update_critic(
        self, rollout: Rollout, estimate: Estimate, returns: Tensor, step: int
    ) -> dict[str, Tensor]:
        # Inactive agents are included: their values propagate later rewards to earlier actions.
        losses = self.critic.loss(estimate, self.value_normaliser.normalise(returns))
        loss = masked_mean(losses, rollout.valid[..., None])
        return self.critic_optimiser.minimise(loss, step)

    def update_actor(
        self,
        rollout: Rollout,
        policy: ActionDistribution,
        advantage: Tensor,
        step: int,
        weight: Tensor | float = 1.0,
    ) -> dict[str, Tensor]:
        """Take one actor step. The importance `weight` multiplies the standardised advantage."""
        acted, played = rollout.acted, rollout.played()
        actions = played.action, played.continuous_action
        standardised_advantage, variance = standardise_advantages(
            advantage, acted, min_std=self.min_advantage_std * self.reward_range
        )
        decay_factor = self.actor_optimiser.get_decay_factor(step) if self.entropy_decays else 1.0
        loss, metrics = compute_policy_loss(
            policy.compute_log_prob(*actions),
            ActionDistribution.from_rollout(policy.team, played).compute_log_prob(*actions),
            policy.compute_entropy(),
            weight * (standardised_advantage if self.normalise_advantages else advantage),
            acted,
            clip=self.clip,
            entropy_weight=self.entropy_weight * decay_factor,
        )
        return (
            metrics | {"advantage_variance": variance} | self.actor_optimiser.minimise(loss, step)
        )

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict({"value_normaliser": {}} | state)  # format 1 has none

    def _compute_distribution(self, rows: Rollout, step: int) -> ActionDistribution:
        return ActionDistribution.from_scores(
            self.network.team,
            self.network(rows),
            rows.steps.legal,
            lambda logits, legal: self.exploration(logits, legal, step),
        )

    @torch.no_grad()
    def _correct_minibatch(self, batch: Minibatch, step: int) -> Minibatch:
        policy = self._compute_distribution(batch.rollout, step)
        rollout, correction = correct_rollout(batch.rollout, policy, self.max_teammate_ratio)
        return Minibatch(rollout, batch.critic_state, correction)

    def _split_rollout(self, rollout: Rollout, critic_state: Tensor) -> list[Minibatch]:
        """Slice the env axis. Envs are independent, so they need no shuffle."""
        rollout_slices = rollout.split(
            self.minibatches or _get_default_minibatch_count(rollout.valid.numel())
        )
        state_slices = critic_state.tensor_split(len(rollout_slices))
        return list(map(Minibatch, rollout_slices, state_slices, strict=True))

    def _process_minibatch(self, batch: Minibatch, step: int) -> tuple[Tensor, dict[str, Tensor]]:
        """Take one critic step, and return the minibatch's advantages and the critic's metrics."""
        rollout, metrics = batch.rollout, {}
        outputs, next_state = self.critic.unroll(rollout, batch.critic_state)
        if batch.returns is None or batch.advantage is None:
            estimate, valid = self.denormalise_estimate(outputs), rollout.valid[..., None]
            batch.next_critic_state = next_state.detach()
            batch.returns = self.compute_returns(batch, estimate)
            batch.advantage = self.compute_advantages(rollout, estimate, batch.returns)
            if batch.correction and not self.critic.sees_actions:
                # V averages over this row's action too, as in V-trace. Q is conditioned on it.
                batch.returns = estimate.value[:-1].lerp(batch.returns, batch.correction.trace)
            self.value_normaliser.record_returns(batch.returns, valid)
            metrics["explained_variance"] = compute_explained_variance(
                estimate.value[:-1], batch.returns, valid
            )
        return batch.advantage, metrics | self.update_critic(rollout, outputs, batch.returns, step)


def _get_default_minibatch_count(step_count: int) -> int:
    """A small rollout implies a slow env or a small budget, so it gets more gradient steps."""
    return 4 if step_count < _MINIBATCH_STEPS else max(step_count // _MINIBATCH_STEPS, 2)
