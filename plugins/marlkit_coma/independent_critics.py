"""The recurrent critics of IAC and IPPO, which take only one agent's own history."""

import torch
from torch import Tensor

from marlkit import (
    Cell,
    Count,
    Dense,
    Estimate,
    InputNormaliser,
    Rollout,
    SensorEncoder,
    TeamSpec,
    checked,
    chosen,
    concatenate_features,
    encode_previous_actions,
)
from marlkit_coma.critics import Layers
from marlkit_coma.recurrent_trunk import RecurrentCritic, RecurrentTrunk


class RecurrentIndependentV(RecurrentCritic):
    """IAC-V: V of the agent's role, observations and previous actions.

    With `history=True`, the input also includes the actor's hidden state.
    """

    role_one_hot: Tensor

    @checked
    def __init__(
        self,
        team: TeamSpec,
        memory_size: int = 0,
        width: Count = 64,
        layers: Layers = ["relu", "relu"],  # noqa: B006
        cell: Cell = "gru",
        history: bool = False,
    ) -> None:
        super().__init__()
        self.team = team
        self.uses_memory = history
        role_one_hot = torch.eye(len(team.slots_by_role))[team.role_indices]
        self.register_buffer("role_one_hot", role_one_hot, persistent=False)
        self.normaliser = InputNormaliser(team, obs=True)
        self.sensor_encoder = SensorEncoder(team.roles, width)
        input_size = self.sensor_encoder.output_size + role_one_hot.shape[1]
        input_size += team.num_actions + team.continuous_size + history * memory_size
        self.trunk = RecurrentTrunk(input_size, width, layers, cell)
        self.head = Dense(width, 1 + self.sees_actions * team.num_actions, "linear", gain=0.01)
        self.hidden_state_size = team.num_agents * self.trunk.memory_size

    def unroll(self, rollout: Rollout, hidden_state: Tensor) -> tuple[Estimate, Tensor]:
        obs, _ = self.normaliser(rollout.steps)
        inputs = concatenate_features(
            self.sensor_encoder(obs),
            self.role_one_hot.expand(*obs.shape[:-1], -1),
            encode_previous_actions(self.team, rollout),
            *([rollout.memory] if self.uses_memory else []),
        )
        features, hidden_state = self.trunk(inputs, hidden_state, rollout.steps.first)
        return self.compute_estimate(rollout, self.head(features).float()), hidden_state

    def update_normalisation(self, rollout: Rollout) -> None:
        self.normaliser.update(rollout.steps)

    def compute_estimate(self, rollout: Rollout, outputs: Tensor) -> Estimate:
        """Convert the head's `outputs` [T+1, B, N, ...], of which the first is V."""
        return Estimate(outputs[..., 0], baseline=outputs[..., 0])


class RecurrentIndependentQ(RecurrentIndependentV):
    """IAC-Q: Q is V plus an action term that has mean zero under the policy."""

    sees_actions = True

    def compute_estimate(self, rollout: Rollout, outputs: Tensor) -> Estimate:
        value, scores = outputs[..., 0], outputs[..., 1:]
        advantage = chosen(scores, rollout.action) - (rollout.probs * scores).sum(-1)
        return Estimate(value + advantage, baseline=value)
