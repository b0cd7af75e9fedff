import pytest
from pettingzoo.test import parallel_api_test, parallel_seed_test

from marlkit import MarlkitError
from marlkit_soccer.pettingzoo import parallel_env


@pytest.mark.filterwarnings("error::UserWarning")
def test_the_pettingzoo_api_and_seed_tests_pass(game):
    parallel_api_test(parallel_env(game=game, max_steps=100), num_cycles=300)
    parallel_seed_test(lambda: parallel_env(game=game))


def test_observations_are_in_their_spaces_and_all_agents_truncate_on_the_same_step(game):
    env = parallel_env(game=game, max_steps=3, render_mode="rgb_array")
    env.reset(seed=0)
    while env.agents:
        obs, _, terminated, truncated, _ = env.step(dict.fromkeys(env.agents, 0))
        assert all(agent_obs in env.observation_space(agent) for agent, agent_obs in obs.items())
        assert env.state() in env.state_space
    assert truncated == dict.fromkeys(env.possible_agents, True)
    assert not any(terminated.values())
    assert env.render().ndim == 3
    with pytest.raises(MarlkitError, match="reset"):
        env.step({})
