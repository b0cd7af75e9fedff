import itertools

import pytest
import torch

from marlkit import MarlkitError
from marlkit_envs.matrix import MatrixGame


def make_joint_actions(num_actions):
    return torch.tensor(list(itertools.product(range(num_actions), repeat=2)))


@pytest.mark.parametrize(
    ("game_name", "expected_payoffs"),
    [
        ("climbing", [11, -30, 0, -30, 7, 0, 0, 6, 5]),
        ("penalty", [-25, 0, 10, 0, 2, 0, 10, 0, -25]),
    ],
)
def test_a_repeated_game_returns_its_payoffs_until_the_time_limit(game_name, expected_payoffs):
    env = MatrixGame(num_envs=9, game=game_name, penalty=-25)
    [view] = env.observe()
    for _ in range(25):
        assert not view.last.any()
        env.step([make_joint_actions(3)])
        assert view.reward.T.tolist() == [expected_payoffs, expected_payoffs]
    assert view.last.all()
    assert not view.terminated.any()


@pytest.mark.parametrize(
    ("first_action", "expected_payoffs"), [(0, [7, 7, 7, 7]), (1, [0, 1, 1, 8])]
)
def test_the_first_player_selects_the_second_stage_of_the_two_step_game(
    first_action, expected_payoffs
):
    env = MatrixGame(num_envs=4, game="two_step")
    [view] = env.observe()
    env.step([torch.tensor([[first_action, 0], [first_action, 1]] * 2)])
    assert not view.reward.any()
    assert (view.obs.argmax(-1) == 1 + first_action).all()
    env.step([make_joint_actions(2)])
    assert view.reward[:, 0].tolist() == expected_payoffs
    assert view.terminated.all()


def test_an_unknown_game_is_refused_with_the_choices():
    with pytest.raises(MarlkitError, match="two_step"):
        MatrixGame(num_envs=1, game="chess")
