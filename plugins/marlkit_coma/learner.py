"""COMA (Foerster et al., arXiv 1705.08926) and, with other critics, its ablations."""

from collections.abc import Callable
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor

from marlkit import (
    ActorCritic,
    Count,
    Critic,
    Estimate,
    Exploration,
    Fraction,
    Minibatch,
    Network,
    Rollout,
    TargetNetwork,
    TeamSpec,
    checked,
)
from marlkit_coma.critics import Counterfactual


class Coma(ActorCritic):
    """Decentralised actors with one centralised critic.

    The critic regresses on TD(lambda) returns G from a target critic. Agent a's advantage is

        A^a = w Q(s, u) + (1 - w) G  -  sum over u' of pi^a(u') Q(s, (u^-a, u'))

    where w is `q_weight`; the paper has w = 1. The second term is the counterfactual baseline. It
    does not depend on agent a's action, so it lowers the gradient's variance without bias.
    With `bootstrap="baseline"`, G bootstraps from agent a's baseline b instead of from Q. Then
    G - b sums the discounted errors r + gamma b' - b: counterfactual credit over many steps.
    `settings` are those of `ActorCritic`.
    """

    saved: ClassVar[tuple[str, ...]] = (*ActorCritic.saved, "target")

    @checked
    def __init__(
        self,
        team: TeamSpec,
        network: Network,
        exploration: Exploration,
        critic: Callable[..., Critic] = Counterfactual,
        seed: int = 0,
        q_weight: Fraction = 0.0,
        target_interval: Count = 1,
        target_rate: Fraction = 0.25,
        bootstrap: Literal["value", "baseline"] = "value",
        **settings: Any,
    ) -> None:
        super().__init__(team, network, exploration, critic, seed, **settings)
        self.target = TargetNetwork(self.critic, target_interval, target_rate)
        self.uses_target = target_interval > 1 or target_rate < 1  # otherwise target == critic
        self.q_weight = q_weight
        self.bootstrap = bootstrap

        q_term = "Q(s, u)" if self.critic.sees_actions else "r + gamma V(s')"
        first_term = {0.0: "the lambda-return", 1.0: f"{q_term}, as in the textbook,"}.get(
            q_weight, f"{q_weight:g} {q_term} + {1 - q_weight:g} lambda-return"
        )
        baseline_term = f"the {type(self.critic).__name__} critic's baseline"
        self.description = f"COMA: the advantage is {first_term} minus {baseline_term}."

    @torch.no_grad()
    def compute_returns(self, batch: Minibatch, estimate: Estimate) -> Tensor:
        """Return G [T, B, N]. A Q critic's value is that of the next action taken, as in SARSA."""
        if self.uses_target:
            outputs, _ = self.target.module.unroll(batch.rollout, batch.critic_state)
            estimate = self.denormalise_estimate(outputs)
        if self.bootstrap == "baseline":
            estimate = estimate._replace(value=estimate.baseline)
        return super().compute_returns(batch, estimate)

    def update_normalisation(self, rollout: Rollout) -> None:
        super().update_normalisation(rollout)
        self.target.copy_buffers()

    @torch.no_grad()
    def compute_advantages(self, rollout: Rollout, estimate: Estimate, returns: Tensor) -> Tensor:
        if self.critic.sees_actions:
            q = estimate.value[:-1]
        else:  # the one-step estimate of Q, which makes the advantage the TD error
            q = self.compute_lambda_returns(rollout, estimate.value, td_lambda=0.0)
        return returns.lerp(q, self.q_weight) - estimate.baseline[:-1]

    def update_critic(
        self, rollout: Rollout, estimate: Estimate, returns: Tensor, step: int
    ) -> dict[str, Tensor]:
        metrics = super().update_critic(rollout, estimate, returns, step)
        if self.uses_target:
            self.target.update_weights()
        return metrics

    @torch.no_grad()
    def credit(self, rollout: Rollout) -> Tensor | None:
        """Return the counterfactual advantage, Q(s, u) minus the baseline, of a Q critic."""
        if not self.critic.sees_actions:
            return None
        estimate = self.denormalise_estimate(self.critic(rollout))
        return estimate.value - estimate.baseline
