"""The critic of MA-POCA (Cohen et al., arXiv 2111.05992), for teams whose size changes."""

import torch
from torch import Tensor

from marlkit import (
    AttentionPool,
    Cell,
    Count,
    Dense,
    Estimate,
    InputNormaliser,
    NonNegative,
    Recurrent,
    Rollout,
    SensorEncoder,
    TeamSpec,
    checked,
    concatenate_features,
    encode_actions,
    hidden_layers,
)
from marlkit_coma.critics import Layers
from marlkit_coma.recurrent_trunk import RecurrentCritic, unroll_sequences


class Poca(RecurrentCritic):
    """One attention network over the active agents gives the team's value and each baseline.

    The value pools an embedding of each agent's observation. Agent a's baseline pools that of its
    own observation, and embeddings of each teammate's observation and action. The `layers`, an
    optional recurrent `cell` and a head follow. An inactive agent is in no set, and its own earlier
    actions are credited through the team's value.
    """

    role_one_hot: Tensor
    subset_mask: Tensor

    @checked
    def __init__(
        self,
        team: TeamSpec,
        memory_size: int = 0,
        width: Count = 64,
        layers: Layers = ["relu"],  # noqa: B006
        cell: Cell | None = "gru",
        baseline_weight: NonNegative = 0.5,
    ) -> None:
        super().__init__()
        self.team = team
        self.baseline_weight = baseline_weight
        role_one_hot = torch.eye(len(team.slots_by_role))[team.role_indices]
        self.normaliser = InputNormaliser(team, obs=True)
        self.sensor_encoder = SensorEncoder(team.roles, width)
        self.obs_embedding = Dense(
            self.sensor_encoder.output_size + role_one_hot.shape[1], width, "relu"
        )
        self.action_embedding = Dense(
            width + team.num_actions + team.continuous_size, width, "relu"
        )
        self.pool = AttentionPool(width)
        self.decoder = hidden_layers(width, width, layers)
        self.recurrent = Recurrent(cell, width) if cell else None
        self.head = Dense(width, 1, "linear", gain=0.01)
        if self.recurrent:  # the value and each baseline have a separate hidden state
            self.hidden_state_size = (1 + team.num_agents) * self.recurrent.memory_size
        self.register_buffer("role_one_hot", role_one_hot, persistent=False)
        self.register_buffer("subset_mask", _make_subset_mask(team.num_agents), persistent=False)

    def unroll(self, rollout: Rollout, hidden_state: Tensor) -> tuple[Estimate, Tensor]:
        features = self.decoder(self._pool_agents(rollout))
        if self.recurrent:
            features, hidden_state = unroll_sequences(
                self.recurrent, features, hidden_state, rollout.steps.first
            )
        outputs = self.head(features).float().squeeze(-1)
        value = outputs[..., :1].expand_as(rollout.steps.active)
        # An inactive agent needs no baseline, so it contributes no gradient through one.
        baseline = outputs[..., 1:].where(rollout.steps.active, value.detach())
        return Estimate(value, baseline), hidden_state

    def update_normalisation(self, rollout: Rollout) -> None:
        self.normaliser.update(rollout.steps)

    def loss(self, estimate: Estimate, returns: Tensor) -> Tensor:
        baseline_loss = (estimate.baseline[:-1] - returns).square()
        return super().loss(estimate, returns) + self.baseline_weight * baseline_loss

    def _pool_agents(self, rollout: Rollout) -> Tensor:
        """Return [T+1, B, 1 + N, width]: the features of the value, then of each baseline."""
        active = rollout.steps.active
        obs, _ = self.normaliser(rollout.steps)
        encoded_obs = self.sensor_encoder(obs)
        obs_entities = self.obs_embedding(
            concatenate_features(encoded_obs, self.role_one_hot.expand(*active.shape, -1))
        )
        action_entities = self.action_embedding(
            concatenate_features(obs_entities, encode_actions(self.team, rollout))
        )
        entities = torch.cat([obs_entities, action_entities], dim=-2).flatten(0, 1)
        membership = self.subset_mask & active.repeat(1, 1, 2).flatten(0, 1)[:, None]
        pooled: Tensor = self.pool(entities, membership)
        return torch.unflatten(pooled, 0, active.shape[:2])


def _make_subset_mask(agent_count: int) -> Tensor:
    """Return bool [1 + N, 2N]: which observation entities and action entities each output pools."""
    is_own = torch.eye(agent_count, dtype=torch.bool)
    value_mask = torch.arange(2 * agent_count) < agent_count
    return torch.cat([value_mask[None], torch.cat([is_own, ~is_own], dim=1)])
