"""Standardising inputs by running statistics, so that training does not depend on their units."""

from collections.abc import Container, Sequence

import torch
from torch import Tensor, nn

from marlkit.runtime.distributed import all_reduce_max, all_reduce_sum

# A feature's standard deviation is at least this fraction of its range. That limits the gain on a
# rare binary feature, and unlike a constant epsilon it scales with the feature's unit.
_MIN_RELATIVE_STD = 0.1


class RunningNormaliser(nn.Module):
    """Computes clamp(inputs * scale + shift, -limit, limit) for float32 `inputs` [..., N, F].

    The statistics are buffers, so weight copies, checkpoints and exports include them. Until the
    first `update`, `scale` is 1 and `shift` is 0.

    Args:
        size: F, the number of features.
        groups: A group index for each of the N slots. The slots of a group share statistics.
        feature_mask: bool [N, F]. Where it is false, as for pixels, a feature is left unchanged.
    """

    limit = 5.0
    max_sampled_envs = 16  # per update; envs are iid, so more would only cost time
    count: Tensor  # [N, 1]
    mean: Tensor  # [N, F], as are the following; with `columns`, F counts only those
    variance: Tensor
    scale: Tensor
    shift: Tensor
    bounds: Tensor  # [2, N, F]: the maximum, and the negated minimum
    same_group: Tensor  # [N, N]
    columns: Tensor | None  # the features that any slot normalises; None if all slots normalise all
    column_mask: Tensor  # `feature_mask` at `columns`

    def __init__(
        self, size: int, groups: Sequence[int] = (0,), feature_mask: Tensor | None = None
    ) -> None:
        super().__init__()
        self.size = size
        columns = None
        if feature_mask is not None and not feature_mask.all():
            columns = feature_mask.any(0).nonzero()[:, 0]
            self.register_buffer("column_mask", feature_mask[:, columns], persistent=False)
        self.register_buffer("columns", columns, persistent=False)
        shape = (len(groups), size if columns is None else len(columns))
        group_indices = torch.tensor(groups)
        self.register_buffer("count", torch.zeros(len(groups), 1))
        for buffer_name in ("mean", "variance", "shift"):
            self.register_buffer(buffer_name, torch.zeros(shape))
        self.register_buffer("scale", torch.ones(shape))
        self.register_buffer("bounds", torch.full((2, *shape), -torch.inf))
        self.register_buffer(
            "same_group", group_indices[:, None] == group_indices, persistent=False
        )

    def forward(self, inputs: Tensor) -> Tensor:
        features = self._select_columns(inputs)
        outputs = torch.addcmul(self.shift, features, self.scale).clamp_(-self.limit, self.limit)
        if self.columns is None:
            return outputs
        if not len(self.columns):  # avoids copying an image
            return inputs
        return inputs.index_copy(-1, self.columns, outputs.where(self.column_mask, features))

    def get_transform(self) -> tuple[Tensor, Tensor, Tensor]:
        """Return `scale`, `shift` and `limit` for all features, each float32 [N, F]."""
        transform = torch.stack([self.scale, self.shift, torch.full_like(self.scale, self.limit)])
        if self.columns is not None:
            identity = transform.new_tensor([1, 0, torch.inf])[:, None, None]
            transform = identity.repeat(1, len(self.scale), self.size).index_copy(
                -1, self.columns, transform.where(self.column_mask, identity)
            )
        scale, shift, limit = transform
        return scale, shift, limit

    @torch.no_grad()
    def update(self, inputs: Tensor, mask: Tensor | None = None) -> None:
        """Add `inputs` [T, B, N, F] where bool `mask` [T, B, N] is true, from every process."""
        inputs = self._select_columns(inputs[:, : self.max_sampled_envs]).flatten(0, 1)
        weight = inputs.new_ones(*inputs.shape[:-1], 1)
        if mask is not None:
            weight *= mask[:, : self.max_sampled_envs].flatten(0, 1)[..., None]

        def sum_groups(values: Tensor) -> Tensor:
            return all_reduce_sum(self.same_group.float() @ values.sum(0))

        # Chan's parallel update, in two passes, so that a large mean loses no precision.
        batch_count = sum_groups(weight)
        batch_mean = sum_groups(inputs * weight) / batch_count.clamp(min=1)
        squared_deviation_sum = sum_groups((inputs - batch_mean).square_().mul_(weight))
        self.count += batch_count
        batch_fraction, mean_difference = (
            batch_count / self.count.clamp(min=1),
            batch_mean - self.mean,
        )
        self.variance.add_(batch_fraction * mean_difference.square()).mul_(1 - batch_fraction)
        self.variance += squared_deviation_sum / self.count.clamp(min=1)
        self.mean += batch_fraction * mean_difference

        mask_offset = weight.log()  # 0 where counted, and -inf where masked
        bounds = torch.stack([(mask_offset + inputs).amax(0), (mask_offset - inputs).amax(0)])
        bounds = bounds[:, None].where(self.same_group[..., None], -torch.inf).amax(2)
        self.bounds.copy_(self.bounds.maximum(all_reduce_max(bounds)))

        value_range = self.bounds.sum(0)
        scale = (self.variance + (_MIN_RELATIVE_STD * value_range).square()).rsqrt()
        self.scale.copy_(scale.where((value_range > 0) & scale.isfinite(), 1.0))
        self.shift.copy_(-self.mean * self.scale)

    def _select_columns(self, inputs: Tensor) -> Tensor:
        return inputs if self.columns is None else inputs[..., self.columns]


def remove_unsaved_normalisers(
    module: nn.Module, names: Sequence[str], state_keys: Container[str], prefix: str
) -> bool:
    """Set each normaliser in `names` to None if the state being loaded has no statistics for it.

    Such weights, as in format 1, were trained on raw inputs. Returns whether any was removed.
    """
    unsaved_names = [
        name
        for name in names
        if isinstance(getattr(module, name), RunningNormaliser)
        if f"{prefix}{name}.count" not in state_keys
    ]
    for name in unsaved_names:
        setattr(module, name, None)
    return bool(unsaved_names)
