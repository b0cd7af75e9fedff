"""Centralised critics that share one recurrent trunk, which runs once for the whole team."""

from typing import Any

import torch
from torch import Tensor

from marlkit import (
    Cell,
    Count,
    Dense,
    Estimate,
    MarlkitError,
    Positive,
    Rollout,
    RunningNormaliser,
    SensorEncoder,
    TeamSpec,
    checked,
    chosen,
    concatenate_features,
    encode_previous_actions,
    get_vector_mask,
)
from marlkit_coma.critics import Layers
from marlkit_coma.recurrent_trunk import RecurrentCritic, RecurrentTrunk


class RecurrentV(RecurrentCritic):
    """V of the history of the state, both teams' observations and this team's previous actions.

    The history of all observations approximates the state if the env provides none. With
    `history=True`, the input also includes the actors' hidden states.
    """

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
        self.width = width
        self.state_size = 0 if team.state_is_obs else team.state_size
        self.uses_opponent_obs = team.opponent_obs_size > 0
        self.uses_memory = history
        vector_masks = [
            torch.ones(self.state_size, dtype=torch.bool),
            get_vector_mask(team.roles).flatten(),
            get_vector_mask(team.opponent_roles).flatten(),
        ]
        self.observed_sizes = list(map(len, vector_masks))
        self.normaliser = RunningNormaliser(
            sum(self.observed_sizes), feature_mask=torch.cat(vector_masks)[None]
        )
        self.sensor_encoder = SensorEncoder(team.roles, width)
        self.opponent_encoder = SensorEncoder(team.opponent_roles, width)
        agent_input_size = self.sensor_encoder.output_size + history * memory_size
        agent_input_size += team.num_actions + team.continuous_size
        input_size = self.state_size + team.num_agents * agent_input_size
        input_size += len(team.opponent_roles) * self.opponent_encoder.output_size
        self.trunk = RecurrentTrunk(input_size, width, layers, cell)
        self.value_head = Dense(width, team.num_agents, "linear", gain=0.01)
        self.hidden_state_size = self.trunk.memory_size

    def unroll(self, rollout: Rollout, hidden_state: Tensor) -> tuple[Estimate, Tensor]:
        features = self.normaliser(self._concatenate_observed_features(rollout))
        features = self._encode_sensors(features)
        inputs = [features, encode_previous_actions(self.team, rollout).flatten(-2)]
        if self.uses_memory:
            inputs.append(rollout.memory.flatten(-2))
        team_inputs = concatenate_features(*inputs)[:, :, None]
        outputs, hidden_state = self.trunk(team_inputs, hidden_state, rollout.steps.first)
        return self.compute_estimate(rollout, outputs[:, :, 0], features), hidden_state

    def update_normalisation(self, rollout: Rollout) -> None:
        sampled_rollout = rollout.map(lambda tensor: tensor[:, : self.normaliser.max_sampled_envs])
        self.normaliser.update(self._concatenate_observed_features(sampled_rollout)[:, :, None])

    def compute_estimate(self, rollout: Rollout, trunk: Tensor, features: Tensor) -> Estimate:
        """Apply the output layers to `trunk` [T+1, B, width]. `features` is the trunk's input."""
        value = self.value_head(trunk).float()
        return Estimate(value, baseline=value)

    def _encode_sensors(self, features: Tensor) -> Tensor:
        """Replace the images and entities in `features` [T+1, B, F] with their encodings."""
        if self.sensor_encoder.is_identity and self.opponent_encoder.is_identity:
            return features
        state, obs, opponent_obs = features.split(self.observed_sizes, dim=-1)
        encodings = [self.sensor_encoder(obs.unflatten(-1, (self.team.num_agents, -1)))]
        if self.uses_opponent_obs:
            opponent_shape = (len(self.team.opponent_roles), -1)
            encodings.append(self.opponent_encoder(opponent_obs.unflatten(-1, opponent_shape)))
        return torch.cat([state, *(encoding.flatten(-2) for encoding in encodings)], dim=-1)

    def _concatenate_observed_features(self, rollout: Rollout) -> Tensor:
        """Return float32 [T+1, B, F]: the state, this team's observations, then the opponent's."""
        features = [rollout.steps.state[..., : self.state_size], rollout.steps.obs.flatten(-2)]
        if self.uses_opponent_obs:
            if rollout.opponent_obs is None:
                raise MarlkitError(
                    f"{type(self).__name__} reads the other team's observations, and this rollout "
                    "has none. Set `uses_opponent_obs = True` on the learner"
                )
            features.append(rollout.opponent_obs)
        return torch.cat(features, dim=-1)


