"""Losses and masked reductions. None of them reads a tensor on the host."""

from collections.abc import Iterator

import torch
from torch import Tensor

from marlkit.data import Rollout
from marlkit.errors import require
from marlkit.interfaces import Exploration

_MAX_LOG_RATIO = 20.0  # a Gaussian's ratio has no bound, and could overflow float32


def masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """The mean of `values` where the broadcastable `mask` is true, or zero if it is all false."""
    mask = mask.expand_as(values)
    return values.where(mask, 0.0).sum() / mask.count_nonzero().clamp(min=1)


def compute_masked_variance(values: Tensor, mask: Tensor) -> Tensor:
    """The population variance of `values` where the broadcastable `mask` is true."""
    return masked_mean((values - masked_mean(values, mask)).square(), mask)


def compute_masked_range(values: Tensor, mask: Tensor) -> Tensor:
    """The maximum minus the minimum of `values` where `mask` is true, or zero if none is."""
    maximum, minimum = values.where(mask, -torch.inf).max(), values.where(mask, torch.inf).min()
    return (maximum - minimum).clamp(min=0)


def compute_explained_variance(value: Tensor, returns: Tensor, mask: Tensor) -> Tensor:
    """1 - Var(returns - value) / Var(returns), or zero where the returns are constant."""
    variance = compute_masked_variance(returns, mask)
    return (1 - compute_masked_variance(returns - value, mask) / variance).where(variance > 0, 0.0)


def minibatches(rollout: Rollout, count: int, generator: torch.Generator) -> Iterator[Rollout]:
    """Yield `count` slices of the env axis, in random order. Envs need no shuffle: they are iid."""
    rollout_slices = rollout.split(count)
    for index in torch.randperm(len(rollout_slices), generator=generator).tolist():
        yield rollout_slices[index]


def require_differentiable(exploration: Exploration) -> None:
    """Raise `MarlkitError` unless a policy gradient can be computed through `exploration`."""
    require(
        exploration.differentiable,
        f"The exploration {type(exploration).__name__} is for Q-learners: it is not "
        "differentiable. Use one that mixes in the actor's probabilities, such as epsilon_floor",
    )


def standardise_advantages(
    advantage: Tensor, mask: Tensor, min_std: Tensor | float = 0.0
) -> tuple[Tensor, Tensor]:
    """Return `advantage` with mean 0 and variance 1 over `mask`, and its original variance.

    The divisor is at least `min_std`, so that noise is not amplified while rewards are rare. A
    single sample is returned unchanged, since centring it would give zero.
    """
    centred_advantage = advantage - masked_mean(advantage, mask)
    variance = masked_mean(centred_advantage.square(), mask)
    standardised_advantage = centred_advantage / (variance.sqrt().clamp(min=min_std) + 1e-6)
    return standardised_advantage.where(mask.count_nonzero() > 1, advantage), variance


def compute_policy_loss(
    log_prob: Tensor,
    behaviour_log_prob: Tensor,
    entropy: Tensor,
    advantage: Tensor,
    mask: Tensor,
    *,
    clip: float | None,
    entropy_weight: float,
) -> tuple[Tensor, dict[str, Tensor]]:
    """The policy gradient loss, with an entropy bonus.

    Without `clip` the loss is -A log pi(u). With it, the loss is PPO's clipped surrogate,
    -min(r A, clip(r, 1 - clip, 1 + clip) A), where r = pi(u) / pi_behaviour(u). The two have the
    same gradient at r = 1.

    Args:
        log_prob: float32 [...], log pi(u) under the current policy.
        behaviour_log_prob: float32 [...], under the policy that u was sampled from.
        entropy: float32 [...], of the current policy.
        advantage: float32 [...]. It is detached.
        mask: bool [...], the samples to average over.

    Returns:
        The 0-dim loss, and the 0-dim metrics `entropy`, `approx_kl` (the mean of r - 1 - log r)
        and, with `clip`, `clip_fraction`.
    """
    advantage = advantage.detach()
    log_ratio = (log_prob - behaviour_log_prob).clamp(max=_MAX_LOG_RATIO)
    ratio = log_ratio.where(mask, 0.0).exp()
    mean_entropy = masked_mean(entropy, mask)
    with torch.no_grad():
        metrics = {
            "entropy": mean_entropy.detach(),
            "approx_kl": masked_mean(ratio - 1 - log_ratio, mask),
        }
    if clip is None:
        objective = log_prob * advantage
    else:
        clipped_ratio = ratio.clamp(1 - clip, 1 + clip)
        objective = torch.minimum(ratio * advantage, clipped_ratio * advantage)
        metrics["clip_fraction"] = masked_mean((clipped_ratio != ratio).float(), mask)
    return -masked_mean(objective, mask) - entropy_weight * mean_entropy, metrics
