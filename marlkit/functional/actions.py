"""The distribution and the input encoding of a team's actions, for every action type.

Axes: N agent slots, A discrete actions, D heads, C continuous actions.
A discrete action is int64 [..., N], or [..., N, D] for a `per_branch` team.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import groupby

import torch
from torch import Tensor

from marlkit.data import NO_ACTION, Rollout, TeamSpec
from marlkit.errors import require
from marlkit.functional import distributions
from marlkit.runtime.finite_checks import require_finite

_LOG_SQRT_TAU = 0.5 * math.log(math.tau)
_UNIFORM_STD = 3**-0.5  # of the uniform distribution on [-1, 1]


@dataclass(frozen=True)
class ActionDistribution:
    """For each agent, a categorical distribution per head and an independent diagonal Gaussian.

    Attributes:
        probs: float32 [..., N, A]. Each head's columns sum to one; `sample` accepts any sum.
        mean: float32 [..., N, C], as is `std`. Columns beyond a role's own size are ignored.
        samples_uniformly: Whether `sample` draws from [-1, 1] instead of from the Gaussian.
    """

    team: TeamSpec
    probs: Tensor
    mean: Tensor
    std: Tensor
    samples_uniformly: bool = False

    @classmethod
    def from_scores(
        cls,
        team: TeamSpec,
        scores: Tensor,
        legal: Tensor,
        compute_probs: Callable[[Tensor, Tensor], Tensor] = distributions.masked_softmax,
    ) -> ActionDistribution:
        """Build from a network's `scores` [..., N, A + 2C]: logits, mean and log std.

        `compute_probs(logits, legal)`, such as an `Exploration`, is applied to each head.
        """
        logits, mean, log_std = _split_columns(team, scores)
        return cls(team, _map_heads(team, compute_probs, logits, legal), mean, log_std.exp())

    @classmethod
    def from_parameters(cls, team: TeamSpec, parameters: Tensor) -> ActionDistribution:
        """Build from a `Policy`'s output. `to_parameters` is the inverse."""
        if team.continuous_size and parameters.shape[-1] == team.num_actions:
            mean = parameters.new_zeros(*parameters.shape[:-1], team.continuous_size)
            return cls(team, parameters, mean, mean + _UNIFORM_STD, samples_uniformly=True)
        return cls(team, *_split_columns(team, parameters))

    @classmethod
    def from_rollout(cls, team: TeamSpec, rollout: Rollout) -> ActionDistribution:
        """Return the behaviour policy, which the rollout's actions were sampled from."""
        if rollout.continuous is None:
            return cls.from_parameters(team, rollout.probs)
        return cls(team, rollout.probs, rollout.continuous.mean, rollout.continuous.std)

    def to_parameters(self) -> Tensor:
        """Return a `Policy`'s output [..., N, A + 2C]: `probs`, `mean` and `std`."""
        if self.samples_uniformly or not self.team.continuous_size:
            return self.probs
        return torch.cat([self.probs, self.mean, self.std], -1)

    def to_deterministic(self, legal: Tensor) -> ActionDistribution:
        """Return the point mass on each head's most probable legal action, and on the mean."""
        return replace(
            self,
            probs=_map_heads(self.team, distributions.greedy, self.probs, legal),
            std=torch.zeros_like(self.std),
            samples_uniformly=False,
        )

    def sample(self, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        """Draw the discrete action, and the continuous action [..., N, C] before clamping."""
        sample_head = partial(distributions.sample, generator=generator)
        discrete = _map_heads(self.team, sample_head, self.probs)
        if not self.team.continuous_size:
            return discrete, self.mean
        shape, device = self.mean.shape, self.mean.device
        if self.samples_uniformly:
            continuous = 2 * distributions.draw_uniform(shape, generator, device) - 1
        else:
            noise = torch.randn(shape, generator=generator).to(device, non_blocking=True)
            continuous = self.mean.addcmul(self.std, noise)
        continuous = self._zero_padding(continuous)
        require_finite(
            continuous.sum(), lambda: "A policy returned a NaN or infinite continuous action"
        )
        return discrete, continuous

    def compute_log_prob(self, discrete: Tensor, continuous: Tensor | None = None) -> Tensor:
        """Return the log-probability [..., N] of the actions that `sample` returns."""
        head_probs = self.probs.gather(-1, _get_columns(self.team, discrete))
        log_prob = distributions.compute_safe_log(head_probs).sum(-1)
        if continuous is None or not self.team.continuous_size:
            return log_prob
        standard_score = (continuous - self.mean) / self.std
        log_density = -0.5 * standard_score.square() - self.std.log() - _LOG_SQRT_TAU
        return log_prob + self._zero_padding(log_density).sum(-1)

    def compute_entropy(self) -> Tensor:
        """Return the entropy [..., N] in nats. The Gaussian's part may be negative."""
        entropy = distributions.entropy(self.probs)  # the sum over A is the sum over the heads
        if not self.team.continuous_size:
            return entropy
        return entropy + self._zero_padding(self.std.log() + (0.5 + _LOG_SQRT_TAU)).sum(-1)

    def _zero_padding(self, values: Tensor) -> Tensor:
        sizes = tuple(role.continuous_size for role in self.team.roles)
        if min(sizes) == max(sizes):
            return values
        return values.where(_get_size_mask(sizes, values.device), 0.0)


def encode_action(team: TeamSpec, action: Tensor) -> Tensor:
    """Map an `Env.step` action to float32 [..., N, A + C]: a one-hot per head, then the values.

    The one-hot of NO_ACTION is all zeros.
    """
    discrete, continuous = team.split_action(action)
    columns = _get_columns(team, discrete.clamp(min=0))
    one_hot = continuous.new_zeros(*continuous.shape[:-1], team.num_actions)
    one_hot.scatter_(-1, columns, (discrete != NO_ACTION).view_as(columns).float())
    return torch.cat([one_hot, continuous], -1)


def encode_actions(team: TeamSpec, rollout: Rollout) -> Tensor:
    """Return the `encode_action` [T+1, B, N, A + C] of each action, as the env received it."""
    continuous = rollout.continuous.action.clamp(-1, 1) if rollout.continuous else None
    return encode_action(team, team.join_action(rollout.action, continuous))


def encode_previous_actions(team: TeamSpec, rollout: Rollout) -> Tensor:
    """Return the `encode_action` [T+1, B, N, A + C] of each row's previous action."""
    return encode_action(team, join_previous_actions(team, rollout))


def join_previous_actions(team: TeamSpec, rollout: Rollout) -> Tensor:
    """Return each row's previous action, in the format that a `Policy` receives."""
    continuous = rollout.continuous.previous_action if rollout.continuous else None
    return team.join_action(rollout.previous_action, continuous)


def _split_columns(team: TeamSpec, values: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Split [..., A + 2C] into [..., A], [..., C] and [..., C]."""
    if not (size := team.continuous_size):
        empty = values.new_empty(*values.shape[:-1], 0)
        return values, empty, empty
    require(
        values.shape[-1] == team.num_scores,
        f"A policy or network returned {values.shape[-1]} values per agent, but continuous "
        f"actions need team.num_scores={team.num_scores}",
    )
    discrete, mean, spread = values.split([team.num_actions, size, size], -1)
    return discrete, mean, spread


def _map_heads(team: TeamSpec, function: Callable[..., Tensor], *tensors: Tensor) -> Tensor:
    """Apply `function` to each head's columns of `tensors` [..., A], and concatenate the results.

    Consecutive branches of equal size share one call, on [..., branches, size].
    """
    if not team.per_branch:
        return function(*tensors)
    shapes = [(len(list(group)), size) for size, group in groupby(team.head_sizes)]
    column_groups = (tensor.split(list(map(math.prod, shapes)), -1) for tensor in tensors)
    results = [
        function(*(columns.unflatten(-1, shape) for columns in arguments))
        for shape, *arguments in zip(shapes, *column_groups, strict=True)
    ]
    return torch.cat([result.flatten(tensors[0].dim() - 1) for result in results], -1)


def _get_columns(team: TeamSpec, discrete: Tensor) -> Tensor:
    """Return the index in A of each head's action, int64 [..., N, D]."""
    if not team.per_branch:
        return discrete[..., None]
    return discrete + _get_offsets(team.head_sizes, discrete.device)


@cache
def _get_offsets(sizes: tuple[int, ...], device: torch.device) -> Tensor:
    return torch.tensor([0, *sizes[:-1]]).cumsum(0).to(device)


@cache
def _get_size_mask(sizes: tuple[int, ...], device: torch.device) -> Tensor:
    """Return bool [len(sizes), max(sizes)], whose row i is true in its first sizes[i] columns."""
    return (torch.arange(max(sizes)) < torch.tensor(sizes)[:, None]).to(device)
