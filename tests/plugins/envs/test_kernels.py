"""Compare the compiled envs with their reference packages, from the same states and actions."""

import pickle

import gymnasium
import numpy as np
import pytest
import torch
from mpe2 import simple_spread_v4
from scipy import stats

from marlkit import MarlkitError
from marlkit_envs.foraging import LEVEL, LOAD, MOVES, Foraging
from marlkit_envs.spread import Spread


@pytest.mark.parametrize(("agent_count", "local_ratio"), [(3, 0.5), (5, 0.2)])
def test_spread_matches_mpe2_at_every_step(agent_count, local_ratio):
    env = Spread(num_envs=1, agents=agent_count, local_ratio=local_ratio)
    reference_env = simple_spread_v4.parallel_env(N=agent_count, local_ratio=local_ratio)
    [view] = env.observe()
    rng = np.random.default_rng(0)
    collision_count = 0
    for episode in range(12):
        env.reset(episode)
        reference_env.reset(seed=episode)
        world = reference_env.unwrapped.world
        env.data.position[0] = [agent.state.p_pos for agent in world.agents]
        env.data.landmarks[0] = [landmark.state.p_pos for landmark in world.landmarks]
        while reference_env.agents:
            actions = rng.integers(5, size=agent_count)
            obs, reward, *_ = reference_env.step(
                dict(zip(reference_env.agents, actions, strict=True))
            )
            env.step([torch.tensor(actions[None])])
            np.testing.assert_allclose(view.obs[0], list(obs.values()), atol=1e-6)
            np.testing.assert_allclose(view.reward[0], list(reward.values()), atol=1e-6)
            assert view.last.item() == (not reference_env.agents)
            collision_count += len(set(reward.values())) > 1
        assert not view.terminated.item()
    assert collision_count > 5


def test_spread_initial_positions_are_uniform():
    env = Spread(num_envs=2000)
    for positions in (env.data.position, env.data.landmarks):
        assert stats.kstest(positions.ravel(), stats.uniform(-1, 2).cdf).pvalue > 0.001


def make_lbforaging(env_id, **settings):
    return gymnasium.make(f"lbforaging:{env_id}", disable_env_checker=True, **settings).unwrapped


def read_board(reference_env):
    players = [(*player.position, player.level) for player in reference_env.players]
    foods = [(*cell, reference_env.field[*cell]) for cell in np.argwhere(reference_env.field)]
    return np.array(players), np.array(
        foods + [(0, 0, 0)] * (reference_env.max_num_food - len(foods))
    )


def sample_greedy_actions(players, foods, rng):
    """Approach and load one food with probability 0.6, since random actions rarely load food."""
    food_position = foods[foods[:, LEVEL].argmax(), :2]
    distances = np.abs(players[:, None, :2] + MOVES - food_position).sum(-1)
    greedy_actions = np.where(distances[:, 0] == 1, LOAD, distances.argmin(-1))
    return np.where(
        rng.random(len(players)) < 0.6, greedy_actions, rng.integers(6, size=len(players))
    )


@pytest.mark.parametrize(
    ("env_id", "settings"),
    [
        ("Foraging-8x8-2p-2f-coop-v3", {}),
        ("Foraging-2s-8x8-2p-2f-coop-v3", {"sight": 2}),
        ("Foraging-2s-10x10-3p-3f-v3", {"size": 10, "players": 3, "foods": 3, "sight": 2}),
        ("Foraging-5x5-6p-4f-v3", {"size": 5, "players": 6, "foods": 4, "penalty": 0.1}),
    ],
)
def test_foraging_matches_lbforaging_at_every_step(env_id, settings):
    env = Foraging(num_envs=1, **settings)
    reference_env = make_lbforaging(env_id, penalty=env.data.penalty)
    [view], data = env.observe(), env.data
    rng = np.random.default_rng(0)
    termination_count = 0
    for episode in range(25):
        env.reset(episode)
        reference_env.reset(seed=episode)
        data.players[0], data.foods[0] = read_board(reference_env)
        data.total_food_level[0] = reference_env.field.sum()
        done, team_return = False, 0
        while not done:
            actions = sample_greedy_actions(data.players[0], data.foods[0], rng)
            obs, reward, done, *_ = reference_env.step(actions)
            env.step([torch.tensor(actions[None])])
            np.testing.assert_array_equal(view.obs[0], obs)
            np.testing.assert_allclose(view.reward[0], reward, atol=1e-7)
            assert view.last.item() == done
            team_return += sum(reward)
        assert view.stats.item() == pytest.approx(team_return, abs=1e-5)
        # lbforaging also reports its step limit as a termination. `Foraging` truncates.
        assert view.terminated.item() == (not reference_env.field.any())
        termination_count += view.terminated.item()
    assert termination_count > 0


