"""Callbacks for `marlkit.train`, and early stopping."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

from marlkit.errors import require
from marlkit.state import Stateful
from marlkit.validation import Count, NonNegative, checked


class Callback(Stateful):
    """Observes a run between updates, and may end it by setting `should_stop`.

    The attributes named in `saved` are stored in checkpoints and restored on resume.
    """

    should_stop = False

    def on_log(self, metrics: Mapping[str, float], step: int) -> None:
        """Called with each row of training metrics, after it is written to `metrics.csv`."""

    def on_evaluation(self, metrics: Mapping[str, float], step: int) -> None:
        """Called with the means of each periodic evaluation: "return", "length" and so on."""


class EarlyStopping(Callback):
    """Ends a run when an evaluation metric reaches a target or stops improving.

    Args:
        metric: The name of an evaluation mean, such as "return" or "win".
        target: Stop when the metric reaches this value.
        max_evaluations_without_improvement: Stop after this many consecutive evaluations that do
            not improve on the best value by more than `min_delta`.
        min_delta: The largest change that does not count as an improvement.
        mode: Whether a higher ("max") or a lower ("min") value is better.
    """

    saved = ("best_value", "evaluations_without_improvement")

    @checked
    def __init__(
        self,
        metric: str = "return",
        *,
        target: float | None = None,
        max_evaluations_without_improvement: Count | None = None,
        min_delta: NonNegative = 0.0,
        mode: Literal["max", "min"] = "max",
    ) -> None:
        require(
            target is not None or max_evaluations_without_improvement,
            "EarlyStopping needs target= or max_evaluations_without_improvement=",
        )
        self.metric = metric.removeprefix("eval/")
        self.target = target
        self.max_evaluations_without_improvement = max_evaluations_without_improvement or math.inf
        self.min_delta = min_delta
        self._sign = 1 if mode == "max" else -1
        self.best_value = -self._sign * math.inf
        self.evaluations_without_improvement = 0

    def on_evaluation(self, metrics: Mapping[str, float], step: int) -> None:
        require(
            self.metric in metrics,
            f"EarlyStopping: metric={self.metric!r} is not one of {', '.join(metrics)}",
        )
        value = metrics[self.metric]
        if self._sign * (value - self.best_value) > self.min_delta:
            self.best_value, self.evaluations_without_improvement = value, 0
        else:
            self.evaluations_without_improvement += 1
        self.should_stop = (
            self.target is not None and self._sign * (value - self.target) >= 0
        ) or self.evaluations_without_improvement >= self.max_evaluations_without_improvement


class CallbackList:
    """A run's callbacks. Their states are matched by class name, so a resumed run may add some."""

    def __init__(self, callbacks: Sequence[Callback], has_evaluation_env: bool) -> None:
        self._callbacks: dict[str, Callback] = {}
        class_names: list[str] = []
        for callback in callbacks:
            require(
                isinstance(callback, Callback),
                f"callbacks: {callback!r} is not an instance of marlkit.Callback",
            )
            class_name = type(callback).__name__
            require(
                has_evaluation_env or type(callback).on_evaluation is Callback.on_evaluation,
                f"{class_name} uses periodic evaluations: pass a second env as evaluation_env=",
            )
            callback.should_stop = False  # it may have stopped a previous run
            self._callbacks[f"{class_name}/{class_names.count(class_name)}"] = callback
            class_names.append(class_name)

    def __iter__(self) -> Iterator[Callback]:
        return iter(self._callbacks.values())

    @property
    def should_stop(self) -> bool:
        return any(callback.should_stop for callback in self)

    def state_dict(self) -> dict[str, Any]:
        return {key: callback.state_dict() for key, callback in self._callbacks.items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for key in self._callbacks.keys() & state.keys():
            self._callbacks[key].load_state_dict(state[key])
