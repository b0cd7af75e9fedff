"""MA-POCA's critic."""

from functools import partial

import pytest
import torch

from marlkit import Collector, Minibatch, Network, Role, TeamSpec, seeded
from marlkit.runtime.precision import use_precision
from marlkit.testing import check_critic
from marlkit_coma.poca import Poca
from marlkit_exploration.epsilon import EpsilonFloor
from marlkit_ppo.learner import Ppo
from sensor_envs import BOARD, ENTITIES, LeavingCueEnv, train_and_evaluate
from stub_envs import end_episode, make_rollout, make_team


def make_critic(team, memory_size=0):
    with seeded(0, "test"):
        critic = Poca(team, width=8)
        for weight in critic.parameters():
            weight.data.normal_(std=0.5)
    return critic


def select_slots(rollout, slots):
    steps = rollout.steps
    steps = steps._replace(obs=steps.obs[:, :, slots], active=steps.active[:, :, slots])
    return rollout._replace(steps=steps, action=rollout.action[:, :, slots])


def test_permuting_the_agents_permutes_the_baselines_and_keeps_the_value():
    team, slots = make_team(agents=4), [2, 0, 3, 1]
    critic, rollout = make_critic(team), make_rollout(team)
    rollout.steps.active[2:, 0, 1] = False
    expected, actual = critic(rollout), critic(select_slots(rollout, slots))
    torch.testing.assert_close(actual.value, expected.value, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(actual.baseline, expected.baseline[..., slots], atol=1e-4, rtol=1e-4)
    assert (expected.baseline[..., 0] != expected.baseline[..., 2]).all()


def test_a_team_with_inactive_agents_equals_the_team_without_them():
    team, slots = make_team(agents=4), [0, 2]
    rollout = make_rollout(team)
    rollout.steps.active[..., 1::2] = False
    expected = make_critic(make_team(agents=2))(select_slots(rollout, slots))
    actual = [output[..., slots] for output in make_critic(team)(rollout)]
    torch.testing.assert_close(actual, list(expected), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("per_branch", [False, True])
@pytest.mark.parametrize("action_part", ["discrete", "continuous"])
def test_an_action_changes_only_the_teammates_baselines(action_part, per_branch):
    env = LeavingCueEnv(2, branches=(2,), continuous_size=1)
    team = TeamSpec((Role("player", (2,), (2,), 1),) * 3, per_branch=per_branch)
    rollout = Collector(env, Network(env.teams[0]), EpsilonFloor(), chunk_length=1).collect()
    rollout = rollout.played()  # the first row, in which all agents are active
    if per_branch:
        rollout = rollout._replace(action=rollout.action[..., None])
    critic = make_critic(team)
    before = critic(rollout)
    if action_part == "discrete":
        rollout.action[:, :, 0] ^= 1
    else:
        rollout.continuous.action[:, :, 0] *= -1
    after = critic(rollout)
    assert after.value.equal(before.value)
    assert after.baseline[..., 0].equal(before.baseline[..., 0])
    assert (after.baseline[..., 1:] != before.baseline[..., 1:]).all()


def test_an_update_in_bf16_is_finite_when_no_agent_is_active():
    team = TeamSpec((Role("player", (2, BOARD, ENTITIES), (3,)),) * 2)
    learner = Ppo(team, Network(team, cell=None), EpsilonFloor(), Poca, epochs=1, minibatches=1)
    rollout = make_rollout(team)
    rollout.steps.active[2:] = False
    rollout.steps.obs[2:] = 0
    with use_precision("bf16"):
        metrics = learner.update(rollout, 0)
    assert 0 < metrics["critic_grad_norm"] < 100


def test_an_agent_that_leaves_bootstraps_from_the_teams_value():
    team = make_team()
    learner = Ppo(team, Network(team), EpsilonFloor(), make_critic, gamma=0.5, td_lambda=0.25)
    rollout = make_rollout(team, length=2, envs=1)
    rollout.steps.active[1:, :, 0] = False
    rollout.steps.reward[1:, 0] = torch.tensor([[1.0, 3], [0, 8]])
    end_episode(rollout, 2, 0, terminated=True)
    estimate = learner.critic(rollout)
    returns = learner.compute_returns(Minibatch(rollout, learner.critic_state), estimate)

    team_value = estimate.value[1, 0, 1].item()
    expected_returns = torch.tensor([2 + 0.5 * (0.75 * team_value + 0.25 * 8), 8])
    torch.testing.assert_close(returns, expected_returns[:, None, None].expand(2, 1, 2))
    value_error, baseline_error = (output[0] - returns[0] for output in estimate)
    advantage = learner.compute_advantages(rollout, estimate, returns)
    torch.testing.assert_close(advantage[0], -baseline_error)
    expected_loss = value_error.square() + 0.5 * baseline_error.square()
    torch.testing.assert_close(learner.critic.loss(estimate, returns)[0], expected_loss)
    assert abs(team_value) > 0.1 and (value_error - baseline_error).abs().min() > 0.01


@pytest.mark.parametrize("cell", [None, "lstm"])
def test_the_critic_satisfies_the_contract(cell):
    check_critic(partial(Poca, width=8, cell=cell))


@pytest.mark.parametrize(("branches", "continuous_size"), [((2,), 0), ((), 1), ((2,), 1)])
def test_agents_learn_from_a_reward_that_arrives_after_they_leave(branches, continuous_size):
    env = LeavingCueEnv(64, branches, continuous_size)
    network = Network(env.teams[0], cell=None, width=16, previous_action=False)
    critic = partial(Poca, width=16, cell=None)
    learner = Ppo(env.teams[0], network, EpsilonFloor(), critic, minibatches=1, learning_rate=0.02)
    # Chance is 0.5, and 0.67 if only the last agent learns.
    assert train_and_evaluate(env, learner, 30) > 0.9