class RecurrentCounterfactual(RecurrentV):
    """Q(s, u) = V(s) + the sum over agents a of A^a(s, u^a), where A^a has mean zero under pi^a.

    So agent a's counterfactual baseline, the mean of Q over its own action, is Q - A^a. A hidden
    layer of `action_width` computes A^a from the trunk and the agent's own observation and state
    block. `action_scale` scales A^a down, because one action explains little return variance.
    """

    sees_actions = True

    @checked
    def __init__(
        self,
        team: TeamSpec,
        memory_size: int = 0,
        action_width: Count = 32,
        action_scale: Positive = 0.1,
        **settings: Any,
    ) -> None:
        super().__init__(team, memory_size, **settings)
        self.action_scale = action_scale
        self.agent_state_size = team.agent_state_size if self.state_size else 0
        agent_feature_count = self.agent_state_size + self.sensor_encoder.output_size
        self.trunk_projection = Dense(self.width, team.num_agents * action_width, "linear", 1.0)
        self.agent_projection = Dense(agent_feature_count, action_width, "linear", 1.0)
        self.action_head = Dense(action_width, team.num_actions, "linear", gain=0.01)

    def compute_estimate(self, rollout: Rollout, trunk: Tensor, features: Tensor) -> Estimate:
        agent_count, state_end = self.team.num_agents, self.state_size
        state_blocks = features[..., state_end - agent_count * self.agent_state_size : state_end]
        obs = features[..., state_end : state_end + agent_count * self.sensor_encoder.output_size]
        agent_features = concatenate_features(
            state_blocks.unflatten(-1, (agent_count, self.agent_state_size)),
            obs.unflatten(-1, (agent_count, self.sensor_encoder.output_size)),
        )
        team_features = self.trunk_projection(trunk).unflatten(-1, (agent_count, -1))
        hidden = (self.agent_projection(agent_features) + team_features).relu()
        scores = self.action_head(hidden).float()
        advantage = chosen(scores, rollout.action) - (rollout.probs * scores).sum(-1)
        advantage = self.action_scale * advantage * rollout.steps.active
        value = self.value_head(trunk).float()
        # Add the teammates' terms only, so that the baseline is exactly independent of u^a.
        teammate_mask = 1 - torch.eye(self.team.num_agents, device=value.device)
        baseline = value + (advantage[..., None, :] * teammate_mask).sum(-1)
        return Estimate(baseline + advantage, baseline)


class RecurrentQV(RecurrentCounterfactual):
    """The same Q as `RecurrentCounterfactual`, with a separately learned V as the baseline."""

    def __init__(self, team: TeamSpec, memory_size: int = 0, **settings: Any) -> None:
        super().__init__(team, memory_size, **settings)
        self.baseline_head = Dense(self.width, team.num_agents, "linear", gain=0.01)

    def compute_estimate(self, rollout: Rollout, trunk: Tensor, features: Tensor) -> Estimate:
        q = super().compute_estimate(rollout, trunk, features).value
        return Estimate(q, baseline=self.baseline_head(trunk).float())

    def loss(self, estimate: Estimate, returns: Tensor) -> Tensor:
        return super().loss(estimate, returns) + (estimate.baseline[:-1] - returns).square()
