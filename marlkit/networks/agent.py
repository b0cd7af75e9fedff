"""The agent network: an actor's logits or a Q-learner's values, from one agent's own history.

Axes: T steps, B envs, N agent slots, O observation features, A discrete actions, C continuous
actions, H hidden state.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from functools import wraps
from typing import Annotated, Any, Literal, Self

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from marlkit.data import Role, Rollout, TeamSpec
from marlkit.functional.actions import encode_action, join_previous_actions
from marlkit.networks.encoders import EncoderSource, ObservationEncoder
from marlkit.networks.layers import Activation, Head, concatenate_features, hidden_layers
from marlkit.networks.normalisation import RunningNormaliser, remove_unsaved_normalisers
from marlkit.networks.recipes import Recipe, describe_value
from marlkit.networks.recurrent import Cell, Recurrent
from marlkit.networks.sensors import SensorEncoder, get_vector_mask
from marlkit.runtime.devices import require_memory
from marlkit.runtime.precision import autocast
from marlkit.runtime.seeding import seeded
from marlkit.state import Rebuildable
from marlkit.validation import Count, checked


class Tower(nn.Module):
    """One set of weights: an optional observation encoder, hidden layers, a cell and a head.

    `roles` has the role of each slot that uses these weights. Without a custom `encoder`, their
    image and entity sensors get the built-in one.
    """

    def __init__(
        self,
        team: TeamSpec,
        roles: Sequence[Role],
        one_hot_size: int,
        width: int,
        layers: list[Activation],
        cell: Cell | None,
        encoder: EncoderSource | None,
    ) -> None:
        super().__init__()
        self.obs_encoder = None if encoder is None else ObservationEncoder(encoder, team, width)
        has_sensor_encoder = encoder is None and any(role.structured_sensors for role in roles)
        self.sensor_encoder = SensorEncoder(roles, width) if has_sensor_encoder else None
        input_encoder = self.obs_encoder or self.sensor_encoder
        feature_count = input_encoder.output_size if input_encoder else team.obs_size
        self.encoder = hidden_layers(feature_count + one_hot_size, width, layers)
        self.recurrent = Recurrent(cell, width) if cell else None
        self.head = Head(width, team.num_actions + team.continuous_size)

    def step(self, obs: Tensor, one_hots: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        """Map one row [B, N, ...] to outputs [B, N, A + C] and the next `memory`."""
        features = self._encode_inputs(obs, one_hots)
        if self.recurrent:
            output, next_memory = self.recurrent.step(features.flatten(0, 1), memory.flatten(0, 1))
            features, memory = output.view_as(features), next_memory.view_as(memory)
        return self.head(features), memory

    def forward(self, obs: Tensor, one_hots: Tensor, memory: Tensor, first: Tensor) -> Tensor:
        """Map rows [T, B, N, ...], `memory` [B, N, H] and `first` [T, B] to [T, B, N, A + C]."""
        features = self._encode_inputs(obs, one_hots)
        if self.recurrent:
            first = first.repeat_interleave(obs.shape[2], dim=1)
            output, _ = self.recurrent(features.flatten(1, 2), memory.flatten(0, 1), first)
            features = output.view_as(features)
        scores: Tensor = self.head(features)
        return scores

    def _encode_inputs(self, obs: Tensor, one_hots: Tensor) -> Tensor:
        input_encoder = self.obs_encoder or self.sensor_encoder
        features = input_encoder(obs) if input_encoder else obs
        hidden_features: Tensor = self.encoder(concatenate_features(features, one_hots))
        return hidden_features


class Network(Rebuildable, nn.Module):
    """Scores each agent's actions from its observation, its identity and its previous action.

    The first hidden layer takes the observation (normalised if so configured, then encoded), a
    one-hot of the identity (the role in order of first appearance, or the slot), and a one-hot of
    the previous action. `conf/network/lstm.yaml` describes the settings.

    The scores are A logits, then the mean and the log standard deviation of C continuous actions.
    The standard deviation is learnt for each identity, and does not depend on the observation.

    A subclass may override `step` and `forward`, which must compute the same function.
    """

    greedy = False  # set by Q-learners, whose scores are values: select the maximum, do not sample
    one_hot_table: Tensor
    table_offsets: Tensor
    std_rows: Tensor
    _recipe: Recipe | None = None

    def __init_subclass__(cls, **options: Any) -> None:
        """Make `seed` determine the layers that a subclass creates in its own constructor."""
        super().__init_subclass__(**options)
        if constructor := vars(cls).get("__init__"):
            # One stream per inheritance level, or layers of equal shape would be identical.
            cls.__init__ = _seed_constructor(constructor, f"subclass {len(cls.__mro__)}")  # type: ignore[method-assign]

    @checked
    def __init__(
        self,
        team: TeamSpec,
        cell: Cell | None = "lstm",
        width: Count = 64,
        layers: Annotated[list[Activation], Field(min_length=1)] = ["relu"],  # noqa: B006
        previous_action: bool = True,
        identity: Literal["role", "slot"] = "role",
        shared: bool = True,
        seed: int = 0,
        encoder: EncoderSource | None = None,
        normalise_observations: bool = True,
        initial_std: Annotated[float, Field(gt=0, lt=1)] = 0.5,
    ) -> None:
        super().__init__()
        require_memory(16 * width**2 * (len(layers) + 8), f"A network of width={width}")
        self.team = team
        self.settings: dict[str, Any] = {
            "cell": cell,
            "width": width,
            "layers": list(layers),
            "previous_action": previous_action,
            "identity": identity,
            "shared": shared,
            "normalise_observations": normalise_observations,
            "initial_std": initial_std,
        }
        self.is_custom = type(self) is not Network or encoder is not None
        role_indices = team.role_indices
        self.identities = role_indices if identity == "role" else list(range(team.num_agents))
        self.normaliser = (
            RunningNormaliser(team.obs_size, role_indices, get_vector_mask(team.roles))
            if normalise_observations
            else None
        )
        one_hot_size = self._build_one_hot_table(previous_action)
        if team.continuous_size:
            std_rows = self.identities if shared else list(range(team.num_agents))
            self.register_buffer("std_rows", torch.tensor(std_rows), persistent=False)
            # A vector, so that SOAP does not precondition it as a weight matrix.
            std_count = (max(std_rows) + 1) * team.continuous_size
            initial_logit = math.log(initial_std / (1 - initial_std))
            self.std_logits = nn.Parameter(torch.full((std_count,), initial_logit))
        with seeded(seed, "network"):
            towers = [
                Tower(team, tower_roles, one_hot_size, width, layers, cell, encoder)
                for tower_roles in ([team.roles] if shared else [[role] for role in team.roles])
            ]
        self.towers = nn.ModuleList(towers)
        obs_encoder = towers[0].obs_encoder
        self.encoder_class = type(obs_encoder.module) if obs_encoder else None
        self.memory_size = towers[0].recurrent.memory_size if towers[0].recurrent else 0

    @property
    def device(self) -> torch.device:
        return self.one_hot_table.device

    def step(self, obs: Tensor, previous_action: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        """Return scores [B, N, A + 2C] and the next memory, for acting.

        `obs` is float32 [B, N, O], `previous_action` is as for a `Policy`, and `memory` [B, N, H].
        """
        results = self._map_towers(Tower.step, self.prepare_inputs(obs, previous_action), memory)
        scores, memories = zip(*results, strict=True)
        return self._append_log_std(_concatenate_slots(scores)), _concatenate_slots(memories)

    def forward(self, rollout: Rollout) -> Tensor:
        """Return scores [T+1, B, N, A + 2C] for every row, starting from `rollout.memory[0]`."""
        inputs = self.prepare_inputs(rollout.steps.obs, join_previous_actions(self.team, rollout))
        memory, first = rollout.memory[0], rollout.steps.first
        outputs = self._map_towers(Tower.__call__, inputs, memory, first)
        return self._append_log_std(_concatenate_slots(outputs))

    def __call__(self, rollout: Rollout) -> Tensor:
        with autocast(self.device) if self.is_custom else nullcontext():
            scores: Tensor = super().__call__(rollout)
        return scores.float()

    def call_step(
        self, obs: Tensor, previous_action: Tensor, memory: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Run `step` as `__call__` runs `forward`: custom layers autocast, scores in float32."""
        with autocast(self.device) if self.is_custom else nullcontext():
            scores, memory = self.step(obs, previous_action, memory)
        return scores.float(), memory

    def prepare_inputs(self, obs: Tensor, previous_action: Tensor) -> tuple[Tensor, Tensor]:
        """Return the normalised `obs`, and the encodings of the identity and `previous_action`."""
        if self.team.has_joint_actions:
            one_hots = torch.embedding(self.one_hot_table, previous_action + self.table_offsets)
        else:
            one_hots = self.one_hot_table.expand(*obs.shape[:-1], -1)
            if self.settings["previous_action"]:
                one_hots = torch.cat([one_hots, encode_action(self.team, previous_action)], -1)
        return self.normaliser(obs) if self.normaliser else obs, one_hots

    def compute_log_std(self) -> Tensor:
        """Return each slot's log standard deviation [N, C], for a team with continuous actions.

        It is at most 0: actions are clamped, so nothing else would limit the entropy bonus.
        """
        log_std = functional.logsigmoid(self.std_logits).view(-1, self.team.continuous_size)
        return log_std.index_select(0, self.std_rows)

    def update_normalisation(self, rollout: Rollout) -> None:
        """Update the observation statistics. The trainer calls this once per rollout."""
        if self.normaliser:
            self.normaliser.update(rollout.steps.obs, rollout.steps.active)

    def rebuild(self, default_seed: int | None = None) -> Self:
        return super().rebuild(default_seed).to(self.device)

    def get_recipe(self) -> Recipe | None:
        """Return the constructor call of a custom network as plain data, or None if built in."""
        if self._recipe or not self.is_custom:
            return self._recipe
        args, kwargs = self._arguments
        if isinstance(encoder := kwargs.get("encoder"), Mapping):  # a recipe for its constructor
            kwargs = kwargs | {"encoder": {**encoder, "_partial_": True}}
        recipe: Recipe = describe_value({"_args_": list(args), **kwargs})
        target: Recipe = describe_value(type(self))
        target.pop("_partial_", None)
        return recipe | target

    def set_recipe(self, recipe: Recipe) -> None:
        """Record the call that built this network, such as its config node, for checkpoints.

        Unlike the constructor's arguments, it can describe a factory function and nested objects.
        """
        self._recipe, self.is_custom = describe_value(recipe), True

    def to_plain(self) -> dict[str, Any]:
        """Serialise to tensors and plain data. `load_network` rebuilds the network from them."""
        return {
            "team": self.team.to_plain(),
            "settings": self.settings,
            "recipe": self.get_recipe(),
            "greedy": self.greedy,
            "weights": {name: weight.cpu().clone() for name, weight in self.state_dict().items()},
        }

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *arguments: Any) -> None:
        if remove_unsaved_normalisers(self, ["normaliser"], state, prefix):
            self.settings["normalise_observations"] = False
        super()._load_from_state_dict(state, prefix, *arguments)

    def _append_log_std(self, outputs: Tensor) -> Tensor:
        if not self.team.continuous_size:
            return outputs
        return torch.cat([outputs, self.compute_log_std().expand(*outputs.shape[:-1], -1)], -1)

    def _build_one_hot_table(self, previous_action: bool) -> int:
        """Build the table that `prepare_inputs` reads, and return the size of its encodings.

        For joint actions it has a row for each (identity, previous action), for a single lookup.
        Otherwise it has each slot's identity.
        """
        team, identity_count = self.team, max(self.identities) + 1
        if not team.has_joint_actions:
            table = torch.eye(identity_count)[self.identities]
            self.register_buffer("one_hot_table", table, persistent=False)
            return identity_count + previous_action * (team.num_actions + team.continuous_size)
        previous_action_count = team.num_actions + 1
        table = torch.eye(identity_count).repeat_interleave(previous_action_count, dim=0)
        if previous_action:  # NO_ACTION is all zeros
            action_one_hot = torch.eye(previous_action_count)[:, 1:].repeat(identity_count, 1)
            table = torch.cat([table, action_one_hot], dim=1)
        offsets = torch.tensor(self.identities) * previous_action_count + 1
        self.register_buffer("one_hot_table", table, persistent=False)
        self.register_buffer("table_offsets", offsets, persistent=False)
        return table.shape[1]

    def _map_towers(
        self,
        method: Callable[..., Any],
        inputs: Sequence[Tensor],
        memory: Tensor,
        *shared_arguments: Tensor,
    ) -> list[Any]:
        """Call `method` on each tower, with its slot of `inputs` and `memory`."""
        if len(self.towers) == 1:
            return [method(self.towers[0], *inputs, memory, *shared_arguments)]
        slot_tensors = (tensor.split(1, dim=-2) for tensor in (*inputs, memory))
        return [
            method(*arguments, *shared_arguments)
            for arguments in zip(self.towers, *slot_tensors, strict=True)
        ]


def _seed_constructor(constructor: Callable[..., None], purpose: str) -> Callable[..., None]:
    @wraps(constructor)
    def call_seeded(self: Network, *args: Any, **kwargs: Any) -> None:
        with seeded(kwargs.get("seed", 0), purpose):
            constructor(self, *args, **kwargs)

    return call_seeded


def _concatenate_slots(tensors: Sequence[Tensor]) -> Tensor:
    return tensors[0] if len(tensors) == 1 else torch.cat(list(tensors), dim=-2)
