import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

from marlkit_soccer.env import Soccer

FORWARD_ACTION = 1  # in the 3v3 game
SINGLE_TICK_OVERRIDES = {"ticks_per_step": 1}


def encode_action(forward=0, sideways=0, turn=0):
    return 9 * forward + 3 * sideways + turn


@pytest.mark.parametrize(
    ("player", "action", "velocity_change", "expected_yaw"),
    [
        (0, 0, (0, 0), 90),
        (0, 1, (2, 0), 90),
        (0, 2, (-2, 0), 90),
        (0, 3, (0, 0), 92),
        (0, 4, (0, 0), 88),
        (0, 5, (0, 1.5), 90),
        (0, 6, (0, -1.5), 90),
        (2, 3, (0, -2), 90),
        (2, 4, (0, 2), 90),
    ],
)
def test_3v3_actions_follow_unitys_table(
    make_scenario, player, action, velocity_change, expected_yaw
):
    scenario = make_scenario("unity_soccer", **SINGLE_TICK_OVERRIDES)
    scenario.set_body(1 + player, -12 if player == 2 else -5, 3)
    scenario.step(action, player)
    expected_velocity = 0.94 * np.array(velocity_change) - 0.118 * np.sign(velocity_change)
    assert scenario.body["velocity"][1 + player] == approx(expected_velocity, abs=1e-5)
    assert np.degrees(np.arctan2(*scenario.body["heading"][1 + player])) == approx(expected_yaw)


@pytest.mark.parametrize(
    ("game_name", "action", "velocity_change", "expected_yaw"),
    [
        ("soccer_twos", encode_action(forward=1, turn=1), (2, 0), 88),
        ("soccer_twos", encode_action(forward=2, turn=2), (-2, 0), 92),
        ("soccer_twos", encode_action(sideways=1), (0, -0.6), 90),
        ("soccer_twos", encode_action(forward=1, sideways=2), (0, 0.6), 90),
        ("strikers_vs_goalie", encode_action(forward=1), (2.6, 0), 90),
    ],
)
def test_a_push_precedes_the_turn_and_sideways_overrides_forward(
    make_scenario, game_name, action, velocity_change, expected_yaw
):
    scenario = make_scenario(game_name, **SINGLE_TICK_OVERRIDES)
    scenario.set_body(1, -5, 3)
    scenario.step(action)
    expected_velocity = 0.94 * np.array(velocity_change) - 0.069 * np.sign(velocity_change)
    assert scenario.body["velocity"][1] == approx(expected_velocity, abs=1e-5)
    assert np.degrees(np.arctan2(*scenario.body["heading"][1])) == approx(expected_yaw)


@pytest.mark.parametrize(
    ("game_name", "player", "action", "expected_speed"),
    [
        ("unity_soccer", 0, FORWARD_ACTION, 10),
        ("unity_soccer", 0, 0, 0),
        ("soccer_twos", 0, encode_action(forward=1), 40 / 3),
        ("soccer_twos", 0, encode_action(forward=1, sideways=1), 40 / 3),
        ("soccer_twos", 0, encode_action(sideways=1), 0),
        ("strikers_vs_goalie", 2, 0, 40 / 3),
    ],
)
def test_a_kick_accelerates_the_ball_along_the_contact_normal(
    make_scenario, game_name, player, action, expected_speed
):
    scenario = make_scenario(game_name, **SINGLE_TICK_OVERRIDES, player={"push": 1e-9})
    contact_distance = scenario.env.game.player.radius + scenario.env.game.ball.radius + 0.01
    scenario.set_body(1 + player, 0, 0)
    scenario.set_body(0, 0.6 * contact_distance, 0.8 * contact_distance)
    scenario.step(action, player)
    assert scenario.body["velocity"][0] == approx(
        [0.6 * expected_speed, 0.8 * expected_speed], abs=1e-4
    )


def test_a_contact_that_began_without_a_kick_action_never_kicks(make_scenario):
    scenario = make_scenario("unity_soccer", **SINGLE_TICK_OVERRIDES, player={"push": 1e-9})
    scenario.set_body(1, 0, 0)
    scenario.set_body(0, 1.89, 0)
    scenario.step()
    scenario.step(FORWARD_ACTION, repeat=3)
    assert scenario.body["velocity"][0] == approx([0, 0])


@pytest.mark.parametrize(("initial_speed", "expected_velocity"), [(10, -0.8 * 9.8), (2, 0)])
def test_the_ball_bounces_only_above_a_speed_threshold(
    make_scenario, initial_speed, expected_velocity
):
    scenario = make_scenario("soccer_twos", **SINGLE_TICK_OVERRIDES)
    scenario.set_body(0, 0, 7.508 - 0.6242 - 0.01, velocity=(0, initial_speed))
    scenario.step()
    assert scenario.body["velocity"][0] == approx([0, expected_velocity], abs=1e-4)


def test_an_oblique_wall_impact_leaves_five_sevenths_of_the_tangential_speed(make_scenario):
    scenario = make_scenario("soccer_twos", **SINGLE_TICK_OVERRIDES)
    scenario.set_body(0, 0, 7.508 - 0.6242 - 0.01, velocity=(5, 10))
    scenario.step()
    assert scenario.body["velocity"][0, 0] == approx(4.9 * 5 / 7)
    assert abs(scenario.body["spin"][0]) == approx(4.9 * 5 / 7)


