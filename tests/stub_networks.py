"""Custom encoders and `Network` subclasses, built from standard torch layers only."""

import torch
from torch import nn

from marlkit import Network


class RegularisedEncoder(nn.Sequential):
    """Has a frozen layer, batch normalisation, dropout and a parameter that is never used."""

    def __init__(self, obs_size, features=6):
        super().__init__(
            nn.Linear(obs_size, features).requires_grad_(False),
            nn.BatchNorm1d(features),
            nn.Dropout(0.3),
            nn.Linear(features, features),
            nn.LayerNorm(features),
        )
        self.unused = nn.Parameter(torch.ones(2))


class NegatedNetwork(Network):
    """Has the base class's weights and no others, but computes a different function."""

    def step(self, obs, previous_action, memory):
        scores, memory = super().step(obs, previous_action, memory)
        return -50 * scores, memory

    def forward(self, rollout):
        return -50 * super().forward(rollout)


class ResidualNetwork(Network):
    """Adds a linear function of the observation to the base class's scores."""

    def __init__(self, team, gain=1.0, activation=None, **settings):
        super().__init__(team, **settings)
        self.gain = gain
        self.skip = nn.Linear(team.obs_size, team.num_actions)
        self.activation = activation or nn.Identity()

    def step(self, obs, previous_action, memory):
        scores, memory = super().step(obs, previous_action, memory)
        return scores + self.gain * self.activation(self.skip(obs)), memory

    def forward(self, rollout):
        return super().forward(rollout) + self.gain * self.activation(self.skip(rollout.steps.obs))


class ElmanNetwork(Network):
    """Uses none of the base class's layers, and has its own memory layout."""

    def __init__(self, team, **settings):
        super().__init__(team, **settings)
        del self.towers
        self.memory_size = 5
        self.cell = nn.RNNCell(team.obs_size, self.memory_size)
        self.head = nn.Linear(self.memory_size, team.num_actions)

    def step(self, obs, previous_action, memory):
        memory = self.cell(obs.flatten(0, 1), memory.flatten(0, 1)).view_as(memory)
        return self.head(memory), memory

    def forward(self, rollout):
        memory, step_scores = rollout.memory[0], []
        for obs, is_first in zip(rollout.steps.obs, rollout.steps.first, strict=True):
            scores, memory = self.step(obs, None, memory * ~is_first[:, None, None])
            step_scores.append(scores)
        return torch.stack(step_scores)


def build_tanh_network(team, **settings):
    """A factory function that modifies the base class's layers, and keeps their weights."""
    network = Network(team, **settings)
    network.towers[0].encoder.append(nn.Tanh())
    return network