@pytest.mark.parametrize("cooperative", [True, False])
def test_foraging_initial_boards_have_lbforagings_distribution(cooperative):
    num_boards = 1500
    env = Foraging(num_envs=num_boards, players=4, cooperative=cooperative)
    reference_env = make_lbforaging("Foraging-8x8-4p-2f-v3", force_coop=cooperative)
    reference_obs = np.array([reference_env.reset(seed=seed)[0][0] for seed in range(num_boards)])
    for actual, expected in zip(env.view.obs[:, 0].numpy().T, reference_obs.T, strict=True):
        assert set(actual) == set(expected)
        assert stats.ks_2samp(actual, expected, method="asymp").pvalue > 0.001


def test_foraging_rewards_sum_to_one_and_are_proportional_to_level():
    env = Foraging(num_envs=1, foods=1)
    env.data.players[0], env.data.foods[0] = [(2, 3, 1), (4, 3, 3)], [(3, 3, 4)]
    env.data.total_food_level[0] = 4
    env.step([torch.tensor([[LOAD, LOAD]])])
    assert env.view.reward.tolist() == [[0.25, 0.75]]


def test_foraging_state_does_not_depend_on_sight():
    limited_sight_env, full_sight_env = Foraging(num_envs=32, sight=1), Foraging(num_envs=32)
    assert not torch.equal(limited_sight_env.view.obs, full_sight_env.view.obs)
    assert torch.equal(limited_sight_env.view.state, full_sight_env.view.state)


@pytest.mark.parametrize(
    ("env_class", "settings", "message"),
    [
        (Foraging, {"size": 5, "players": 9}, "players=9 can occupy every interior cell"),
        (Foraging, {"size": 10**6}, "size=1000000 .* 1000$"),
        (Foraging, {"size": 1000, "players": 10**5}, "players=100000 .* 1000$"),
        (Foraging, {"foods": 10**5}, "foods=100000 .* 1000$"),
        (Foraging, {"sight": 10**30}, "sight=.* 1000$"),
        (Foraging, {"max_level": 10**12}, "max_level=.* 1000$"),
        (Foraging, {"num_envs": 10**12}, "num_envs=1000000000000 needs about"),
        (Spread, {"agents": 10**5}, "agents=100000 .* 1000$"),
        (Spread, {"max_steps": 10**30}, "max_steps=.* 1000000000$"),
    ],
)
def test_oversize_settings_are_refused_with_the_limit(env_class, settings, message):
    with pytest.raises(MarlkitError, match=message):
        env_class(**{"num_envs": 1} | settings)


@pytest.mark.parametrize("actions", [[[0, 6]], [[-1, 0]], [[0]]])
def test_actions_with_a_wrong_shape_or_range_are_refused(actions):
    with pytest.raises(MarlkitError, match="from 0 to 5"):
        Foraging(num_envs=1).step([torch.tensor(actions)])


@pytest.mark.parametrize("env_class", [Spread, Foraging])
def test_state_can_be_pickled_for_a_distributed_gather(env_class):
    env, restored_env = env_class(num_envs=3, max_steps=2), env_class(num_envs=3, max_steps=2)
    env.reset(seed=7)
    restored_env.load_state_dict(pickle.loads(pickle.dumps(env.state_dict())))
    for _ in range(5):
        for stepped_env in (env, restored_env):
            stepped_env.step([torch.ones_like(env.view.active, dtype=torch.int64)])
        assert torch.equal(restored_env.view.state, env.view.state)
