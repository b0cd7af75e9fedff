"""Schedule horizons, given in steps or as a percentage of the run's step budget."""

from typing import Annotated

from pydantic import Field

from marlkit.validation import Count

Percentage = Annotated[str, Field(pattern=r"^(\d+\.?\d*|\.\d+)%$")]
Horizon = Count | Percentage


def resolve_horizon(horizon: float | str, budget: float) -> float:
    """Return `horizon` in steps. A string such as "5%" is a percentage of `budget`."""
    return float(horizon[:-1]) * budget / 100 if isinstance(horizon, str) else horizon


def compute_progress(step: int, horizon: float | str, budget: float) -> float:
    """Return the fraction of `horizon` that has elapsed at `step`, at most 1."""
    return min(step / max(resolve_horizon(horizon, budget), 1), 1.0)
