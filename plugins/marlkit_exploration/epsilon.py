"""Exploration that mixes a base distribution with the uniform one over the legal actions."""

from abc import abstractmethod
from typing import Literal

from torch import Tensor

from marlkit import (
    Exploration,
    Fraction,
    Horizon,
    Metrics,
    checked,
    compute_progress,
    greedy,
    masked_softmax,
    require,
    uniform,
)

Schedule = Literal["constant", "linear", "exponential"]


class Epsilon(Exploration):
    """(1 - epsilon) * base + epsilon * uniform, sampled independently for each agent.

    Epsilon anneals from `start` to `end` over `horizon`, a number of steps or a percentage of the
    budget, and then stays at `end`. A constant schedule stays at `start`.
    """

    @checked
    def __init__(
        self, schedule: Schedule, start: Fraction, end: Fraction, horizon: Horizon
    ) -> None:
        require(
            schedule != "exponential" or (start > 0 and end > 0),
            f"An exponential schedule needs positive values, but start={start} and end={end}",
        )
        self.schedule = schedule
        self.start = start
        self.end = end
        self.horizon = horizon

    @abstractmethod
    def compute_base_probs(self, scores: Tensor, legal: Tensor) -> Tensor:
        """Return the probabilities [..., A] at epsilon = 0."""

    def get_epsilon(self, step: int) -> float:
        progress = compute_progress(step, self.horizon, self.budget)
        match self.schedule:
            case "constant":
                return self.start
            case "linear":
                return self.start * (1 - progress) + self.end * progress
            case "exponential":
                return float(self.start * (self.end / self.start) ** progress)

    def __call__(self, scores: Tensor, legal: Tensor, step: int) -> Tensor:
        probs, epsilon = self.compute_base_probs(scores, legal), self.get_epsilon(step)
        return probs.lerp(uniform(legal), epsilon) if epsilon else probs

    def metrics(self, step: int) -> Metrics:
        return {"epsilon": self.get_epsilon(step)}


class EpsilonGreedy(Epsilon):
    """For Q-learners: the base distribution is greedy."""

    differentiable = False

    def __init__(
        self,
        schedule: Schedule = "linear",
        start: float = 1.0,
        end: float = 0.2,
        horizon: int | str = "5%",
    ) -> None:
        super().__init__(schedule, start, end, horizon)

    def compute_base_probs(self, scores: Tensor, legal: Tensor) -> Tensor:
        return greedy(scores, legal)


class EpsilonFloor(Epsilon):
    """For actors: the base distribution is the softmax of the scores."""

    def __init__(
        self,
        schedule: Schedule = "linear",
        start: float = 0.05,
        end: float = 0.0,
        horizon: int | str = "7%",
    ) -> None:
        super().__init__(schedule, start, end, horizon)

    def compute_base_probs(self, scores: Tensor, legal: Tensor) -> Tensor:
        return masked_softmax(scores, legal)
