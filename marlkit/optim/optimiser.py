"""Adam and SOAP, with gradient clipping and a linear learning rate schedule."""

from collections.abc import Sequence
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from marlkit.errors import require
from marlkit.functional.schedules import Horizon, compute_progress
from marlkit.interfaces import DEFAULT_BUDGET
from marlkit.optim.soap import Eigenbasis
from marlkit.runtime.distributed import average_gradient
from marlkit.runtime.finite_checks import require_finite
from marlkit.state import Stateful
from marlkit.validation import NonNegative, Positive, checked

OptimiserName = Literal["adam", "soap"]

_BETA2 = {"adam": 0.999, "soap": 0.99}


class Optimiser(Stateful):
    """Optimises the parameters of `module` that require a gradient.

    It calls Adam's functional form, because constructing a `torch.optim.Adam` imports the
    compiler, which doubles start-up time.

    Args:
        name: The prefix of its metrics, `NAME_loss` and `NAME_grad_norm`.
        decay_steps: The env step, or the percentage of the budget, at which the learning rate
            reaches `decay_to` times its initial value. None keeps it constant.
    """

    saved = ("exp_avgs", "exp_avg_sqs", "step_counts")
    previous_keys: ClassVar[dict[str, str]] = {
        "exp_avgs": "means",
        "exp_avg_sqs": "variances",
        "step_counts": "counts",
    }

    @checked
    def __init__(
        self,
        module: nn.Module,
        name: str,
        learning_rate: Positive,
        max_grad_norm: Positive = 1.0,
        decay_steps: Horizon | None = None,
        decay_to: NonNegative = 0.0,
        method: OptimiserName = "adam",
    ) -> None:
        self.parameters = [weight for weight in module.parameters() if weight.requires_grad]
        require(self.parameters, f"The {name} network has no parameter with requires_grad=True")
        self.name = name
        self.learning_rate = learning_rate
        self.max_grad_norm = max_grad_norm
        self.decay_steps = decay_steps
        self.decay_to = decay_to
        self.budget: float = DEFAULT_BUDGET  # the trainer sets the run's
        self.defers_refresh = False  # if true, the caller must call `refresh_bases`
        self.exp_avgs = [torch.zeros_like(weight) for weight in self.parameters]
        self.exp_avg_sqs = [torch.zeros_like(weight) for weight in self.parameters]
        self.step_counts = [weight.new_zeros(()) for weight in self.parameters]
        self.beta2 = _BETA2[method]
        preconditioned_weights = self.parameters if method == "soap" else []
        self.bases = [Eigenbasis(weight, self.beta2) for weight in preconditioned_weights]

    def get_decay_factor(self, step: int) -> float:
        """Return the schedule's multiplier at env step `step`, from 1 down to `decay_to`."""
        if self.decay_steps is None:
            return 1.0
        return 1 - compute_progress(step, self.decay_steps, self.budget) * (1 - self.decay_to)

    def get_learning_rate(self, step: int) -> float:
        return self.learning_rate * self.get_decay_factor(step)

    def get_step_count(self) -> int:
        """Return the number of gradient steps taken. This reads a tensor from the device."""
        return int(self.step_counts[0])

    def minimise(self, loss: Tensor, step: int) -> dict[str, Tensor]:
        """Take one gradient step on the 0-dim `loss`, and return 0-dim metrics."""
        metrics = self.apply_gradient(self.compute_gradient(loss), step)
        return {f"{self.name}_loss": loss.detach()} | metrics

    def compute_gradient(self, loss: Tensor) -> Tensor:
        """Return the gradient of `loss` for all parameters, as one flat vector."""
        gradients = torch.autograd.grad(loss, self.parameters, materialize_grads=True)
        return torch.cat([gradient.flatten() for gradient in gradients])

    @torch.no_grad()
    def apply_gradient(self, gradient: Tensor, step: int) -> dict[str, Tensor]:
        """Average the flat `gradient` over processes, clip its norm, and update the parameters."""
        gradient = average_gradient(gradient, self.name)
        gradient_norm = gradient.norm()
        require_finite(
            gradient_norm, lambda: f"The {self.name}'s gradient is not finite at step {step:,}"
        )
        gradient = gradient / (gradient_norm / self.max_grad_norm).clamp(min=1.0)
        segments = gradient.split([weight.numel() for weight in self.parameters])
        gradients = list(map(Tensor.view_as, segments, self.parameters, strict=True))
        apply_step = self._apply_soap if self.bases else self._apply_adam
        apply_step(self.parameters, gradients, step)
        return {f"{self.name}_grad_norm": gradient_norm}

    def refresh_bases(self) -> None:
        """Recompute SOAP's eigenbases if that is due. This waits for the device."""
        if self.bases:
            step_count = self.get_step_count()
            for basis, *moments in zip(self.bases, self.exp_avgs, self.exp_avg_sqs, strict=True):
                basis.refresh_if_due(step_count, *moments)

    def _apply_adam(self, weights: Sequence[Tensor], gradients: list[Tensor], step: int) -> None:
        adam(
            list(weights),
            gradients,
            self.exp_avgs,
            self.exp_avg_sqs,
            [],
            self.step_counts,
            fused=True,
            amsgrad=False,
            beta1=0.9,
            beta2=self.beta2,
            lr=self.get_learning_rate(step),
            weight_decay=0.0,
            eps=1e-8,
            maximize=False,
        )

    def _apply_soap(self, weights: Sequence[Tensor], gradients: list[Tensor], step: int) -> None:
        updates = [torch.zeros_like(weight) for weight in weights]
        projected_gradients = list(map(Eigenbasis.project, self.bases, gradients, strict=True))
        self._apply_adam(updates, projected_gradients, step)
        for basis, weight, update, gradient in zip(
            self.bases, weights, updates, gradients, strict=True
        ):
            weight.add_(basis.project_back(update))
            basis.update_covariances(gradient)
        if not self.defers_refresh:
            self.refresh_bases()

    def state_dict(self) -> dict[str, Any]:
        bases = {f"basis_{index}": basis.state_dict() for index, basis in enumerate(self.bases)}
        return super().state_dict() | bases

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        for index, basis in enumerate(self.bases):
            basis.load_state_dict(state[f"basis_{index}"])
