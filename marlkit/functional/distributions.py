"""Categorical distributions over legal actions. Each is finite on a row with no legal action.

`scores`, `probs` and `values` are float32 [..., A], and `legal` is bool [..., A].
"""

import torch
from torch import Tensor

from marlkit.runtime.finite_checks import require_finite

_ILLEGAL_SCORE = -1e30  # not -inf, whose softmax is NaN on a row with no legal action
_LOG_EPSILON = 1e-20


def _mask_scores(scores: Tensor, legal: Tensor) -> Tensor:
    """Return [A, ...]: with the short action axis outermost, torch vectorises over the rows."""
    illegal_mask = (~legal).expand_as(scores).view(torch.uint8).movedim(-1, 0)
    illegal_mask = illegal_mask.to(scores.dtype, memory_format=torch.contiguous_format)
    return scores.movedim(-1, 0).add(illegal_mask, alpha=_ILLEGAL_SCORE)


def masked_softmax(scores: Tensor, legal: Tensor) -> Tensor:
    return _mask_scores(scores, legal).softmax(0).movedim(0, -1)


def uniform(legal: Tensor) -> Tensor:
    """The uniform distribution over the legal actions."""
    return masked_softmax(torch.zeros_like(legal, dtype=torch.float32), legal)


def select_best_action(scores: Tensor, legal: Tensor) -> Tensor:
    """Return the int64 [...] index of the legal action with the highest score."""
    return _mask_scores(scores, legal).max(0).indices


def greedy(scores: Tensor, legal: Tensor) -> Tensor:
    """The one-hot distribution on the best legal action. A NaN score gives a NaN probability."""
    best_score, best_action = _mask_scores(scores, legal).max(0)
    probability = torch.where(best_score.isnan(), torch.nan, 1.0).to(scores.dtype)
    return torch.zeros_like(scores).scatter_(-1, best_action[..., None], probability[..., None])


def draw_uniform(shape: torch.Size, generator: torch.Generator, device: torch.device) -> Tensor:
    """Draw float32 values in [0, 1) on `device`, from the CPU generator `generator`."""
    return torch.rand(shape, generator=generator).to(device, non_blocking=True)


def sample(probs: Tensor, generator: torch.Generator) -> Tensor:
    """Draw int64 [...] actions by inverse transform sampling. Probability zero is never drawn.

    Raises `NotFiniteError` if `probs` contains NaN or infinity.
    """
    cumulative_probs = probs.movedim(-1, 0).cumsum(0)
    total_probability = cumulative_probs[-1]
    require_finite(
        total_probability.sum(), lambda: "A policy returned NaN or infinite action probabilities"
    )
    threshold = (
        1 - draw_uniform(total_probability.shape, generator, probs.device)
    ) * total_probability  # in (0, total]
    return (cumulative_probs < threshold).sum(0)


def chosen(values: Tensor, action: Tensor) -> Tensor:
    """Gather along the action axis: `values` [..., A] and int64 `action` [...] give [...]."""
    return values.gather(-1, action[..., None]).squeeze(-1)


def compute_safe_log(probs: Tensor) -> Tensor:
    """A logarithm that is finite at probability zero."""
    return (probs + _LOG_EPSILON).log()


def entropy(probs: Tensor) -> Tensor:
    """The entropy [...] of each row, in nats."""
    return -(probs * compute_safe_log(probs)).sum(-1)
