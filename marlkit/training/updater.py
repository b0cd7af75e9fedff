"""The updates of one team's learner, with its schedules and checks."""

from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from typing import Any

from torch import Tensor, nn

from marlkit.data import Rollout
from marlkit.errors import MarlkitError, NotFiniteError, require
from marlkit.interfaces import Learner
from marlkit.metrics import UpdateMetrics
from marlkit.optim.optimiser import Optimiser
from marlkit.runtime import distributed
from marlkit.runtime.background import use_executor
from marlkit.runtime.seeding import derive_seed, use_global_seed

OPPONENT_METRIC_PREFIX = "opponent/"


@contextmanager
def attribute_errors(is_opponent: bool) -> Iterator[None]:
    """If `is_opponent`, say so in any `MarlkitError`, since both teams have the same settings."""
    try:
        yield
    except MarlkitError as error:
        if is_opponent:
            error.args = (f"For the co-trained opponent: {error}",)
        raise


class Updater:
    """Updates `learner`, which is the run's own or, with `is_opponent`, its opponent's."""

    def __init__(self, learner: Learner, seed: int, is_opponent: bool = False) -> None:
        with attribute_errors(is_opponent):
            learner.validate_team(learner.network.team)
        self.learner = learner
        self.pending_rollout: Rollout | None = None  # collected, and not yet trained on
        self._seed = seed
        self._is_opponent = is_opponent
        self._optimisers = [
            optimiser for optimiser in learner.get_optimisers() if isinstance(optimiser, Optimiser)
        ]
        for optimiser in self._optimisers:
            optimiser.defers_refresh = learner.network.device.type != "cpu"

    def set_schedule_length(self, steps: float) -> None:
        self.learner.budget = self.learner.exploration.budget = steps
        for optimiser in self._optimisers:
            optimiser.budget = steps

    def validate_budget(self, total_steps: int) -> None:
        with attribute_errors(self._is_opponent):
            self.learner.validate_budget(total_steps)

    def validate_learning_rates(self, step: int, total_steps: int) -> None:
        key = "opponent.learner.decay_steps" if self._is_opponent else "learner.decay_steps"
        for optimiser in self._optimisers:
            require(
                optimiser.get_learning_rate(step) > 0,
                f"The {optimiser.name}'s learning rate is 0 from step {step:,} on, so it would not "
                f"train. Set {key}={total_steps} to extend its schedule",
            )

    def update_learner(
        self, rollout: Rollout, step: int, background_thread: Executor | None
    ) -> UpdateMetrics:
        network = self.learner.network.train()
        network.update_normalisation(rollout)
        # A custom network may draw from the global generator, as dropout does.
        seed = derive_seed(self._seed, f"update at step {step}") if network.is_custom else None
        with (
            use_global_seed(seed),
            use_executor(background_thread),
            attribute_errors(self._is_opponent),
        ):
            metrics = self.learner.update(rollout, step)
        if distributed.get_world_size() > 1:
            distributed.synchronise_weights(self._list_trained_weights())
        metrics = {**metrics, **self.learner.exploration.metrics(step)}
        prefix = OPPONENT_METRIC_PREFIX if self._is_opponent else ""
        return {prefix + name: value for name, value in metrics.items()}

    def refresh_bases(self) -> None:
        for optimiser in self._optimisers:
            if optimiser.defers_refresh:
                optimiser.refresh_bases()

    def require_gradient_step(self, step: int) -> None:
        """Raise unless the learner has taken a gradient step in some process."""
        has_trained = not self._optimisers or any(map(Optimiser.get_step_count, self._optimisers))
        with attribute_errors(self._is_opponent):
            require(
                any(distributed.all_gather(has_trained)),
                f"The learner took no gradient step in {step:,} steps. Increase the "
                "budget, or decrease the learner's batch size or warm-up",
            )

    def require_finite_weights(self, step: int) -> None:
        weights = nn.ModuleList([self.learner.network, *self._list_modules()]).parameters()
        with attribute_errors(self._is_opponent):
            if not all(weight.isfinite().all() for weight in weights):
                raise NotFiniteError(f"The learner has NaN or infinite weights at step {step:,}")

    def _list_modules(self) -> list[nn.Module]:
        return [value for value in vars(self.learner).values() if isinstance(value, nn.Module)]

    def _list_trained_weights(self) -> list[Tensor]:
        """List the parameters of the learner's modules and optimisers, in a deterministic order."""
        weights: list[Tensor] = list(nn.ModuleList(self._list_modules()).parameters())
        for optimiser in self.learner.get_optimisers():
            if isinstance(optimiser, Optimiser):
                weights += optimiser.parameters
            else:
                weights += [
                    weight for group in optimiser.param_groups for weight in group["params"]
                ]
        return [weight for weight in dict.fromkeys(weights) if weight.requires_grad]

    def state_dict(self) -> dict[str, Any]:
        return {
            "learner": self.learner.state_dict(),
            "pending_rollout": self.pending_rollout.tensors() if self.pending_rollout else None,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.learner.load_state_dict(state["learner"])
        stored_tensors = state["pending_rollout" if "pending_rollout" in state else "waiting"]
        fields = [field.to(self.learner.network.device) for field in stored_tensors or ()]
        self.pending_rollout = Rollout.from_tensors(fields) if fields else None
