import io
from functools import partial
from pathlib import Path

import pytest
import torch
import yaml
from pytest import approx

from marlkit import MarlkitError
from marlkit.testing import check_env
from marlkit_soccer.env import Soccer


def are_views_equal(env, other_env, env_count=None):
    view_pairs = zip(env.observe(), other_env.observe(), strict=True)
    return all(
        field[:env_count].equal(other_field[:env_count])
        for views in view_pairs
        for field, other_field in zip(*views, strict=True)
    )


def test_soccer_satisfies_the_env_contract(game):
    check_env(partial(Soccer, game=game, max_steps=50))


@pytest.mark.parametrize("goal_direction", [1, -1])
def test_touching_a_3v3_goal_rewards_each_role_and_terminates(make_scenario, goal_direction):
    scenario = make_scenario("unity_soccer")
    scenario.set_body(0, 13.5 * goal_direction, 2, velocity=(10 * goal_direction, 0))
    scenario.step()
    winner_view, loser_view = (scenario.blue, scenario.purple)[::goal_direction]
    assert winner_view.reward.tolist() == approx([0.999, 0.999, 0.101])
    assert loser_view.reward.tolist() == approx([-0.101, -0.101, -0.999])
    assert (winner_view.stats.tolist(), loser_view.stats.tolist()) == ([1, 0, 0], [0, 0, 1])
    assert winner_view.last and winner_view.terminated and not winner_view.first

    scenario.step(action=99)  # the last row's action is ignored
    assert winner_view.first and not winner_view.last and not winner_view.terminated
    assert not winner_view.reward.any() and not loser_view.reward.any()
    assert abs(scenario.body["position"][0]).max() <= 2


def test_the_goal_reward_decreases_with_time_in_soccer_twos(make_scenario):
    scenario = make_scenario("soccer_twos")
    scenario.step(repeat=100)
    scenario.set_body(0, 14.8, 0, velocity=(10, 0))  # the ball enters the goal on tick 2
    scenario.step()
    assert scenario.blue.reward.tolist() == approx([1 - 502 / 5000] * 2)
    assert scenario.purple.reward.tolist() == [-1, -1]


@pytest.mark.parametrize(
    ("game_name", "x", "z"),
    [("unity_soccer", 13.5, 5.5), ("soccer_twos", 13, 5.5), ("strikers_vs_goalie", -14, 0)],
)
def test_hitting_a_wall_does_not_score(make_scenario, game_name, x, z):
    scenario = make_scenario(game_name)
    scenario.set_body(0, x, z, velocity=(x, 0))
    scenario.step()
    assert not scenario.blue.last
    assert abs(scenario.body["velocity"][0, 0]) < 0.9 * abs(x)


@pytest.mark.parametrize(
    ("game_name", "max_steps", "expected_blue_rewards", "expected_purple_rewards"),
    [
        ("unity_soccer", 600, [-0.001, -0.001, 0.001], [-0.001, -0.001, 0.001]),
        ("soccer_twos", 1000, [0, 0], [0, 0]),
        ("strikers_vs_goalie", 1000, [-0.001, -0.001], [0.001]),
    ],
)
def test_the_time_limit_is_a_draw_and_not_a_termination(
    make_scenario, game_name, max_steps, expected_blue_rewards, expected_purple_rewards
):
    scenario = make_scenario(game_name)
    scenario.step(repeat=max_steps - 1)
    assert not scenario.blue.last
    scenario.step()
    assert scenario.blue.last and not scenario.blue.terminated
    assert scenario.blue.stats.tolist() == scenario.purple.stats.tolist() == [0, 1, 0]
    assert (scenario.blue.reward.tolist(), scenario.purple.reward.tolist()) == (
        approx(expected_blue_rewards),
        approx(expected_purple_rewards),
    )


@pytest.mark.parametrize(("player", "action"), [(0, 7), (0, -1), (5, 5)])
def test_an_action_outside_the_roles_range_is_refused(make_scenario, player, action):
    with pytest.raises(MarlkitError, match=r"(striker|goalie)'s action must be from 0 to [46]"):
        make_scenario("unity_soccer").step(action, player)


def test_a_game_depends_on_its_seed_and_not_on_the_batch(game, run_random_steps):
    large_env, small_env, other_env = (
        Soccer(num_envs, game, max_steps=20) for num_envs in (40, 3, 3)
    )
    for env, seed in ((large_env, 7), (small_env, 7), (other_env, 8)):
        env.reset(seed)
    assert not are_views_equal(small_env, other_env)
    for actions in run_random_steps(large_env, 60):
        small_env.step([team_actions[:3] for team_actions in actions])
        assert are_views_equal(large_env, small_env, env_count=3)


def test_reset_is_independent_of_earlier_steps(game, run_random_steps):
    stepped_env, new_env = Soccer(20, game), Soccer(20, game)
    stepped_env.reset(1)
    list(run_random_steps(stepped_env, 30))
    stepped_env.reset(2)
    new_env.reset(2)
    for actions in run_random_steps(stepped_env, 30):
        new_env.step(actions)
        assert are_views_equal(stepped_env, new_env)


@pytest.mark.parametrize("state_mode", ["full", "observations"])
def test_a_restored_env_continues_bit_for_bit(game, state_mode, run_random_steps):
    env, restored_env = (Soccer(37, game, state_mode, max_steps=25) for _ in range(2))
    env.reset(0)
    list(run_random_steps(env, 40, action_repeat=5))
    buffer = io.BytesIO()
    torch.save(env.state_dict(), buffer)
    buffer.seek(0)
    restored_env.load_state_dict(torch.load(buffer, weights_only=True))
    assert are_views_equal(env, restored_env)
    for actions in run_random_steps(env, 60, action_repeat=5):
        restored_env.step(actions)
        assert are_views_equal(env, restored_env)


def test_the_saved_state_has_one_row_per_game(run_random_steps):
    env = Soccer(19)
    env.reset(0)
    list(run_random_steps(env, 3))
    state = env.state_dict()
    assert {
        len(field)
        for state_group in (state["world"], *state["views"])
        for field in state_group.values()
    } == {19}
    assert state["world"]["position"].shape == (19, 7, 2)
    assert state["world"]["ticks"].tolist() == [15] * 19
    # The first columns of the critic state are the first blue player's position, divided by 10.
    assert state["world"]["position"][:, 1] == approx(10 * env.observe()[0].state[:, :2].numpy())


def test_a_format_1_state_is_converted_to_named_fields():
    run_directory = Path(__file__).parents[2] / "fixtures/format_1/soccer_self_play"
    env_config = yaml.safe_load((run_directory / "config.yaml").read_text())["env"]
    [checkpoint_path] = run_directory.glob("checkpoints/step_*.pt")
    saved_state = torch.load(checkpoint_path)["processes"][0]["trainer"]["collector"]["env"]
    env = Soccer(4, env_config["game"], max_steps=env_config["max_steps"])
    env.load_state_dict(saved_state)
    world_state = env.state_dict()["world"]
    assert env.observe()[1].obs.equal(saved_state["_purple"]["obs"][:4])
    assert world_state["rng_states"][:, 0].equal(saved_state["_random"][:4])
    # The saved critic state repeats the first blue player's fields, scaled.
    player_features = [
        world_state["position"][:, 1] / 10,
        world_state["velocity"][:, 1] / 15,
        world_state["heading"][:, 1],
    ]
    torch.testing.assert_close(torch.cat(player_features, 1), saved_state["_blue"]["state"][:4, :6])
