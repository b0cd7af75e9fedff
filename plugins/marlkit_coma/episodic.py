"""COMA on whole episodes, with the update order of the paper's pseudocode and of the thesis."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from marlkit import (
    Count,
    Estimate,
    Minibatch,
    Rollout,
    Stateful,
    UpdateMetrics,
    average_metrics,
    checked,
    require,
)
from marlkit_coma.learner import Coma

Segment = list[Tensor]  # consecutive rows of a rollout's fields, for one env


class EpisodeBuffer(Stateful):
    """Reassembles whole episodes from rollouts."""

    saved = ("unfinished", "finished")

    def __init__(self, batch_steps: int) -> None:
        self.batch_steps = batch_steps
        self.unfinished: dict[int, list[Segment]] = {}  # by env index
        self.finished: list[Segment] = []

    def generate_batches(self, rollout: Rollout) -> Iterator[Rollout]:
        """Add `rollout`, and yield a batch whenever the finished episodes total `batch_steps`."""
        for env in range(rollout.action.shape[1]):
            # Row T is repeated as the next rollout's row 0.
            env_fields = [field[:-1, env] for field in rollout.tensors()]
            episode_starts = rollout.steps.first[1:-1, env].nonzero()[:, 0] + 1
            for segment in zip(
                *(field.tensor_split(episode_starts) for field in env_fields), strict=True
            ):
                steps = Rollout.from_tensors(segment).steps
                if steps.first[0]:
                    self.unfinished[env] = []
                self.unfinished[env].append([field.clone() for field in segment])
                if steps.last[-1]:
                    fields = zip(*self.unfinished.pop(env), strict=True)
                    self.finished.append([torch.cat(field) for field in fields])
                if sum(len(episode[0]) - 1 for episode in self.finished) >= self.batch_steps:
                    yield self._pop_batch()

    def _pop_batch(self) -> Rollout:
        """Concatenate the finished episodes in one column, which needs no padding."""
        fields = [torch.cat(field)[:, None] for field in zip(*self.finished, strict=True)]
        self.finished = []
        return Rollout.from_tensors(fields)


def group_by_time_step(batch: Rollout, returns: Tensor) -> list[tuple[Rollout, Tensor]]:
    """Return, for each time step of the episodes in `batch` [T+1, 1], their rows [1, K] and
    `returns` [1, K, N]. K counts the episodes that reach that time step.
    """
    rows = torch.arange(len(returns), device=returns.device)
    time_steps = rows - (rows * batch.steps.first[:-1, 0]).cummax(0).values
    time_steps, order = time_steps[batch.valid[:, 0]].sort(stable=True)
    rows, counts = rows[None, batch.valid[:, 0]][:, order], time_steps.bincount().tolist()
    fields = [field[rows, 0].split(counts, 1) for field in batch.tensors()]
    groups = map(Rollout.from_tensors, zip(*fields, strict=True))
    return list(zip(groups, returns[rows, 0].split(counts, 1), strict=True))


class EpisodicComa(Coma):
    """One critic step for each time step, from last to first, then one actor step for the batch."""

    saved = (*Coma.saved, "buffer")

    @checked
    def __init__(self, batch_steps: Count = 1024, **settings: Any) -> None:
        settings.setdefault("normalise_values", False)
        super().__init__(**settings)
        self.buffer = EpisodeBuffer(batch_steps)
        require(
            not self.critic.hidden_state_size,
            "EpisodicComa trains the critic on single time steps, so it cannot be recurrent",
        )
        # Processes finish different numbers of episodes, so they cannot share statistics.
        require(not self.value_normaliser.enabled, "EpisodicComa needs normalise_values=false")
        require(not self.history.capacity, "EpisodicComa needs reused_rollouts=0")

    def validate_budget(self, steps: int) -> None:
        require(
            steps >= self.buffer.batch_steps,
            f"steps={steps} is less than one batch (batch_steps={self.buffer.batch_steps})",
        )

    def update(self, rollout: Rollout, step: int) -> UpdateMetrics:
        self.update_normalisation(rollout)
        metric_rows = []
        for episodes in self.buffer.generate_batches(rollout.map(Tensor.cpu)):
            batch = episodes.map(lambda field: field.to(self.network.device))
            with torch.no_grad():
                estimate = self.denormalise_estimate(self.critic(batch))
            returns = self.compute_returns(Minibatch(batch, self.critic_state), estimate)
            for rows, targets in reversed(group_by_time_step(batch, returns)):
                metric_rows.append(self._update_critic_on_rows(rows, targets, step))
            with torch.no_grad():
                estimate = self.denormalise_estimate(self.critic(batch))
            advantage = self.compute_advantages(batch, estimate, returns)
            metric_rows.append(
                self.update_actor(batch, self.compute_policy(batch, step), advantage, step)
            )
        learning_rate = self.actor_optimiser.get_learning_rate(step)
        return {**average_metrics(metric_rows), "learning_rate": learning_rate}

    def _update_critic_on_rows(
        self, rows: Rollout, returns: Tensor, step: int
    ) -> dict[str, Tensor]:
        """Take one critic step on `rows` [1, K], all of which are valid."""
        # `loss` drops the bootstrap row, so repeat the estimate instead of evaluating a second row.
        estimate = Estimate(*(output.expand(2, -1, -1) for output in self.critic(rows)))
        metrics = self.critic_optimiser.minimise(self.critic.loss(estimate, returns).mean(), step)
        self.target.update_weights()
        return metrics
