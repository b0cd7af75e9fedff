"""The limit on a run's length, in steps, in seconds or in both."""

from dataclasses import dataclass
from typing import Self

from marlkit.interfaces import Env
from marlkit.training.settings import RunSettings

_SLOW_ENV_DEFAULT_STEPS = 500_000
_MIN_TIMED_FRACTION = 0.1  # of `seconds`; until then, start-up dominates the mean speed


@dataclass(frozen=True)
class Budget:
    """A run ends when it reaches `steps` or `seconds`. At least one of them is set."""

    steps: int | None
    seconds: float | None
    default_steps: int  # the initial estimate of the total, if `steps` is None

    @classmethod
    def from_settings(cls, settings: RunSettings, env: Env) -> Self:
        default_steps = settings.default_steps
        if env.slow:
            default_steps = min(default_steps, _SLOW_ENV_DEFAULT_STEPS)
        if settings.minutes is None:
            return cls(settings.steps or default_steps, None, default_steps)
        return cls(settings.steps, 60 * settings.minutes, default_steps)

    def get_progress(self, step: int, seconds: float) -> float:
        """Return the used fraction of whichever limit is nearer. It may exceed 1."""
        step_fraction = step / self.steps if self.steps else 0.0
        return max(step_fraction, seconds / self.seconds if self.seconds else 0.0)

    def needs_estimate(self, seconds: float) -> bool:
        """Whether the schedules should follow `estimate_total_steps` at time `seconds`."""
        if self.seconds is None:
            return False
        return self.steps is None or seconds >= _MIN_TIMED_FRACTION * self.seconds

    def estimate_total_steps(self, step: int, seconds: float) -> int:
        """Return the step at which the run will end, at its mean speed so far."""
        if not (self.seconds and step and seconds):
            return self.steps or self.default_steps
        estimated_steps = max(round(step * self.seconds / seconds), 1)
        return min(estimated_steps, self.steps or estimated_steps)

    def __str__(self) -> str:
        limits = {"steps": self.steps, "minutes": self.seconds and self.seconds / 60}
        return " ".join(
            f"{setting_name}={limit:,.12g}" for setting_name, limit in limits.items() if limit
        )
