"""Exact values of the SMAX rules. benchmarks/smax_fidelity.py compares episodes with JaxMARL."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import stats

from marlkit import MarlkitError
from marlkit.testing import check_env
from marlkit_envs.drawing import BLUE, FLOOR, RED
from marlkit_envs.smax import Smax
from marlkit_envs.smax_drawing import PIXELS_PER_MAP_UNIT
from marlkit_envs.smax_units import ATTACK, EAST, MAPS, NORTH, SOUTH, STOP, UNIT_SYMBOLS, WEST

ENEMY_INDEX = 3  # the index of the first enemy on the map 3m


def make_battle(positions, num_envs=1, **settings):
    """Return the map 3m with only the units in `positions`, {index: (x, y)}, alive."""
    env = Smax(num_envs, "3m", **settings)
    env.data.health[:] = 0
    for unit_index, position in positions.items():
        env.data.position[:, unit_index], env.data.health[:, unit_index] = position, 45
    env.data.waypoint[:] = 16, 30
    return env


def step_env(env, *actions):
    """Step every env with `actions` for the first agents and STOP for the others."""
    joint_action = [*actions, STOP, STOP, STOP][:3]
    env.step([torch.tensor(joint_action).repeat(env.num_envs, 1)])
    return env.view


@pytest.mark.parametrize(
    ("action", "direction"),
    [(NORTH, (0, 1)), (EAST, (1, 0)), (SOUTH, (0, -1)), (WEST, (-1, 0)), (STOP, (0, 0))],
)
def test_a_move_lasts_half_a_second(action, direction):
    env = make_battle({0: (5, 5), ENEMY_INDEX: (25, 25)})
    step_env(env, action)
    assert_allclose(env.data.position[0, 0], 5 + 3.15 / 2 * np.array(direction), atol=1e-5)


@pytest.mark.parametrize(
    ("unit_symbol", "max_health", "damage", "cooldown", "speed", "attack_range", "sight_range"),
    [
        ("m", 45, 9, 0.61, 3.15, 5, 9),
        ("M", 125, 10, 1.07, 2.25, 6, 10),
        ("s", 160, 13, 1.87, 4.13, 6, 10),
        ("Z", 150, 8, 0.86, 3.15, 2, 9),
        ("z", 35, 5, 0.5, 4.13, 2, 8),
        ("h", 80, 12, 0.59, 3.15, 5, 9),
    ],
)
def test_each_unit_type_has_its_reference_parameters(
    unit_symbol, max_health, damage, cooldown, speed, attack_range, sight_range
):
    distance = attack_range - 0.01
    env = make_battle({0: (10, 10), 1: (25, 25), ENEMY_INDEX: (10 + distance, 10)}, num_envs=500)
    env.data.unit_type[:, :2] = UNIT_SYMBOLS.index(unit_symbol)
    env.data.health[:, 0] = max_health
    view = step_env(env, ATTACK, EAST)
    assert (env.data.health[:, ENEMY_INDEX] == 45 - damage).all()
    assert_allclose(view.reward, damage / 45 / 3, atol=1e-6)
    assert_allclose(env.data.position[:, 1, 0], 25 + speed / 2, atol=1e-4)
    assert_allclose(view.obs[:, 1, -10], 45 / max_health, atol=1e-6)
    enemy_dx = env.data.position[0, ENEMY_INDEX, 0] - 10
    assert_allclose(view.obs[0, 0, 2 * 13 + 1], enemy_dx / sight_range, atol=1e-6)
    # The attack is in the first of eight ticks, and the offset is from -1 to 2 ticks.
    cooldown_offsets = (env.data.cooldown[:, 0] - (cooldown - 7 / 16)) * 16
    assert stats.kstest(cooldown_offsets, stats.uniform(-1, 3).cdf).pvalue > 1e-3


@pytest.mark.parametrize(
    ("distance", "cooldown", "expected_health"), [(4, 7 / 16, 36), (4, 7.1 / 16, 45), (7, 0, 45)]
)
def test_an_attack_requires_range_and_an_elapsed_cooldown(distance, cooldown, expected_health):
    env = make_battle({0: (10, 10), ENEMY_INDEX: (10 + distance, 10)})
    env.data.cooldown[0, 0] = cooldown
    step_env(env, ATTACK)
    assert env.data.health[0, ENEMY_INDEX] == expected_health


@pytest.mark.parametrize(("ally_health", "expected_win"), [(10, 1), (9, 0)])
def test_the_last_kill_is_a_win_only_if_an_ally_survives(ally_health, expected_win):
    env = make_battle({0: (10, 10), ENEMY_INDEX: (14, 10)})
    env.data.health[0, 0], env.data.health[0, ENEMY_INDEX] = ally_health, 3
    view = step_env(env, ATTACK)
    assert view.terminated.item()
    assert_allclose(view.reward, np.full((1, 3), 3 / 45 / 3 + expected_win), atol=1e-6)
    assert view.stats[0, env.teams[0].stat_names.index("win")] == expected_win


def test_the_time_limit_truncates_without_a_win():
    env = make_battle({0: (5, 5), ENEMY_INDEX: (25, 25)}, max_steps=2)
    assert not step_env(env).last.item()
    view = step_env(env)
    assert (view.last.item(), view.terminated.item(), view.stats[0, 1]) == (True, False, 0)


@pytest.mark.parametrize(("walls_cause_death", "expected_health"), [(True, 0), (False, 45)])
def test_walls_stop_or_kill_a_unit(walls_cause_death, expected_health):
    env = make_battle(
        {0: (1, 5), 1: (5, 31), ENEMY_INDEX: (25, 25)}, walls_cause_death=walls_cause_death
    )
    step_env(env, WEST, NORTH)
    assert env.data.position[0, :2].tolist() == [[0, 5], [5, 32]]
    assert env.data.health[0, :2].tolist() == [expected_health] * 2


def test_only_live_units_collide():
    env = make_battle({0: (5, 5), 1: (5.25, 5), ENEMY_INDEX: (25, 25)})
    env.data.position[0, 2] = 5, 5.1
    step_env(env)
    assert_allclose(env.data.position[0, :3], [(4.75, 5), (5.5, 5), (5, 5.1)], atol=1e-5)


def test_the_enemy_attacks_the_nearest_ally_and_keeps_that_target_while_in_range():
    env = make_battle({0: (10, 13), 1: (14, 10), ENEMY_INDEX: (10, 10)})
    step_env(env)
    assert env.data.health[0, :2].tolist() == [36, 45]
    env.data.position[0, 1] = 11, 10
    step_env(env)
    assert env.data.health[0, :2].tolist() == [27, 45]
    env.data.position[0, 0], env.data.cooldown[0, ENEMY_INDEX] = (10, 15.5), 0
    step_env(env)
    assert env.data.health[0, :2].tolist() == [27, 36]


def test_the_enemy_pursues_a_random_ally_within_sight_range():
    env = make_battle({0: (8, 17), 1: (17, 8), 2: (25.1, 16), ENEMY_INDEX: (16, 16)}, num_envs=400)
    step_env(env)
    actions, action_counts = np.unique(env.data.action[:, ENEMY_INDEX], return_counts=True)
    assert actions.tolist() == [SOUTH, WEST]
    assert stats.chisquare(action_counts).pvalue > 1e-3


def test_the_enemy_moves_towards_the_point_opposite_its_initial_position():
    env = Smax(16, "3m")
    initial_position = env.data.position[:, ENEMY_INDEX:].copy()
    assert_allclose(env.data.waypoint[:, ENEMY_INDEX:], 32 - initial_position)
    step_env(env)
    assert (env.data.action[:, ENEMY_INDEX:] == WEST).all()


@pytest.fixture
def positions():
    """From agent 0, enemy 0 is within `attack_range`, and enemies 0 and 1 within `sight_range`."""
    return {
        0: (10, 10),
        1: (4, 10),
        ENEMY_INDEX: (14, 10),
        ENEMY_INDEX + 1: (10, 18),
        ENEMY_INDEX + 2: (16, 25),
    }


@pytest.mark.parametrize("see_enemy_actions", [True, False])
def test_observation_and_masks(positions, see_enemy_actions):
    env = make_battle(positions, see_enemy_actions=see_enemy_actions)
    view = step_env(env, ATTACK, NORTH)
    marine_one_hot, action_visibility = [1, 0, 0, 0, 0, 0], float(see_enemy_actions)
    cooldowns = env.data.cooldown[0] / 0.61
    expected = [
        *(1, -6 / 9, 1.575 / 9, 0, 1, 0, 0, *marine_one_hot),
        *13 * [0],  # agent 2 is dead
        *(
            0.8,
            4 / 9,
            0,
            0,
            0,
            action_visibility,
            cooldowns[ENEMY_INDEX],
            *marine_one_hot,
        ),  # attack action 7 of 7
        *(1, 0, (8 - 1.575) / 9, 0, -action_visibility, 0, 0, *marine_one_hot),
        *13 * [0],
        *(0.8, 10 / 32, 10 / 32, cooldowns[0], *marine_one_hot),
    ]
    assert_allclose(view.obs[0, 0], expected, atol=1e-5)
    assert_allclose(view.obs[0, 1, 5], 5 / 7)  # agent 0's attack action
    assert not view.obs[0, 2].any()
    assert view.active[0].tolist() == [True, True, False]
    assert view.legal[0].int().tolist() == [
        [1, 1, 1, 1, 1, 1, 0, 0],
        [1, 1, 1, 1, 1, 0, 0, 0],
        [0, 0, 0, 0, 1, 0, 0, 0],
    ]


def test_state_includes_live_units_that_no_agent_observes(positions):
    unit_features = step_env(make_battle(positions)).state.view(6, 10)
    assert_allclose(
        unit_features[ENEMY_INDEX + 2], [1, 0, (9 + 1.575) / 8, 0, 1, 0, 0, 0, 0, 0], atol=1e-5
    )
    assert not unit_features[2].any()


def test_render_draws_live_units_in_their_team_colours(positions):
    env = make_battle(positions)
    env.data.position[0, 2] = 22, 6
    frame = env.render()
    for (x, y), colour in {(4, 10): BLUE, (10, 18): RED, (22, 6): FLOOR}.items():
        row, column = (32 - y) * PIXELS_PER_MAP_UNIT + 6, x * PIXELS_PER_MAP_UNIT
        assert tuple(frame[row, column]) == colour


def test_fixed_maps_spawn_the_teams_around_opposite_points():
    data = Smax(500, "3s_vs_5z").data
    assert data.health[0].tolist() == 3 * [160] + 5 * [150]
    assert_allclose(data.position.mean(0), 3 * [(8, 16)] + 5 * [(24, 16)], atol=0.2)
    assert_allclose(data.position.std(0), 4 / 12**0.5, atol=0.15)


def test_randomised_maps_have_equal_teams_that_are_mirrored_or_surrounded():
    data = Smax(2000, "smacv2_5_units").data
    assert (data.unit_type[:, :5] == data.unit_type[:, 5:]).all()
    assert stats.chisquare(np.bincount(data.unit_type[:, :5].ravel(), minlength=6)).pvalue > 1e-3
    ally_positions, enemy_positions = data.position[:, :5] - 16, data.position[:, 5:] - 16
    is_mirrored = np.isclose(ally_positions * (-1, 1), enemy_positions, atol=1e-4).all((1, 2))
    ally_spread, enemy_spread = (
        abs(team_positions).mean((1, 2))[~is_mirrored]
        for team_positions in (ally_positions, enemy_positions)
    )
    assert is_mirrored.mean() == pytest.approx(0.5, abs=0.04)
    assert (ally_spread < enemy_spread).mean() == pytest.approx(0.5, abs=0.05)
    assert np.minimum(ally_spread, enemy_spread).max() < 2
    assert np.maximum(ally_spread, enemy_spread).mean() == pytest.approx(8, abs=0.4)


@pytest.mark.parametrize("map_name", MAPS)
def test_env_contract(map_name):
    check_env(lambda num_envs: Smax(num_envs, map_name))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"map": "5m_vs_7m"}, "map='5m_vs_7m'.*5m_vs_6m"),
        ({"max_steps": 0}, "max_steps=0"),
        ({"max_steps": 10**30}, "max_steps="),
        ({"num_envs": 10**12}, "num_envs="),
    ],
)
def test_invalid_settings_are_refused_by_name(settings, message):
    with pytest.raises(MarlkitError, match=message):
        Smax(**{"num_envs": 1} | settings)
