import math

import pytest
import torch
from torch.distributions import Categorical, Normal

from marlkit import (
    NO_ACTION,
    ActionDistribution,
    MarlkitError,
    Role,
    TeamSpec,
    TimeStep,
    compute_policy_loss,
    encode_action,
    uniform,
)
from marlkit_exploration.epsilon import EpsilonFloor

ROLES = Role("large", (1,), (2, 4), 3), Role("small", (1,), (3,), 1)
TEAM = TeamSpec(ROLES, per_branch=True)  # A = 3 + 4, C = 3
TEAMS = {
    "joint": TeamSpec((Role("a", (1,), (2, 3)),)),
    "equal branches": TeamSpec((Role("a", (1,), (3,) * 50),), per_branch=True),
    "continuous": TeamSpec((Role("a", (1,), (), 2),)),
    "hybrid": TeamSpec(ROLES),
    "hybrid per-branch": TEAM,
}


def make_generator():
    return torch.Generator().manual_seed(0)


@pytest.mark.parametrize("team", TEAMS.values(), ids=TEAMS)
def test_log_probability_entropy_and_their_gradients_match_torch_distributions(team):
    generator, legal = make_generator(), TimeStep.allocate(team, 5).legal
    legal[0, :, 1:2] = False
    scores = torch.randn(5, team.num_agents, team.num_scores, generator=generator).requires_grad_()
    distribution = ActionDistribution.from_scores(team, scores, legal)
    with torch.no_grad():
        discrete, continuous = distribution.sample(generator)
    actual = torch.stack(
        [distribution.compute_log_prob(discrete, continuous), distribution.compute_entropy()]
    )

    expected = torch.zeros_like(actual)
    logits, mean, log_std = scores.split([team.num_actions, *[team.continuous_size] * 2], -1)
    head_logits = logits.masked_fill(~legal, -torch.inf).split(team.head_sizes, -1)
    for head, categorical in enumerate(Categorical(logits=values) for values in head_logits):
        head_action = discrete[..., head] if team.per_branch else discrete
        expected += torch.stack([categorical.log_prob(head_action), categorical.entropy()])
    for slot, role in enumerate(team.roles):
        index = slice(None), slot, slice(role.continuous_size)
        normal = Normal(mean[index], log_std[index].exp(), validate_args=False)
        terms = torch.stack([normal.log_prob(continuous[index]), normal.entropy()])
        expected[..., slot] += terms.sum(-1)

    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(values.sum(), scores) for values in (actual, expected))
    )


def test_samples_have_each_heads_frequencies_and_the_gaussians_moments():
    probs = torch.tensor([[0.25, 0.75, 0, 0.1, 0, 0.5, 0.4], [0.2, 0.3, 0.5, 1, 0, 0, 0]])
    mean, std = torch.tensor([0.5, -2, 0]), torch.tensor([0.1, 1, 0])
    parameters = torch.cat([probs, mean.expand(2, 3), std.expand(2, 3)], -1).expand(20_000, 2, -1)
    distribution = ActionDistribution.from_parameters(TEAM, parameters)
    discrete, continuous = distribution.sample(make_generator())
    frequencies = encode_action(TEAM, TEAM.join_action(discrete, continuous)).mean(0)[:, :7]
    torch.testing.assert_close(frequencies, probs, atol=0.015, rtol=0)
    assert not frequencies[probs == 0].any()
    both_frequency = (discrete[:, 0] == torch.tensor([1, 2])).all(-1).float().mean()
    assert both_frequency == pytest.approx(0.75 * 0.5, abs=0.015)  # the heads are independent
    torch.testing.assert_close(torch.std_mean(continuous[:, 0], 0), (std, mean), atol=0.03, rtol=0)
    assert not continuous[:, 1, 1:].any()  # the small role's padding


def test_a_policy_without_a_gaussian_samples_continuous_actions_uniformly():
    legal = TimeStep.allocate(TEAM, 20_000).legal
    distribution = ActionDistribution.from_parameters(TEAM, uniform(legal))
    _, continuous = distribution.sample(make_generator())
    quantiles = continuous[:, 0].quantile(torch.linspace(0, 1, 5))
    torch.testing.assert_close(quantiles, torch.linspace(-1, 1, 5), atol=0.02, rtol=0)


def test_exploration_is_applied_to_each_head():
    legal, exploration = TimeStep.allocate(TEAM, 1).legal, EpsilonFloor("constant", 0.5)
    scores = torch.zeros(1, 2, TEAM.num_scores)
    scores[..., [0, 3]] = 100
    distribution = ActionDistribution.from_scores(
        TEAM, scores, legal, lambda logits, legal: exploration(logits, legal, 0)
    )
    assert distribution.probs[0, 0].tolist() == [0.75, 0.25, 0, 0.625, 0.125, 0.125, 0.125]


def test_the_deterministic_action_is_each_heads_best_legal_one_and_the_mean():
    legal = TimeStep.allocate(TEAM, 1).legal
    scores = torch.tensor([0, 1, 2, 0, 1, 3, 2, 0.5, -0.25, 0.75, 0, 0, 0]).expand(1, 2, -1)
    distribution = ActionDistribution.from_scores(TEAM, scores, legal).to_deterministic(legal)
    discrete, continuous = distribution.sample(make_generator())
    assert discrete.tolist() == [[[1, 2], [2, 0]]]
    assert continuous.tolist() == [[[0.5, -0.25, 0.75], [0.5, 0, 0]]]


def test_an_encoded_action_is_a_one_hot_per_head_and_the_continuous_values():
    action = torch.tensor([[0.5, -1, 0.25, 1, 3], [0, 0, 0, NO_ACTION, NO_ACTION]])
    assert encode_action(TEAM, action).tolist() == [[0, 1, 0, 0, 0, 0, 1, 0.5, -1, 0.25], [0] * 10]


def test_a_malformed_policy_output_is_reported():
    with pytest.raises(MarlkitError, match=r"returned 10 values.*num_scores=13"):
        ActionDistribution.from_parameters(TEAM, torch.ones(1, 2, 10))
    parameters = torch.ones(1, 2, 13).index_fill(-1, torch.tensor(7), math.nan)
    with pytest.raises(MarlkitError, match="NaN or infinite continuous action"):
        ActionDistribution.from_parameters(TEAM, parameters).sample(make_generator())


def test_a_ratio_beyond_float32_gives_a_finite_loss_and_gradient():
    log_prob, ones = torch.tensor([200.0, 0], requires_grad=True), torch.ones(2)
    loss, _ = compute_policy_loss(
        log_prob, 0 * ones, ones, -ones, ones.bool(), clip=0.2, entropy_weight=0
    )
    assert loss.isfinite()
    assert torch.autograd.grad(loss, log_prob)[0].tolist() == [0, 0.5]
