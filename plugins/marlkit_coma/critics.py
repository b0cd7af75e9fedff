"""COMA's counterfactual critic, and the four ablation critics of the COMA paper."""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn

from marlkit import (
    Activation,
    Count,
    Critic,
    Dense,
    Estimate,
    InputNormaliser,
    Rollout,
    SensorEncoder,
    TeamSpec,
    checked,
    chosen,
    concatenate_features,
    hidden_layers,
)

Layers = Annotated[list[Activation], Field(min_length=1)]


class FeedForwardCritic(Critic):
    """An MLP shared by all agents. Subclasses define its inputs and outputs.

    If the team has images or entities, a central critic also takes every agent's encoded
    observation, unless the state has a block for each agent.
    """

    supports_per_branch_actions = True
    central = True  # whether the input is the state, rather than the actor's inputs
    agent_id_one_hot: Tensor

    @checked
    def __init__(
        self,
        team: TeamSpec,
        memory_size: int = 0,
        width: Count = 64,
        layers: Layers = ["relu", "relu"],  # noqa: B006
        history: bool = False,
        normalise_inputs: bool = True,
    ) -> None:
        super().__init__()
        self.team = team
        self.width = width
        self.layers = layers
        self.uses_memory = history or not self.central
        self.uses_obs = self.uses_memory or not team.agent_state_size
        self.sensor_encoder = SensorEncoder(team.roles if self.uses_obs else (), width)
        is_encoded = not self.sensor_encoder.is_identity
        self.uses_state = self.central and not (is_encoded and team.state_is_obs)
        self.uses_joint_obs = self.central and is_encoded and not team.agent_state_size
        self.normaliser = InputNormaliser(
            team, obs=normalise_inputs and self.uses_obs, state=normalise_inputs and self.uses_state
        )
        self.register_buffer("agent_id_one_hot", torch.eye(team.num_agents), persistent=False)
        self.build_layers(
            team.num_agents
            + self.uses_state * (team.shared_state_size + team.agent_state_size)
            + (1 + self.uses_joint_obs * team.num_agents) * self.sensor_encoder.output_size
            + self.uses_memory * memory_size
        )

    def update_normalisation(self, rollout: Rollout) -> None:
        self.normaliser.update(rollout.steps)

    def build_layers(self, input_size: int) -> None:
        self.net = self.make_mlp(input_size, 1)

    def make_mlp(self, input_size: int, output_size: int) -> nn.Module:
        head = Dense(self.width, output_size, "linear", gain=0.01)
        return nn.Sequential(hidden_layers(input_size, self.width, self.layers), head)

    def build_inputs(self, rollout: Rollout) -> list[Tensor]:
        """Return the input features [T+1, B, N, ...] that do not depend on the current actions."""
        team, batch_shape = self.team, rollout.steps.active.shape
        input_features = [self.agent_id_one_hot.expand(*batch_shape, -1)]
        obs, state = self.normaliser(rollout.steps)
        if self.uses_state:
            input_features.append(
                state[..., None, : team.shared_state_size].expand(*batch_shape, -1)
            )
            input_features.append(
                state[..., team.shared_state_size :].view(*batch_shape, team.agent_state_size)
            )
        if self.uses_obs:
            encoded_obs = self.sensor_encoder(obs)
            input_features.append(encoded_obs)
            if self.uses_joint_obs:
                joint_obs = encoded_obs.flatten(-2)[..., None, :]
                input_features.append(joint_obs.expand(*batch_shape, -1))
        if self.uses_memory:
            input_features.append(rollout.memory)
        return input_features


class CentralV(FeedForwardCritic):
    """V(s), which is also the baseline."""

    def forward(self, rollout: Rollout) -> Estimate:
        value = self.net(concatenate_features(*self.build_inputs(rollout))).float().squeeze(-1)
        return Estimate(value, baseline=value)


class IndependentV(CentralV):
    """IAC-V: V of the agent's own history."""

    central = False


class Counterfactual(FeedForwardCritic):
    """Q(s, (u^-a, .)) for all of agent a's actions in one pass, with the baseline

    sum over u' of pi^a(u') Q(s, (u^-a, u')).
    """

    sees_actions = True
    teammate_mask: Tensor

    def build_layers(self, input_size: int) -> None:
        num_agents, num_actions = self.team.num_agents, self.team.num_actions
        teammate_mask = (1 - self.agent_id_one_hot).repeat_interleave(num_actions, dim=1)
        self.register_buffer("teammate_mask", teammate_mask, persistent=False)
        self.net = self.make_mlp(
            input_size + self.central * num_agents * num_actions, 1 + num_actions
        )

    def compute_q_values(self, rollout: Rollout) -> Tensor:
        """Return Q [T+1, B, N, A]. An agent's row does not depend on its own action."""
        return self._apply_q_layers(rollout, self.build_inputs(rollout))

    def _apply_q_layers(self, rollout: Rollout, input_features: list[Tensor]) -> Tensor:
        if self.central:
            action_one_hot = torch.zeros_like(rollout.probs)
            action_one_hot.scatter_(
                -1, rollout.action[..., None], rollout.steps.active[..., None].float()
            )
            teammate_actions = action_one_hot.flatten(-2)[..., None, :] * self.teammate_mask
            input_features = [*input_features, teammate_actions]
        outputs: Tensor = self.net(concatenate_features(*input_features)).float()
        # The first output is common to all actions, so every sample also updates rare actions' Q.
        return outputs[..., :1] + outputs[..., 1:]

    def forward(self, rollout: Rollout) -> Estimate:
        q = self.compute_q_values(rollout)
        return Estimate(chosen(q, rollout.action), baseline=(rollout.probs * q).sum(-1))


class IndependentQ(Counterfactual):
    """IAC-Q: Q of the agent's own history and action, minus its mean under the policy."""

    central = False


class CentralQV(Counterfactual):
    """The same Q as COMA's, with a separately learned V(s) as its baseline."""

    def build_layers(self, input_size: int) -> None:
        super().build_layers(input_size)
        self.value_net = self.make_mlp(input_size, 1)

    def forward(self, rollout: Rollout) -> Estimate:
        input_features = self.build_inputs(rollout)
        baseline = self.value_net(concatenate_features(*input_features)).float().squeeze(-1)
        q = self._apply_q_layers(rollout, input_features)
        return Estimate(chosen(q, rollout.action), baseline)

    def loss(self, estimate: Estimate, returns: Tensor) -> Tensor:
        return super().loss(estimate, returns) + (estimate.baseline[:-1] - returns).square()
