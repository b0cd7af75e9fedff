import pytest
import torch
from torch import nn

from marlkit import Mixer, Network, chosen, hidden_layers, select_best_action
from marlkit.runtime.precision import use_precision
from marlkit_exploration.epsilon import EpsilonGreedy
from marlkit_qlearning.learner import QLearner
from marlkit_qlearning.mixers import Vdn
from stub_envs import end_episode, make_rollout, make_team


class DuplexMixer(Mixer):
    """QPLEX's decomposition: summed values, plus advantages weighted by state and joint action."""

    def __init__(self, team):
        super().__init__(team)
        self.action_count = team.num_actions
        self.encoder = hidden_layers(
            team.state_size + team.num_agents * team.num_actions, 32, ["relu"]
        )
        self.head = nn.Linear(32, team.num_agents)

    def forward(self, q_values, action, steps):
        value = chosen(q_values, select_best_action(q_values, steps.legal))
        advantage = chosen(q_values, action) - value
        joint_action_one_hot = nn.functional.one_hot(action, self.action_count).flatten(-2)
        advantage_weight = self.head(
            self.encoder(torch.cat([steps.state, joint_action_one_hot], -1))
        ).abs()
        mixed_values = value + advantage + (advantage_weight - 1) * advantage.detach()
        return (mixed_values * steps.active).sum(-1, keepdim=True)


@pytest.mark.parametrize(("mixer_class", "is_representable"), [(DuplexMixer, True), (Vdn, False)])
def test_a_duplex_mixer_fits_a_payoff_that_a_sum_cannot(mixer_class, is_representable):
    payoff_matrix = torch.tensor([[8.0, -4], [-4, 6]])
    team = make_team(actions=2)
    rollout = make_rollout(team, length=1, envs=4)
    rollout.steps.obs.zero_(), rollout.steps.state.zero_()
    rollout.action[0] = torch.tensor([[0, 0], [0, 1], [1, 0], [1, 1]])
    rollout.steps.reward[1] = payoff_matrix.view(4, 1)
    for env_index in range(4):
        end_episode(rollout, 1, env_index, terminated=True)
    network = Network(team, cell=None, width=8, identity="slot")
    learner = QLearner(team, network, EpsilonGreedy(), mixer_class, gap_scale=1, learning_rate=0.02)
    for _ in range(400):
        learner.optimiser.minimise(learner.compute_loss(rollout)[0], 0)
    with use_precision("bf16"):  # `DuplexMixer.head` must work in either precision
        joint_value = learner.model.mixer(learner.model(rollout), rollout.action, rollout.steps)
    assert ((joint_value[0].view(2, 2) - payoff_matrix).abs().max() < 1) == is_representable
