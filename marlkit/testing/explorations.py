"""The contract of an `Exploration`."""

import torch
from torch import Tensor

from marlkit.interfaces import Exploration
from marlkit.state import states_equal
from marlkit.testing.assertions import assert_contract, assert_metrics, assert_tensor

CHECKED_STEPS = (0, 1000, 10**6, 10**10)


def check_exploration(exploration: Exploration) -> None:
    """Check `exploration` on extreme scores and empty masks, early and late in a run."""
    generator = torch.Generator().manual_seed(0)
    scores = torch.randn(4, 6, 3, 5, generator=generator)
    legal = torch.rand(scores.shape, generator=generator) < 0.6
    scores[0, ..., 0], legal[0, ..., 0] = 1000, False  # the highest score is illegal
    scores[1] *= 1000
    legal[2, 0] = False

    inputs = scores.clone(), legal.clone()
    probs_by_step = [exploration(*inputs, step) for step in CHECKED_STEPS]
    assert_contract(
        states_equal(inputs, (scores, legal)), "`__call__` modified its arguments; use a copy"
    )
    for step, probs in zip(CHECKED_STEPS, probs_by_step, strict=True):
        _check_distribution(probs, legal)
        assert_contract(
            torch.equal(exploration(scores, legal, step), probs),
            "The same call gave different results. Keep no counter and sample no random numbers: "
            "depend on `step`, and return probabilities for the caller to sample",
        )
        unbatched_probs = exploration(scores[3], legal[3], step)
        assert_contract(
            unbatched_probs.shape == probs[3].shape
            and torch.allclose(unbatched_probs, probs[3], atol=1e-6),
            "A row's probabilities depend on the batch. Reduce over the last axis only",
        )
        assert_metrics("`metrics`", exploration.metrics(step))
        if exploration.differentiable:
            _check_gradient(exploration, scores, legal, step)


def _check_distribution(probs: Tensor, legal: Tensor) -> None:
    assert_tensor("The result, even where no action is legal,", probs, legal.shape)
    probs, legal = probs[legal.any(-1)], legal[legal.any(-1)]
    assert_contract(
        not probs[~legal].any(),
        "An illegal action has nonzero probability. Apply the mask before exploration",
    )
    assert_contract(
        (probs >= 0).all() and ((probs.sum(-1) - 1).abs() < 1e-4).all(),
        "Probabilities must not be negative, and must sum to 1 over the legal actions",
    )


def _check_gradient(exploration: Exploration, scores: Tensor, legal: Tensor, step: int) -> None:
    scores = scores.clone().requires_grad_()
    probs = exploration(scores, legal, step)
    assert_contract(
        probs.requires_grad, "No gradient reaches the scores. Set differentiable = False"
    )
    [gradient] = torch.autograd.grad(probs.square().sum(), scores)
    assert_tensor("The gradient of the scores", gradient, scores.shape)
