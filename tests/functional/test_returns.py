import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from marlkit import lambda_returns, rewards_for
from stub_envs import end_episode, make_rollout, make_team


def compute_returns(rollout, value, gamma=0.9, td_lambda=0.8, reward_source="own"):
    return lambda_returns(
        rewards_for(rollout.steps, reward_source), value, rollout.steps, gamma, td_lambda
    )


@pytest.mark.parametrize(
    ("terminated", "expected_returns"), [(True, [11.4832, 9.56, 3]), (False, [30.1456, 35.48, 39])]
)
@pytest.mark.parametrize("rollout_length", [3, 7])
def test_lambda_returns_match_the_reference_values_regardless_of_later_rows(
    terminated, expected_returns, rollout_length
):
    rollout = make_rollout(make_team(agents=1), rollout_length, envs=2)
    value = torch.full((rollout_length + 1, 2, 1), 1e3)
    value[:4, 0, 0] = torch.tensor([10.0, 20, 30, 40])
    rollout.steps.reward[1:4, 0, 0] = torch.tensor([1.0, 2, 3])
    end_episode(rollout, 3, 0, terminated)
    assert compute_returns(rollout, value)[:3, 0, 0].tolist() == pytest.approx(expected_returns)


def test_a_terminal_reward_is_the_target_without_bootstrapping():
    rollout = make_rollout(make_team(), length=1, envs=1)
    rollout.steps.reward[1] = 1
    end_episode(rollout, 1, 0, terminated=True)
    assert compute_returns(rollout, torch.full((2, 1, 2), 100.0)).tolist() == [[[1, 1]]]


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.integers(1, 9), st.floats(0, 1), st.floats(0, 1), st.integers(0, 999), st.data())
def test_lambda_returns_are_the_weighted_mean_of_n_step_returns(
    rollout_length, gamma, td_lambda, seed, data
):
    rollout = make_rollout(make_team(agents=1), rollout_length, envs=1, seed=seed)
    steps = rollout.steps
    for row in range(1, rollout_length + 1):
        if not steps.first[row] and data.draw(st.integers(0, 3)) == 0:
            end_episode(rollout, row, 0, data.draw(st.booleans()))
    value = steps.obs[..., 0]
    actual_returns = compute_returns(rollout, value, gamma, td_lambda)

    for start_row in rollout.valid[:, 0].nonzero()[:, 0].tolist():
        expected_return = reward_sum = 0.0
        for n, row in enumerate(range(start_row + 1, rollout_length + 1), start=1):
            reward_sum += gamma ** (n - 1) * steps.reward[row].item()
            n_step_return = reward_sum + (
                0 if steps.terminated[row] else gamma**n * value[row].item()
            )
            is_final = steps.last[row] or row == rollout_length
            expected_return += (
                td_lambda ** (n - 1) * (1 if is_final else 1 - td_lambda) * n_step_return
            )
            if is_final:
                break
        assert actual_returns[start_row].item() == pytest.approx(expected_return, abs=1e-4)


def test_the_team_reward_is_the_mean_over_its_agents():
    steps = make_rollout(make_team(agents=3), length=1, envs=1).steps
    steps.reward[1, 0] = torch.tensor([1.0, 1.0, 0.1])
    assert rewards_for(steps, "team").flatten().tolist() == pytest.approx([0.7] * 3)
    assert rewards_for(steps, "own").flatten().tolist() == pytest.approx([1, 1, 0.1])


@pytest.mark.parametrize("reward_source", ["team", "own"])
def test_an_inactive_agents_return_includes_later_team_rewards(reward_source):
    rollout = make_rollout(make_team(), length=3, envs=1)
    rollout.steps.active[1:, 0, 1] = False
    rollout.steps.reward.zero_()[3, 0, 0] = 1
    end_episode(rollout, 3, 0, terminated=True)
    returns = compute_returns(
        rollout, torch.zeros(4, 1, 2), td_lambda=1.0, reward_source=reward_source
    )
    assert returns[0, 0].tolist() == pytest.approx([0.81, 0.81])
    assert rollout.acted[:, 0, 1].tolist() == [True, False, False]
