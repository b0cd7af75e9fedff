"""Runs one ML-Agents ONNX graph on the tensors of a team.

Axes: B envs, n slots of the role, O observation features, A discrete actions, C continuous actions,
H hidden state. O, A and C include the team's padding.
"""

from dataclasses import replace

import torch
from torch import Tensor

from marlkit import EntitySensor, ImageSensor, Role, Sensor, TeamSpec, encode_action, require
from marlkit_unity import contract
from marlkit_unity.action_tensors import ActionTensors
from marlkit_unity.branches import build_choice_matrix
from marlkit_unity.graph import Graph, Program

_SENSOR_TYPES_BY_RANK = {1: int, 2: EntitySensor, 3: ImageSensor}
_SENSOR_PREFIXES = (contract.OBSERVATION, contract.LEGACY_OBSERVATION, contract.LEGACY_IMAGE)


class OnnxRoleNetwork:
    """One ONNX file, as a function from observations and memory to scores and the next memory."""

    def __init__(self, graph: Graph, tensors: ActionTensors, team: TeamSpec, role: Role) -> None:
        self._graph, self._tensors, self._team, self._role = graph, tensors, team, role
        self._recurrent_size = graph.input_shapes.get(contract.MEMORY_IN, [0])[-1]
        self._has_previous_action = contract.SAMPLED_ACTION in graph.producers
        one_hot_size = sum(role.branches) if tensors.is_per_branch else role.num_actions
        action_size = one_hot_size + role.continuous_size if self._has_previous_action else 0
        self.memory_size = self._recurrent_size - action_size
        outputs = [*tensors.logits, *tensors.gaussian]
        self._needs_masks = any(contract.MASKS in graph.get_source_inputs(name) for name in outputs)
        if contract.CELL_MEMORY in graph.producers:
            outputs.append(contract.CELL_MEMORY)
        elif self._recurrent_size and not self._has_previous_action:
            outputs.append(contract.MEMORY_OUT)
        self._program = Program(graph, outputs, [contract.LOGITS, *tensors.gaussian])

        sensors_by_input = _read_sensors(graph)
        self._validate_spaces(tuple(sensors_by_input.values()))
        self._obs_columns = _assign_obs_columns(sensors_by_input, role)
        self._action_columns = to_index(contract.get_head_columns(team, role))
        self._choice_matrix = None  # converts between the file's branches and joint actions
        if role.branches and not team.per_branch:
            self._choice_matrix = torch.from_numpy(build_choice_matrix(role.branches))

    def __call__(
        self, obs: Tensor, legal: Tensor, previous_action: Tensor, memory: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Map inputs [B, n, ...] to scores [B, n, A + 2C] and the next memory [B, n, H].

        The scores are the unmasked logits, then the mean and the standard deviation in the env's
        units. Their padding is zero.
        """
        tensors, team = self._tensors, self._team
        outputs = self._program(self._build_inputs(obs, legal, previous_action, memory))
        if self.memory_size:
            memory = outputs.pop().reshape(memory.shape)
        scores = torch.zeros(legal.shape[:2].numel(), team.num_scores)
        if tensors.logits:
            logits = torch.cat(outputs[: len(tensors.logits)], dim=1).float()
            if tensors.is_per_branch and self._choice_matrix is not None:
                # Branches are independent, so a joint logit is the sum of its choices' logits.
                logits = logits @ self._choice_matrix
            scores[:, self._action_columns] = logits
        for index, parameter in enumerate(outputs[len(tensors.logits) :]):
            offset = team.num_actions + index * team.continuous_size
            columns = slice(offset, offset + self._role.continuous_size)
            scores[:, columns] = parameter / tensors.action_limit
        return scores.unflatten(0, legal.shape[:2]), memory

    def _build_inputs(
        self, obs: Tensor, legal: Tensor, previous_action: Tensor, memory: Tensor
    ) -> dict[str, Tensor]:
        inputs = {
            input_name: obs[..., columns].reshape(
                obs.shape[:-1].numel(), *self._graph.input_shapes[input_name][1:]
            )
            for input_name, columns in self._obs_columns.items()
        }
        if self._needs_masks:
            masks = self._sum_by_choice(legal[..., self._action_columns].float())
            inputs[contract.MASKS] = masks.flatten(0, 1).clamp_(max=1)
        if self._has_previous_action:
            features = encode_action(self._team, previous_action)
            one_hots = features[..., self._action_columns]
            if self._tensors.is_per_branch:
                one_hots = self._sum_by_choice(one_hots)
            continuous = features.narrow(-1, self._team.num_actions, self._role.continuous_size)
            memory = torch.cat([memory, one_hots, continuous], dim=-1)
        if self._recurrent_size:
            inputs[contract.MEMORY_IN] = memory.reshape(-1, 1, self._recurrent_size)
        return inputs

    def _sum_by_choice(self, values: Tensor) -> Tensor:
        """Convert `values` for the role's actions to [..., sum(branches)], in Unity's order."""
        return values if self._choice_matrix is None else values @ self._choice_matrix.T

    def _validate_spaces(self, sensors: tuple[Sensor, ...]) -> None:
        graph, tensors, role = self._graph, self._tensors, self._role
        outputs = self._program(
            {name: torch.ones(1, *shape[1:]) for name, shape in graph.input_shapes.items()}
        )
        branches = tuple(logits.shape[1] for logits in outputs[: len(tensors.logits)])
        if len(branches) == 1 and contract.BRANCHES in graph.producers:  # branches in one tensor
            (declared_branches,) = Program(graph, [contract.BRANCHES])({})
            branches = tuple(declared_branches.int().flatten().tolist())
        continuous_size = outputs[len(tensors.logits)].shape[1] if tensors.gaussian else 0
        model_role = Role(role.name, sensors, branches, continuous_size)
        model_team, role_team = (TeamSpec((_sort_sensors(each),)) for each in (model_role, role))
        require(
            model_team.plays_like(role_team),
            f"it has {model_role.describe_spaces()}, but {role.name} has {role.describe_spaces()}",
        )
        require(
            tensors.is_per_branch or len(contract.get_head_sizes(self._team, role)) == 1,
            f"it has one distribution over joint actions, but {role.name} has one for each branch",
        )


def to_index(indices: list[int]) -> slice | list[int]:
    """Return increasing `indices` as a slice if they are contiguous, which avoids a copy."""
    is_contiguous = indices and indices[-1] - indices[0] + 1 == len(indices)
    return slice(indices[0], indices[-1] + 1) if is_contiguous else indices


def _read_sensors(graph: Graph) -> dict[str, Sensor]:
    """Return the sensor of each observation input, by name, in order of rank and then of index."""
    shapes_by_input = {
        input_name: shape[1:]
        for input_name, shape in graph.input_shapes.items()
        if input_name not in (contract.MASKS, contract.MEMORY_IN)
    }
    sensors_by_input = {}
    for input_name, shape in sorted(
        shapes_by_input.items(), key=lambda item: (len(item[1]), len(item[0]), item[0])
    ):
        require(
            input_name.startswith(_SENSOR_PREFIXES) and len(shape) in _SENSOR_TYPES_BY_RANK,
            f"its input '{input_name}' of shape {shape} is not a vector, buffer or image sensor",
        )
        sensors_by_input[input_name] = _SENSOR_TYPES_BY_RANK[len(shape)](*shape)
    return sensors_by_input


def _sort_sensors(role: Role) -> Role:
    """Order `role`'s sensors by rank. Legacy files keep the order only within each rank."""
    ranks = dict(zip(role.sensors, map(len, role.sensor_shapes), strict=True))
    return replace(role, sensors=tuple(sorted(role.sensors, key=ranks.__getitem__)))


def _assign_obs_columns(
    sensors_by_input: dict[str, Sensor], role: Role
) -> dict[str, slice | list[int]]:
    """Return each input's columns of `role`'s observation. Vectors may be divided differently."""
    sensor_columns = sorted(role.split_observation(torch.arange(role.obs_size)), key=Tensor.dim)
    model_role = replace(role, sensors=tuple(sensors_by_input.values()))
    input_columns = model_role.split_observation(torch.cat([*map(torch.flatten, sensor_columns)]))
    return {
        input_name: to_index(columns.flatten().tolist())
        for input_name, columns in zip(sensors_by_input, input_columns, strict=True)
    }
