import itertools
from functools import partial

import pytest
import torch

from marlkit import Collector, MarlkitError, Network, seeded
from marlkit.training.trainer import Trainer
from marlkit_coma.episodic import EpisodicComa
from marlkit_coma.independent_critics import RecurrentIndependentQ
from marlkit_coma.learner import Coma
from marlkit_coma.recurrent_critics import RecurrentCounterfactual, RecurrentV
from marlkit_exploration.epsilon import EpsilonFloor
from marlkit_opponents.frozen import Frozen
from marlkit_opponents.self_play import SelfPlay
from stub_envs import AgentIdEnv, FixedHorizonEnv, end_episode, make_rollout, make_team


def make_critic(team, critic_class=RecurrentCounterfactual, **settings):
    with seeded(0, "test"):
        critic = critic_class(team, width=8, **settings)
        for weight in critic.parameters():
            weight.data.normal_(std=0.5)
    return critic


def make_trainer(env, opponent, team=0, **settings):
    network = Network(env.teams[team], width=8)
    learner = Coma(
        env.teams[team], network, EpsilonFloor(), partial(RecurrentV, width=8), **settings
    )
    collector = Collector(env, network, learner.exploration, opponent, team, chunk_length=4)
    return Trainer(collector, learner, overlap=False, parallel=False)


@pytest.mark.parametrize("critic_class", [RecurrentCounterfactual, RecurrentIndependentQ])
def test_the_baseline_is_the_mean_of_q_over_the_agents_own_action(critic_class):
    team = make_team(agents=3)
    critic, rollout = make_critic(team, critic_class), make_rollout(team)
    rollout.probs[:] = torch.tensor([0.5, 0.3, 0.2])
    estimate, expected = critic(rollout), torch.zeros(rollout.action.shape)
    for agent_index, action in itertools.product(range(3), range(3)):
        modified_rollout = rollout._replace(action=rollout.action.clone())
        modified_rollout.action[..., agent_index] = action
        expected[..., agent_index] += (
            rollout.probs[..., agent_index, action]
            * critic(modified_rollout).value[..., agent_index]
        )
    torch.testing.assert_close(estimate.baseline, expected, atol=1e-4, rtol=1e-4)
    assert (estimate.value - estimate.baseline).abs().max() > 0.1


@pytest.mark.parametrize("cell_type", ["gru", "lstm"])
@pytest.mark.parametrize("critic_class", [RecurrentCounterfactual, RecurrentIndependentQ])
def test_consecutive_rollouts_give_the_values_of_one_long_rollout(critic_class, cell_type):
    team = make_team()
    critic = make_critic(team, critic_class, cell=cell_type)
    rollout = make_rollout(team, length=8, envs=3)
    end_episode(rollout, 3, 0, terminated=True)
    end_episode(rollout, 4, 1, terminated=False)
    initial_state = torch.zeros(3, critic.hidden_state_size)
    _, hidden_state = critic.unroll(rollout.map(lambda field: field[:5]), initial_state)
    estimate, _ = critic.unroll(rollout.map(lambda field: field[4:]), hidden_state)
    torch.testing.assert_close(estimate.value, critic(rollout).value[4:], atol=1e-4, rtol=1e-4)


def test_the_learner_keeps_each_envs_hidden_state_across_minibatches():
    team = make_team()
    critic_factory = partial(RecurrentV, width=8)
    learner = Coma(team, Network(team), EpsilonFloor(), critic_factory, critic_learning_rate=1e-12)
    rollout = make_rollout(team, envs=7, memory_size=learner.network.memory_size)
    learner.update(rollout, 0)
    _, expected = learner.critic.unroll(rollout, torch.zeros(7, 8))
    torch.testing.assert_close(learner.critic_state, expected, atol=1e-5, rtol=1e-5)
    assert expected.abs().max() > 0.1


@pytest.mark.parametrize("team", [0, 1])
def test_a_rollout_has_the_other_teams_observations_in_mirrored_columns_too(team):
    env = AgentIdEnv(num_envs=4, teams=2, actions=7, horizon=5)
    trainer = make_trainer(env, SelfPlay(env, 1 - team, current_share=0.5), team)
    rollout = trainer.collector.collect()
    own_obs = rollout.steps.obs.flatten(-2)
    assert rollout.opponent_obs.equal((own_obs + 1000) % 2000) and own_obs.shape[1] == 6


def test_the_other_teams_observations_are_inputs_of_the_critic_and_not_the_actor():
    env = FixedHorizonEnv(teams=2, horizon=9)
    trainer = make_trainer(env, Frozen(env, "random"))
    learner, rollout = trainer.learner, trainer.collector.collect()
    modified_rollout = rollout._replace(opponent_obs=rollout.opponent_obs + 1)
    assert learner.network(modified_rollout).equal(learner.network(rollout))
    assert (learner.critic(modified_rollout).value != learner.critic(rollout).value).all()


def test_the_episodic_learner_refuses_a_recurrent_critic():
    team = make_team()
    with pytest.raises(MarlkitError, match="cannot be recurrent"):
        EpisodicComa(
            team=team, network=Network(team), exploration=EpsilonFloor(), critic=RecurrentV
        )


def test_an_independent_critic_takes_only_the_agents_own_history():
    team = make_team()
    critic, rollout = make_critic(team, RecurrentIndependentQ), make_rollout(team)
    modified_rollout = rollout.map(torch.clone)
    modified_rollout.steps.state.add_(1)
    modified_rollout.steps.obs[1, :, 0] += 1
    has_changed = critic(modified_rollout).value != critic(rollout).value
    assert has_changed[1:3, :, 0].any(1).all()
    assert not has_changed[0].any() and not has_changed[..., 1:].any()
