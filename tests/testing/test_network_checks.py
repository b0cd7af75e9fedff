"""`check_network`, and `check_critic` on recurrent critics."""

import random
from functools import partial

import pytest
import torch
from torch import nn

from marlkit import Critic, Estimate, Network, Recurrent
from marlkit.testing import ContractError, check_critic, check_network
from stub_networks import ElmanNetwork, NegatedNetwork, RegularisedEncoder, ResidualNetwork


@pytest.mark.parametrize(
    "constructor",
    [
        Network,
        partial(Network, encoder=RegularisedEncoder, shared=False, normalise_observations=True),
        partial(Network, encoder=partial(nn.LazyLinear, 4), cell="gru"),
        NegatedNetwork,
        partial(ResidualNetwork, gain=2.0),
        ElmanNetwork,
    ],
)
def test_check_network_accepts_valid_networks(constructor):
    check_network(constructor)


class FaultyNetwork(Network):
    def __init__(self, team, seed, fault):
        super().__init__(team, width=8, seed=seed)
        self.fault = fault
        self.offset = torch.rand(()) if fault == "unregistered tensor" else 0
        if fault == "unseeded":
            self.bias = nn.Parameter(torch.tensor(random.random()))

    def step(self, obs, previous_action, memory):
        scores, memory = super().step(obs, previous_action, memory)
        return scores + self.offset, memory

    def forward(self, rollout):
        if self.fault == "in place":
            rollout.steps.obs.mul_(2)
        if self.fault == "ignores memory":
            rollout = rollout._replace(memory=0 * rollout.memory)
        scores = super().forward(rollout) + self.offset
        return {
            "shape": scores[:-1],
            "detached": scores.detach(),
            "random": scores + torch.rand(()),
            "mixes envs": scores + scores.mean(1, keepdim=True),
            "forward only": 2 * scores,
            "NaN gradient": scores + (0 * scores).sqrt(),
        }.get(self.fault, scores)


@pytest.mark.parametrize(
    ("fault", "expected_message"),
    [
        ("unseeded", "same seed differ"),
        ("shape", r"`forward` .* shape \[13, 8, 3, 6\]"),
        ("in place", "modified the rollout"),
        ("detached", "Do not detach"),
        ("NaN gradient", "gradient of .* contains NaN"),
        ("random", "in eval mode"),
        ("mixes envs", "other envs"),
        ("forward only", "`step` and `forward` give different scores"),
        ("ignores memory", "`step` and `forward` give different scores"),
        ("unregistered tensor", "registered buffer"),
    ],
)
def test_check_network_reports_each_violation(fault, expected_message):
    with pytest.raises(ContractError, match=expected_message):
        check_network(partial(FaultyNetwork, fault=fault))


def test_check_network_reports_an_encoder_that_a_checkpoint_cannot_rebuild():
    constructor = partial(Network, encoder=nn.Linear(5, 4))
    with pytest.raises(ContractError, match="argument of type Linear"):
        check_network(constructor)
    check_network(constructor, rebuildable=False)


class RecurrentCritic(Critic):
    hidden_state_size = 8

    def __init__(self, team, memory_size, fault=None):
        super().__init__()
        self.encoder = nn.Linear(team.state_size, 8)
        self.recurrent = Recurrent("gru", 8)
        self.head = nn.Linear(8, 1)
        self.fault = fault

    def forward(self, rollout):
        initial_state = torch.zeros(rollout.action.shape[1], 8)
        return self.unroll(rollout, initial_state + (self.fault == "forward differs"))[0]

    def unroll(self, rollout, hidden_state):
        features, is_first = self.encoder(rollout.steps.state), rollout.steps.first
        if self.fault in ("ignores state", "forward differs"):
            is_first = torch.zeros_like(is_first)
        initial_state = 0 * hidden_state if self.fault == "ignores state" else hidden_state
        outputs, next_state = self.recurrent(features, initial_state, is_first)
        if self.fault == "state after last row":
            next_state = self.recurrent.step(features[-1], next_state)[1]
        if self.fault == "in place":
            hidden_state.zero_()
        value = self.head(outputs).expand_as(rollout.action)
        return Estimate(value, value), next_state[:, :4] if self.fault == "shape" else next_state


def test_check_critic_accepts_a_recurrent_critic():
    check_critic(RecurrentCritic)


@pytest.mark.parametrize(
    ("fault", "expected_message"),
    [
        ("shape", r"hidden state .* shape \[8, 8\]"),
        ("forward differs", "from a zero hidden state"),
        ("in place", "modified `hidden_state`"),
        ("ignores state", "Two consecutive rollouts"),
        ("state after last row", "Two consecutive rollouts"),
    ],
)
def test_check_critic_reports_each_unroll_violation(fault, expected_message):
    with pytest.raises(ContractError, match=expected_message):
        check_critic(partial(RecurrentCritic, fault=fault))
