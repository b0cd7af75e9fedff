"""A learner: advantage actor-critic, with one gradient step per rollout."""

from collections.abc import Callable

from marlkit import (
    Critic,
    Exploration,
    Fraction,
    Learner,
    Metrics,
    Network,
    Optimiser,
    Positive,
    Rollout,
    TeamSpec,
    checked,
    chosen,
    lambda_returns,
    masked_mean,
    require_differentiable,
    rewards_for,
    seeded,
)


class A2C(Learner):
    """Ascends the gradient of (G - baseline) log pi(u), where G is the lambda-return."""

    saved = ("network", "critic", "actor_optimiser", "critic_optimiser")

    @checked
    def __init__(
        self,
        team: TeamSpec,
        network: Network,
        exploration: Exploration,
        critic: Callable[..., Critic],
        seed: int,
        learning_rate: Positive = 3e-3,
        gamma: Fraction = 0.9,
        td_lambda: Fraction = 0.8,
    ) -> None:
        require_differentiable(exploration)
        self.network = network
        self.exploration = exploration
        with seeded(seed, "critic"):
            self.critic = critic(team=team, memory_size=network.memory_size).to(network.device)
        self.actor_optimiser = Optimiser(network, "actor", learning_rate)
        self.critic_optimiser = Optimiser(self.critic, "critic", learning_rate)
        self.gamma = gamma
        self.td_lambda = td_lambda

    def update(self, rollout: Rollout, step: int) -> Metrics:
        steps = rollout.steps
        estimate = self.critic(rollout)
        reward = rewards_for(steps, "team")
        returns = lambda_returns(reward, estimate.value.detach(), steps, self.gamma, self.td_lambda)
        critic_loss = masked_mean(self.critic.loss(estimate, returns), rollout.valid[..., None])

        probs = self.exploration(self.network(rollout), steps.legal, step)
        log_prob = chosen(probs, rollout.action)[:-1].clamp(min=1e-10).log()
        advantage = returns - estimate.baseline[:-1].detach()
        actor_loss = -masked_mean(advantage * log_prob, rollout.acted)

        return {
            **self.critic_optimiser.minimise(critic_loss, step),
            **self.actor_optimiser.minimise(actor_loss, step),
        }