def test_a_collision_conserves_momentum(make_scenario):
    scenario = make_scenario("soccer_twos", **SINGLE_TICK_OVERRIDES, player={"floor_friction": 0})
    scenario.set_body(1, 0, 0, velocity=(20, 0))
    scenario.set_body(0, 1.1, 0.5)
    scenario.step()
    ball_velocity, player_velocity = scenario.body["velocity"][:2]
    assert ball_velocity[0] > 20
    assert 3 * ball_velocity + 50 * player_velocity == approx([50 * 20 * 0.94, 0], abs=1e-2)


def test_a_player_cannot_penetrate_a_ball_that_a_wall_blocks(make_scenario):
    scenario = make_scenario("unity_soccer")
    scenario.set_body(1, 0, 2, yaw=0)
    scenario.set_body(0, 0, 7.6 - 0.88)
    scenario.step(FORWARD_ACTION, repeat=20)
    ball_position, player_position = scenario.body["position"][:2]
    assert ball_position[1] - player_position[1] > 1.88 - 0.05


def test_a_ramp_moves_the_ball_away_from_the_wall(make_scenario):
    scenario = make_scenario("unity_soccer")
    scenario.set_body(0, 0, 7.6 - 0.88)
    scenario.step(repeat=20)
    assert scenario.body["position"][0, 1] < 7.6 - 1.5


@pytest.mark.parametrize(
    ("zones_enabled", "player", "start_x", "expected_x"),
    [(True, 0, 5, 9.5), (True, 2, -13, -10), (False, 0, 5, 13.87), (False, 2, -13, 13.87)],
)
def test_a_zone_stops_only_its_own_role(make_scenario, zones_enabled, player, start_x, expected_x):
    scenario = make_scenario("unity_soccer", zones={"enabled": zones_enabled})
    scenario.set_body(1 + player, start_x, 2)
    scenario.step(FORWARD_ACTION, player, repeat=60)
    assert scenario.body["position"][1 + player, 0] == approx(expected_x, abs=0.05)


@pytest.mark.parametrize("game_name", ["unity_soccer", "soccer_twos"])
def test_swapping_the_teams_mirrors_the_game(game_name, run_random_steps, get_body_field):
    env, swapped_env = Soccer(256, game_name), Soccer(256, game_name)
    env.reset(0)
    swapped_env.reset(0)
    player_indices = np.arange(1, env.game.num_bodies)
    body_permutation = [0, *np.roll(player_indices, len(player_indices) // 2)]
    action_batches = run_random_steps(env, 100, action_repeat=4)
    bodies, swapped_bodies = (
        soccer_env.simulator.world.bodies.to_numpy() for soccer_env in (env, swapped_env)
    )
    matches, swapped_matches = (
        soccer_env.simulator.world.matches.to_numpy() for soccer_env in (env, swapped_env)
    )
    for _ in range(100):
        swapped_bodies[:] = bodies[:, body_permutation]
        for field in ("position", "velocity", "heading", "previous_ball_contact"):
            swapped_bodies[field] *= -1
        swapped_env.observe()[0].last[:] = env.observe()[0].last
        swapped_matches[:] = matches
        swapped_matches["goal"] *= -1
        swapped_env.step(next(action_batches)[::-1])
        is_in_progress = ~env.observe()[0].first.numpy()
        position_error = abs(
            get_body_field(swapped_env, "position")
            + get_body_field(env, "position")[:, body_permutation]
        )[is_in_progress]
        # Sums of three contacts round differently, which occasionally crosses a threshold.
        assert np.mean(position_error.max((1, 2)) < 1e-3) > 0.99


@settings(max_examples=5, deadline=None)
@given(
    seed=st.integers(0, 2**32),
    action_repeat=st.integers(1, 30),
    push=st.floats(0.5, 20),
    kick=st.floats(0, 50_000),
    substeps=st.integers(1, 4),
)
def test_bodies_stay_inside_the_pitch_and_finite(
    game,
    run_random_steps,
    get_body_field,
    compute_wall_distance,
    seed,
    action_repeat,
    push,
    kick,
    substeps,
):
    env = Soccer(32, game, player={"push": push, "kick": kick}, contacts={"substeps": substeps})
    env.reset(seed)
    radii = [env.game.ball.radius] + [env.game.player.radius] * len(env.game.players)
    for _ in run_random_steps(env, 150, seed, action_repeat):
        wall_distance = compute_wall_distance(
            env.game.pitch, get_body_field(env, "position") @ [1, 1j]
        )
        # A solid goal protrudes 0.13 from its wall, and blocks only bodies between the posts.
        assert (wall_distance > np.array(radii) - 0.131).all()
        for view in env.observe():
            assert view.state.isfinite().all()
            assert ((view.obs >= 0) & (view.obs <= 1)).all()


def test_bodies_spawn_separated_stationary_and_inside_their_zones(game, get_body_field):
    env = Soccer(2048, game)
    env.reset(0)
    positions = get_body_field(env, "position") @ [1, 1j]
    radii = np.array([env.game.ball.radius] + [env.game.player.radius] * len(env.game.players))
    body_a, body_b = np.triu_indices(len(radii), 1)
    assert (
        abs(positions[:, body_a] - positions[:, body_b]) > radii[body_a] + radii[body_b] - 0.03
    ).all()
    assert not get_body_field(env, "velocity").any()
    for body_index, (team, roster_entry) in enumerate(env.game.players, start=1):
        x = positions[:, body_index].real * (1 - 2 * team)
        assert x.mean() == approx(roster_entry.x, abs=0.3)
        assert x.std() > 0.5
        if zone_plane := env.game.zones.get_plane(roster_entry.role):
            assert (abs(x + zone_plane) > 0.999).all()
