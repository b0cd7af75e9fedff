"""The mixers of IQL, VDN and QMIX."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from marlkit import (
    Count,
    InputNormaliser,
    Mixer,
    SensorEncoder,
    TeamSpec,
    TimeStep,
    checked,
    chosen,
    concatenate_features,
    hidden_layers,
    require,
)


class Independent(Mixer):
    """IQL: each agent's own Q value."""

    joint = False
    needs_state = False

    def forward(self, q_values: Tensor, action: Tensor, steps: TimeStep) -> Tensor:
        return chosen(q_values, action)


class Vdn(Mixer):
    """VDN (Sunehag et al., arXiv 1706.05296): the sum over the active agents."""

    needs_state = False

    def forward(self, q_values: Tensor, action: Tensor, steps: TimeStep) -> Tensor:
        return (chosen(q_values, action) * steps.active).sum(-1, keepdim=True)


class Qmix(Mixer):
    """QMIX (Rashid et al., arXiv 1803.11485): a mixing network generated from the state.

    Its weights are non-negative, so each agent's greedy action also maximises the team's value.
    If the team has images or entities, every agent's encoded observation is added to the state.
    """

    @checked
    def __init__(
        self,
        team: TeamSpec,
        width: Count = 32,
        hyper_width: Count = 64,
        normalise_inputs: bool = True,
    ) -> None:
        super().__init__(team)
        self.sensor_encoder = SensorEncoder(team.roles, hyper_width)
        input_size = team.state_size
        if not self.sensor_encoder.is_identity:
            self.needs_state = not team.state_is_obs
            input_size *= self.needs_state
            input_size += team.num_agents * self.sensor_encoder.output_size
        require(input_size, "QMIX needs a state, and this env has none")
        self.normaliser = InputNormaliser(
            team,
            obs=normalise_inputs and not self.sensor_encoder.is_identity,
            state=normalise_inputs and self.needs_state,
        )
        self.split_sizes = [team.num_agents * width, width, width, 1]
        self.encoder = hidden_layers(input_size, hyper_width, ["relu"])
        self.hypernetwork = nn.Linear(hyper_width, sum(self.split_sizes))

    def forward(self, q_values: Tensor, action: Tensor, steps: TimeStep) -> Tensor:
        q = chosen(q_values, action) * steps.active
        mixing_parameters = self.hypernetwork(self.encoder(self._build_inputs(steps)))
        weight_in, bias_in, weight_out, bias_out = mixing_parameters.split(self.split_sizes, dim=-1)
        weight_in = weight_in.abs().unflatten(-1, (q.shape[-1], -1))
        hidden = functional.elu((q[..., None] * weight_in).sum(-2) + bias_in)
        return torch.add((hidden * weight_out.abs()).sum(-1, keepdim=True), bias_out)

    def update_normalisation(self, steps: TimeStep) -> None:
        self.normaliser.update(steps)

    def _build_inputs(self, steps: TimeStep) -> Tensor:
        obs, state = self.normaliser.forward(steps)
        if self.sensor_encoder.is_identity:
            return state
        joint_obs: Tensor = self.sensor_encoder(obs).flatten(-2)
        return concatenate_features(state, joint_obs) if self.needs_state else joint_obs
