"""Running statistics of returns, so that value functions learn at one scale in any units."""

import torch
from torch import Tensor

from marlkit.functional.losses import compute_masked_range, masked_mean
from marlkit.runtime.distributed import all_reduce_sum
from marlkit.state import Stateful

_MOMENT_DECAY = 0.99  # of the statistics, per rollout
_MIN_RELATIVE_VARIANCE = 1e-6  # times the mean square; float32 cannot resolve less
_MIN_VARIANCE = 1e-16


class ValueNormaliser(Stateful):
    """Maps between returns and a value network's outputs, which have mean 0 and variance 1.

    Unless `enabled`, and until the first returns are committed, both maps are the identity.
    """

    saved = ("moments", "new_moments")

    def __init__(self, enabled: bool, device: torch.device) -> None:
        self.enabled = enabled
        # Each holds a total weight, and weighted sums of the mean and of the mean square.
        self.moments = torch.zeros(3, device=device)
        self.new_moments = torch.zeros(3, device=device)
        self._compute_transform()

    def normalise(self, returns: Tensor) -> Tensor:
        return (returns - self.mean) / self.scale if self.enabled else returns

    def denormalise(self, outputs: Tensor) -> Tensor:
        return torch.addcmul(self.mean, outputs, self.scale) if self.enabled else outputs

    def record_initial_rewards(self, rewards: Tensor, mask: Tensor) -> None:
        """Record `rewards` in place of returns, if they vary and there are no statistics yet.

        Otherwise an untrained network's outputs, which the first returns include, set the scale.
        """
        if self.enabled:
            is_initial = (self.moments[0] == 0) & (compute_masked_range(rewards, mask) > 0)
            self.record_returns(rewards, mask & is_initial)

    def record_returns(self, returns: Tensor, mask: Tensor) -> None:
        """Add `returns` where `mask` is true. The maps change only at the next `commit_returns`."""
        if self.enabled:
            means = [masked_mean(values, mask) for values in (returns, returns.square())]
            self.new_moments += torch.stack([mask.any().float(), *means])

    def commit_returns(self) -> None:
        """Update the statistics from all processes. Call at the start of every update."""
        if self.enabled:
            self.moments.mul_(_MOMENT_DECAY).add_(all_reduce_sum(self.new_moments))
            self.new_moments.zero_()
            self._compute_transform()

    def _compute_transform(self) -> None:
        is_fitted = self.moments[0] > 0
        mean, mean_square = self.moments[1:] / self.moments[0]
        variance = (mean_square - mean.square()).maximum(_MIN_RELATIVE_VARIANCE * mean_square)
        self.mean = mean.where(is_fitted, 0.0)
        self.scale = variance.clamp(min=_MIN_VARIANCE).sqrt().where(is_fitted, 1.0)

    def state_dict(self) -> dict[str, Tensor]:
        return super().state_dict() if self.enabled else {}

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        self.enabled &= bool(state)  # weights saved without statistics predict raw returns
        if self.enabled:
            super().load_state_dict(state)
            self._compute_transform()
