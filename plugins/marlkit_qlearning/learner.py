"""Deep Q-learning for teams. The mixer selects IQL, VDN or QMIX."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from marlkit import (
    Count,
    Exploration,
    Fraction,
    Horizon,
    Learner,
    Mixer,
    Network,
    NonNegative,
    Optimiser,
    OptimiserName,
    Percentage,
    Positive,
    Rewards,
    Rollout,
    TargetNetwork,
    TeamSpec,
    UpdateMetrics,
    ValueNormaliser,
    average_metrics,
    checked,
    get_max_batch_steps,
    lambda_returns,
    make_generator,
    masked_mean,
    meanwhile,
    require,
    resolve_horizon,
    rewards_for,
    seeded,
    select_best_action,
)
from marlkit_qlearning.mixers import Independent
from marlkit_qlearning.replay import ReplayBuffer

_MIN_SPLIT_BATCH_STEPS = 4096  # with smaller batches, two threads contend for the GIL
# The default `batch_steps` is budget * replay_ratio / _MIN_GRADIENT_STEPS, clamped to this range.
_MIN_BATCH_STEPS, _MAX_BATCH_STEPS = 32, 2048
_MIN_GRADIENT_STEPS = 1000


class QModel(nn.Module):
    """The agent network and the mixer, which share one optimiser and one target copy."""

    def __init__(self, network: Network, mixer: Mixer, gap_scale: float) -> None:
        super().__init__()
        self.network = network
        self.mixer = mixer
        self.gap_scale = gap_scale

    def forward(self, batch: Rollout) -> Tensor:
        """Return Q [T+1, B, N, A]: the mean score, plus `gap_scale` times the deviation from it.

        As in a duelling head, a small scale reduces the effect of state-value error on the
        ranking of actions. The greedy action is the same at any scale.
        """
        scores: Tensor = self.network(batch)
        return scores.mean(-1, keepdim=True).lerp(scores, self.gap_scale)


class QLearner(Learner):
    """Double Q-learning on replayed sequences, with Q(lambda) targets.

    The next action is the online network's legal argmax, evaluated by the target network. With
    `td_lambda=0` the target is r + gamma Q'(s', argmax Q(s', .)). `conf/learner/iql.yaml`
    describes the settings.
    """

    saved = (
        *("model", "target", "optimiser", "replay", "generator"),
        *("collected", "replayed", "value_normaliser"),
    )

    @checked
    def __init__(
        self,
        team: TeamSpec,
        network: Network,
        exploration: Exploration,
        mixer: Callable[..., Mixer] = Independent,
        seed: int = 0,
        gamma: Fraction = 0.98,
        td_lambda: Fraction = 0.9,
        rewards: Rewards = "team",
        reward_scale: Positive = 1.0,
        gap_scale: Positive = 0.2,
        replay_megabytes: Positive | None = None,
        replay_ratio: Positive = 1.0,
        batch_steps: Count | None = None,
        warmup_steps: NonNegative | Percentage = "0.1%",
        optimiser: OptimiserName = "adam",
        learning_rate: Positive = 3e-3,
        decay_steps: Horizon | None = "100%",
        decay_to: Fraction = 0.1,
        max_grad_norm: Positive = 10.0,
        target_interval: Count = 1,
        target_rate: Fraction = 0.1,
        normalise_values: bool = True,
    ) -> None:
        network.greedy = True
        self.network = network
        self.exploration = exploration
        with seeded(seed, "mixer"):
            self.model = QModel(network, mixer(team=team), gap_scale).to(network.device)
        mixer_name = type(self.model.mixer).__name__
        require(rewards == "team" or not self.model.mixer.joint, f"{mixer_name} needs rewards=team")
        self.target = TargetNetwork(self.model, target_interval, target_rate)
        self.optimiser = Optimiser(
            self.model, "q", learning_rate, max_grad_norm, decay_steps, decay_to, optimiser
        )
        self.replay = ReplayBuffer(replay_megabytes, self.model.mixer.needs_state, network.device)
        self.value_normaliser = ValueNormaliser(normalise_values, network.device)
        self.generator = make_generator(seed, "replay")
        self.gamma = gamma
        self.td_lambda = td_lambda
        self.rewards = rewards
        self.reward_scale = reward_scale
        self.replay_ratio = replay_ratio
        self.batch_steps = batch_steps
        self.max_default_batch_steps = min(_MAX_BATCH_STEPS, get_max_batch_steps(team))
        self.warmup_steps = warmup_steps
        self.collected = self.replayed = 0  # rollout rows, summed over envs
        replay_suffix = f", with {replay_megabytes:g} MB of replay" if replay_megabytes else ""
        self.description = f"Q-learning, mixer {mixer_name}{replay_suffix}."

    def get_batch_steps(self) -> int:
        """Return `batch_steps`, or by default a size derived from `budget` and the sensors."""
        default_batch_steps = int(self.budget * self.replay_ratio) // _MIN_GRADIENT_STEPS
        return self.batch_steps or min(
            max(default_batch_steps, _MIN_BATCH_STEPS), self.max_default_batch_steps
        )

    def validate_budget(self, steps: int) -> None:
        warmup_steps = resolve_horizon(self.warmup_steps, steps)
        require(
            steps > warmup_steps,
            f"steps={steps} ends before learning starts, at warmup_steps={warmup_steps:.0f}",
        )

    def update(self, rollout: Rollout, step: int) -> UpdateMetrics:
        rewards = self.reward_scale * rewards_for(rollout.steps, self.rewards)
        self.value_normaliser.record_initial_rewards(rewards, rollout.acted)
        self.value_normaliser.commit_returns()
        self.model.mixer.update_normalisation(rollout.steps)
        self.target.copy_buffers()  # the trainer has updated the network's statistics
        self.replay.add(rollout)
        sequence_length, env_count = rollout.valid.shape
        self.collected += sequence_length * env_count
        # The replay limit is a function of the step count, so it is independent of `num_envs`.
        warmup_steps = resolve_horizon(self.warmup_steps, self.budget)
        replay_limit = self.replay_ratio * (self.collected - warmup_steps)
        sequence_count = max(self.get_batch_steps() // sequence_length, 1)
        metric_rows = []
        while self.replayed + sequence_count * sequence_length <= replay_limit:
            batch = self.replay.sample(sequence_count, self.generator)
            gradient, metrics = self.compute_gradient(batch)
            metric_rows.append(metrics | self.optimiser.apply_gradient(gradient, step))
            self.target.update_weights()
            self.replayed += sequence_count * sequence_length
        return {
            **average_metrics(metric_rows),
            "learning_rate": self.optimiser.get_learning_rate(step),
            "replayed_steps": self.replayed,
        }

    def compute_gradient(self, batch: Rollout) -> tuple[Tensor, dict[str, Tensor]]:
        """Return the loss's flat gradient, and metrics.

        A large batch on the CPU is split between two threads; metrics then cover the first half.
        """
        valid_step_count = batch.valid.count_nonzero().clamp(min=1)

        def compute_half_gradient(half_batch: Rollout) -> tuple[Tensor, dict[str, Tensor]]:
            loss, metrics = self.compute_loss(half_batch, records_returns=half_batch is first_half)
            loss_weight = half_batch.valid.count_nonzero() / valid_step_count
            return self.optimiser.compute_gradient(loss_weight * loss), metrics

        is_split = batch.action.is_cpu and self.get_batch_steps() >= _MIN_SPLIT_BATCH_STEPS
        first_half, *remaining_halves = batch.split(2 if is_split else 1)
        background_results = meanwhile(compute_half_gradient, remaining_halves)
        gradient, metrics = compute_half_gradient(first_half)
        return sum((half_gradient for half_gradient, _ in background_results), gradient), metrics

    def compute_loss(
        self, batch: Rollout, records_returns: bool = False
    ) -> tuple[Tensor, dict[str, Tensor]]:
        q_values = self.model(batch)
        q = self.model.mixer(q_values, batch.action, batch.steps)[:-1]
        valid_mask = batch.valid[..., None]
        targets = self.compute_targets(batch, q_values)
        if records_returns:
            self.value_normaliser.record_returns(targets, valid_mask)
        loss = masked_mean((q - self.value_normaliser.normalise(targets)).square(), valid_mask)
        q_value = self.value_normaliser.denormalise(masked_mean(q.detach(), valid_mask))
        return loss, {"q_value": q_value, "q_loss": loss.detach()}

    @torch.no_grad()
    def compute_targets(self, batch: Rollout, q_values: Tensor) -> Tensor:
        """Return Q(lambda) targets [T, B, N or 1], given the online network's `q_values`."""
        target_model, steps = self.target.module, batch.steps
        # An inactive agent selects no action, so `batch.action` is used.
        action = select_best_action(q_values, steps.legal).where(steps.active, batch.action)
        value = self.value_normaliser.denormalise(
            target_model.mixer(target_model(batch), action, steps)
        )
        reward = self.reward_scale * rewards_for(steps, self.rewards)[..., : value.shape[-1]]
        return lambda_returns(reward, value, steps, self.gamma, self.td_lambda)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict({"value_normaliser": {}} | state)  # format 1 has none
