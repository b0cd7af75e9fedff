"""The bridge with the soccer scenes."""

from dataclasses import replace
from functools import partial

import pytest
import torch

from marlkit import Collector, Network, RandomPolicy, evaluate, open_policy
from marlkit.testing.cue_game import SoftmaxExploration
from marlkit_coma.recurrent_critics import RecurrentCounterfactual
from marlkit_opponents.frozen import Frozen
from marlkit_soccer.env import Soccer
from unity.rows import collect_steps
from unity.soccer_scene import get_behavior_name, restart_ended_fields, simulate_soccer


@pytest.mark.parametrize("game", ["unity_soccer", "soccer_twos", "strikers_vs_goalie"])
def test_a_soccer_build_has_the_simulators_teams(connect_editor, game):
    env, _ = connect_editor(partial(simulate_soccer, game=game, fields=3, max_steps=5))
    assert env.num_envs == 3
    simulator = Soccer(num_envs=1, game=game, state="observations")
    for team, simulator_team in zip(env.teams, simulator.teams, strict=True):
        renamed_roles = tuple(
            replace(role, name=get_behavior_name(role)) for role in simulator_team.roles
        )
        assert team == replace(simulator_team, roles=renamed_roles)
        assert team.state_is_obs
    assert str(env.teams[1]) in env.description
    metric_means = evaluate(env, [RandomPolicy()] * 2, episodes=9).means()
    assert metric_means["draw"] == 1


def test_the_recurrent_critic_receives_each_teams_observations_once(connect_editor):
    env, _ = connect_editor(partial(simulate_soccer, game="strikers_vs_goalie", fields=2))
    strikers, goalie = env.teams
    critic = RecurrentCounterfactual(strikers, width=8)
    assert critic.uses_opponent_obs
    assert critic.state_size == 0 < strikers.state_size
    assert strikers.opponent_obs_size == goalie.obs_size == 738

    network, opponent = Network(strikers, width=8), Frozen(env, "random", 1)
    collector = Collector(env, network, SoftmaxExploration(), opponent, chunk_length=3)
    collector.records_opponent_obs = True
    rollout = collector.collect()
    assert rollout.opponent_obs[-1].equal(env.observe()[1].obs.flatten(1))
    assert rollout.steps.state.equal(rollout.steps.obs.flatten(2))
    other_rollout = rollout._replace(opponent_obs=rollout.opponent_obs.flip(1))
    assert not critic(rollout).value.equal(critic(other_rollout).value)


def test_a_field_that_restarts_leaves_the_other_fields_unchanged():
    env, reference_env = (Soccer(num_envs=2, state="observations") for _ in range(2))
    actions = [torch.ones(2, 3, dtype=torch.int64)] * 2
    for simulator in (env, reference_env):
        simulator.reset(0)
        simulator.step(actions)
    env.observe()[0].last[0] = True
    restart_ended_fields(env, actions)
    assert env.observe()[0].first.tolist() == [True, False]
    assert collect_steps(env, 3, 1).obs[:, 1].equal(collect_steps(reference_env, 3, 1).obs[:, 1])


def test_max_sensors_drops_extra_observations(connect_editor):
    scene = partial(simulate_soccer, fields=1, extra_sensor=True)
    assert connect_editor(scene)[0].teams[0].roles[0].sensors == (264, 72, 9)
    assert connect_editor(scene, max_sensors=2)[0].teams[0].roles[0].sensors == (264, 72)


def test_unitys_policy_wins_through_the_bridge(connect_editor, unity_assets):
    env, _ = connect_editor(partial(simulate_soccer, fields=4))
    unity_policy = open_policy(unity_assets / "policies" / "today", env, team=1)
    results = evaluate(env, [RandomPolicy(), unity_policy], episodes=24, team=1)
    assert results.interval("win")[0] > 0.5
    assert results.means()["return"] > 0.5
