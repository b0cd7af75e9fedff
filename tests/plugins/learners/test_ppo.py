import math

import pytest
import torch
from torch import nn

from marlkit import Collector, Critic, Estimate, Network
from marlkit.training.trainer import Trainer
from marlkit_exploration.epsilon import EpsilonFloor
from marlkit_ppo.learner import Ppo
from stub_envs import FixedHorizonEnv, end_episode, make_rollout, make_team


class TableCritic(Critic):
    """V = (10, 20, 30, 40), indexed by time step."""

    def __init__(self, team, memory_size):
        super().__init__()
        self.values = nn.Parameter(torch.tensor([10.0, 20, 30, 40]))

    def forward(self, rollout):
        value = self.values[:, None, None].expand_as(rollout.action)
        return Estimate(value, value)


def make_ppo(team, **settings):
    """Return a learner whose policy is uniform over two actions."""
    network = Network(team, cell=None, width=4)
    nn.init.zeros_(network.towers[0].head.weight)
    settings |= {"gamma": 0.9, "td_lambda": 0.8, "minibatches": 1, "normalise_advantages": False}
    return Ppo(team, network, EpsilonFloor("constant", 0), TableCritic, **settings)


def make_episode(team):
    """Return a rollout with returns (11.4832, 9.56, 3) and probability ratios (2, 1, 0.625)."""
    rollout = make_rollout(team, length=3, envs=1)
    rollout.steps.reward[1:, 0, 0] = torch.tensor([1.0, 2, 3])
    rollout.action.zero_()
    rollout.probs[:3, 0, 0] = torch.tensor([[0.25, 0.75], [0.5, 0.5], [0.8, 0.2]])
    end_episode(rollout, 3, 0, terminated=True)
    return rollout


def test_losses_and_diagnostics_match_the_reference_values():
    team = make_team(agents=1, actions=2)
    metrics = make_ppo(team, epochs=1, entropy_weight=0.1).update(make_episode(team), 0)
    returns = torch.tensor([11.4832, 9.56, 3])
    advantage = torch.tensor([1.4832, -10.44, -27])
    expected = {
        "actor_loss": -(1.2 * 1.4832 - 10.44 - 0.8 * 27) / 3 - 0.1 * math.log(2),
        "critic_loss": advantage.square().mean().item(),
        "approx_kl": (1 - math.log(2) - 0.375 - math.log(0.625)) / 3,
        "clip_fraction": 2 / 3,
        "explained_variance": 1 - (advantage.var() / returns.var()).item(),
        "advantage_variance": advantage.var(correction=0).item(),
    }
    assert {metric_name: float(metrics[metric_name]) for metric_name in expected} == pytest.approx(
        expected, rel=1e-4
    )


def test_later_epochs_reuse_the_first_epochs_advantages():
    team = make_team(agents=1, actions=2)
    ppo, advantages = make_ppo(team, epochs=3, critic_learning_rate=1.0), []
    update_actor = ppo.update_actor

    def record_advantage(rollout, policy, advantage, *arguments):
        advantages.append(advantage.flatten().tolist())
        return update_actor(rollout, policy, advantage, *arguments)

    ppo.update_actor = record_advantage
    ppo.update(make_episode(team), 0)
    assert advantages == [pytest.approx([1.4832, -10.44, -27])] * 3
    assert ppo.critic.values[2].item() == pytest.approx(27, abs=0.05)  # 3 Adam steps of size 1


@pytest.mark.parametrize(
    ("min_advantage_std", "divisor"), [(0.0, 11.67884), (5.0, 11.67884), (20.0, 40.0)]
)
def test_advantages_are_divided_by_at_least_a_fraction_of_the_reward_range(
    min_advantage_std, divisor
):
    team = make_team(agents=1, actions=2)
    learner = make_ppo(
        team, epochs=1, clip=9, entropy_weight=0, min_advantage_std=min_advantage_std
    )
    learner.normalise_advantages = True
    metrics = learner.update(make_episode(team), 0)
    centred_advantage = torch.tensor([1.4832, -10.44, -27]) + 11.9856
    expected = -(torch.tensor([2, 1, 0.625]) * centred_advantage).mean() / divisor
    assert float(metrics["actor_loss"]) == pytest.approx(float(expected), rel=1e-4)


def test_the_reward_range_decays_through_a_rollout_without_rewards():
    team = make_team(agents=1, actions=2)
    learner, rollout = make_ppo(team), make_episode(team)
    learner.update(rollout, 0)
    rollout.steps.reward.zero_()
    learner.update(rollout, 0)
    assert float(learner.reward_range) == pytest.approx(0.99 * (3 - 1))


@pytest.mark.parametrize(("is_slow", "expected_step_count"), [(False, 1), (True, 3)])
def test_by_default_only_a_slow_envs_rollouts_are_reused(is_slow, expected_step_count):
    env = FixedHorizonEnv(actions=2)
    env.slow = is_slow
    learner = make_ppo(env.teams[0], epochs=None)
    collector = Collector(env, learner.network, learner.exploration, chunk_length=3)
    Trainer(collector, learner, overlap=False, parallel=False).train_iteration()
    assert learner.actor_optimiser.get_step_count() == expected_step_count
