import numpy as np
import pytest
from pytest import approx

from marlkit_soccer import critic_state as layout
from marlkit_soccer.env import Soccer

BALL, OWN_GOAL, OPPONENT_GOAL, WALL, TEAMMATE, OPPONENT, MISS = range(7)


def make_expected_ray(tag, distance, feature_count=8):
    expected = np.eye(feature_count)[tag]
    expected[-1] = distance / 20
    return approx(expected, abs=1e-5)


def test_observation_and_action_sizes_match_unity():
    shapes_by_game = {
        game_name: [
            (role.sensors, role.branches)
            for team in Soccer(1, game_name).teams
            for role in team.roles
        ]
        for game_name in ("unity_soccer", "soccer_twos", "strikers_vs_goalie")
    }
    assert shapes_by_game == {
        "unity_soccer": 2 * [((112,), (7,)), ((112,), (7,)), ((112,), (5,))],
        "soccer_twos": 4 * [((264, 72), (3, 3, 3))],
        "strikers_vs_goalie": [*2 * [((231, 63), (3, 3, 3))], ((738,), (3, 3, 3))],
    }


def test_3v3_rays_are_ordered_right_to_left_and_low_before_high(make_scenario):
    scenario = make_scenario("unity_soccer")
    scenario.set_body(1, -2, 1)
    scenario.set_body(0, 3, 1)
    scenario.set_body(2, -2, 5)
    scenario.set_body(4, 0, -1)
    scenario.step()
    low_rays, high_rays = scenario.blue.obs[0].numpy().reshape(2, 7, 8)
    assert low_rays[1] == make_expected_ray(OPPONENT, 8**0.5 - 1.5)
    assert low_rays[2] == make_expected_ray(BALL, 5 - (1.38**2 - 0.12**2) ** 0.5)
    assert high_rays[2] == make_expected_ray(BALL, 5 - (1.38**2 - 1.12**2) ** 0.5)
    assert low_rays[3] == make_expected_ray(WALL, 6.1 * 2**0.5)
    assert low_rays[4] == make_expected_ray(TEAMMATE, 4 - 1.5)
    assert high_rays[4] == make_expected_ray(TEAMMATE, 4 - 1.25**0.5)


@pytest.mark.parametrize(
    ("block_rays", "x", "yaw", "expected"),
    [
        (True, 0, 90, approx(np.zeros(8))),
        (False, 0, 90, make_expected_ray(OPPONENT_GOAL, 14.37)),
        (False, 0, -90, make_expected_ray(OWN_GOAL, 14.37)),
        (False, -8, 90, make_expected_ray(MISS, 0)),
    ],
)
def test_3v3_zone_hits_are_all_zero_and_a_miss_has_zero_distance(
    make_scenario, block_rays, x, yaw, expected
):
    scenario = make_scenario("unity_soccer", zones={"block_rays": block_rays})
    scenario.set_body(1, x, 2, yaw)
    scenario.step()
    assert scenario.blue.obs[0, 16:24].numpy() == expected


def test_2v2_rays_list_right_before_left_and_a_miss_has_full_length(make_scenario):
    scenario = make_scenario("soccer_twos")
    scenario.set_body(3, 8, 0, yaw=-90)
    scenario.set_body(0, 8 - 6 * np.cos(np.radians(24)), 6 * np.sin(np.radians(24)))
    scenario.set_body(1, 11, -3)
    scenario.step()
    front_rays, rear_rays = (
        sensor_obs.reshape(3, -1, 8)[-1]
        for sensor_obs in np.split(scenario.purple.obs[0].numpy(), [264])
    )
    assert front_rays[0] == make_expected_ray(MISS, 20)
    assert front_rays[3] == make_expected_ray(BALL, 6 - (1.1242**2 - 0.25) ** 0.5)
    assert rear_rays[0] == make_expected_ray(OWN_GOAL, 17.36 - 0.5 - 8)
    assert rear_rays[1] == make_expected_ray(OPPONENT, 18**0.5 - 0.75**0.5)


def test_an_unlisted_tag_gives_only_its_distance(make_scenario):
    scenario = make_scenario("soccer_twos", roles={"SoccerTwos": {"tags": ["wall"]}})
    scenario.set_body(1, 0, 0)
    scenario.set_body(3, 4, 0)
    scenario.step()
    assert scenario.blue.obs[0, 66:69].numpy() == approx([0, 0, (4 - 0.75**0.5) / 20])


