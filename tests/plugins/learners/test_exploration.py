import pytest
import torch

from marlkit import MarlkitError, sample
from marlkit_exploration.epsilon import EpsilonFloor, EpsilonGreedy


def compute_probs(exploration_class, scores, legal, epsilon):
    return exploration_class("constant", epsilon)(
        torch.tensor([scores]), torch.tensor([legal]).bool(), 0
    )


def test_epsilon_floor_distributes_epsilon_over_legal_actions_only():
    probs = compute_probs(EpsilonFloor, [2.0, 0, 5], [1, 1, 0], 0.5)
    assert probs[0].tolist() == pytest.approx([0.690, 0.310, 0], abs=5e-4)


def test_epsilon_greedy_prefers_the_best_legal_action():
    probs = compute_probs(EpsilonGreedy, [2.0, 0, 5], [1, 1, 0], 0.5)
    assert probs[0].tolist() == [0.75, 0.25, 0]


@pytest.mark.parametrize("epsilon", [0, 0.5, 1])
def test_an_illegal_action_is_never_sampled_regardless_of_its_score(epsilon):
    probs = compute_probs(EpsilonFloor, [1000.0, 0, 0], [0, 1, 1], epsilon)
    assert probs[0].tolist() == [0, 0.5, 0.5]
    sampled_actions = sample(probs.expand(20_000, 3), torch.Generator().manual_seed(0))
    assert set(sampled_actions.tolist()) == {1, 2}


def test_samples_follow_the_probabilities_and_agents_are_independent():
    probs = torch.tensor([0.2, 0.0, 0.8, 0.0]).expand(50_000, 2, 4)
    sampled_actions = sample(probs, torch.Generator().manual_seed(0))
    assert (sampled_actions.flatten().bincount() / 1e5).tolist() == pytest.approx(
        [0.2, 0, 0.8], abs=0.005
    )
    assert (sampled_actions == 0).all(-1).float().mean() == pytest.approx(0.04, abs=0.005)


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        ("constant", [1, 1, 1, 1]),
        ("linear", [1, 0.505, 0.01, 0.01]),
        ("exponential", [1, 0.1, 0.01, 0.01]),
    ],
)
def test_epsilon_follows_its_schedule(schedule, expected):
    exploration = EpsilonGreedy(schedule, start=1, end=0.01, horizon=100)
    assert [exploration.metrics(step)["epsilon"] for step in (0, 50, 100, 900)] == pytest.approx(
        expected
    )


def test_an_exponential_schedule_cannot_end_at_zero():
    with pytest.raises(MarlkitError, match="end=0"):
        EpsilonGreedy("exponential", end=0)


@pytest.mark.parametrize("exploration_class", [EpsilonFloor, EpsilonGreedy])
def test_a_nan_score_is_never_sampled_as_an_action(exploration_class):
    probs = compute_probs(exploration_class, [1.0, torch.nan, 0], [1, 1, 1], 0.1)
    with pytest.raises(MarlkitError, match="NaN"):
        sample(probs, torch.Generator())


def test_a_horizon_may_be_a_percentage_of_the_step_budget():
    exploration = EpsilonGreedy(start=1, end=0, horizon="2.5%")
    exploration.budget = 4000
    assert exploration.get_epsilon(25) == 0.75
    with pytest.raises(MarlkitError, match="horizon='half'"):
        EpsilonGreedy(horizon="half")