def test_stacks_are_ordered_oldest_first_and_zero_padded_at_episode_start(run_random_steps):
    env = Soccer(20, "soccer_twos", max_steps=6)
    env.reset(0)
    view = env.observe()[0]
    previous_obs = view.obs.clone()
    for _ in run_random_steps(env, 16):
        for sensor_slice in (slice(0, 264), slice(264, 336)):
            previous_stack, current_stack = (
                obs[..., sensor_slice].unflatten(-1, (3, -1)) for obs in (previous_obs, view.obs)
            )
            assert current_stack[:, :, :2].equal(
                previous_stack[:, :, 1:] * ~view.first[:, None, None, None]
            )
            assert current_stack[:, :, 2].any(-1).all()
        previous_obs = view.obs.clone()


def test_wall_distances_match_sphere_tracing(
    game, compute_wall_distance, get_body_field, run_random_steps
):
    overhead_sensor = {"angles": list(range(0, 360, 17)), "heights": [5], "stack": 1}
    role_overrides = {role: {"sensors": ["overhead"]} for role in Soccer(1, game).game.roles}
    ray_overrides = {
        "sensors": {"overhead": overhead_sensor},
        "distance_needs_tag": False,
        "radius": 0.49,
    }
    env = Soccer(32, game, roles=role_overrides, rays=ray_overrides, zones={"enabled": False})
    env.reset(0)
    list(run_random_steps(env, 40, action_repeat=8))
    position, heading = (
        get_body_field(env, field)[:, 1:2] @ [1, 1j] for field in ("position", "heading")
    )
    directions = heading * np.exp(-1j * np.radians(overhead_sensor["angles"]))
    expected = np.zeros(directions.shape)
    for _ in range(400):
        expected += compute_wall_distance(env.game.pitch, position + directions * expected) - 0.49
        expected = expected.clip(0, 20)
    actual = 20 * env.observe()[0].obs[:, 0].numpy().reshape(*expected.shape, -1)[..., -1]
    # Sphere tracing converges slowly along a wall, and rays treat the 3v3 goal's edge as square.
    assert np.mean(abs(actual - expected) < 0.01) > 0.98


def test_the_state_is_in_each_players_own_frame(make_scenario):
    scenario = make_scenario(
        "unity_soccer", player={"drag": 0, "floor_friction": 0}, ball={"drag": 0}
    )
    scenario.set_body(4, 5, 1.7, yaw=0, velocity=(0, 3))
    scenario.set_body(0, 7.4, 6, velocity=(6, 0))
    scenario.step()
    agent_state = scenario.purple.state.view(3, 50)[0].numpy()
    assert agent_state[: layout.OTHER_PLAYERS] == approx(
        [
            *(-0.5, -0.2, 0, -0.2, 0, -1, 0.5),  # the player, in purple's rotated frame
            *(0.3, 0.4, 0.4, 0),  # the ball
            *(0.987, -0.2, -1.987, -0.2),  # the player's own goal, then the opponent's goal
        ],
        abs=1e-5,
    )
    teammate_features, _, opponent_features, *_ = agent_state[layout.OTHER_PLAYERS :].reshape(
        5, layout.PLAYER_SIZE
    )
    assert teammate_features == approx([0.05, -0.8, 0, 0, -1, 0, np.hypot(2.5, 12) / 10], abs=1e-5)
    assert opponent_features == approx([-1.05, -0.8, 0, 0, 1, 0, np.hypot(13.5, 12) / 10], abs=1e-5)


def test_the_state_includes_elapsed_time_if_rewards_depend_on_it(make_scenario):
    scenario = make_scenario("soccer_twos")
    scenario.step(repeat=10)
    assert scenario.blue.state.view(2, 37)[:, -1].tolist() == approx([0.01, 0.01])


def test_the_state_can_be_the_concatenated_observations(game, run_random_steps):
    env = Soccer(5, game, state="observations")
    env.reset(0)
    list(run_random_steps(env, 3))
    for team, view in zip(env.teams, env.observe(), strict=True):
        assert (team.shared_state_size, team.agent_state_size) == (view.obs[0].numel(), 0)
        assert team.state_is_obs
        assert view.state.equal(view.obs.flatten(1))
    assert env.scripted_policy(0) is None
