"""One slot of a network as a torch module, with the inputs and outputs of Unity's runtime.

Unity stores one recurrent state for each agent, and has no input for the previous action. That
state therefore holds the network's hidden state, and then the previous action.
"""

from typing import Any

import torch
from torch import Tensor, nn

from marlkit import Network
from marlkit_unity import contract
from marlkit_unity.branches import build_choice_matrix, build_choice_table
from marlkit_unity.network_inputs import NetworkInputs
from marlkit_unity.tracing import make_linear, split_columns

FORMAT_VERSION = 3.0
MASK_PENALTY = 1e8  # subtracted from a forbidden action's logit, as in Unity's own files

type NamedTensors = dict[str, Tensor]


def get_memory_size(network: Network, slot: int) -> int:
    """Return the size of Unity's recurrent state for `slot`."""
    role = network.team.roles[slot]
    action_size = sum(contract.get_head_sizes(network.team, role)) + role.continuous_size
    return network.memory_size + (action_size if network.settings["previous_action"] else 0)


class UnityActor(nn.Module):
    """Maps the tensors of `input_shapes` to Unity's outputs and `contract.INTERNAL_TENSORS`.

    If `deterministic`, the sampled actions equal the most probable ones.
    """

    def __init__(self, network: Network, slot: int, deterministic: bool) -> None:
        super().__init__()
        team, role = network.team, network.team.roles[slot]
        self.role, self.deterministic = role, deterministic
        tower: Any = network.towers[0 if network.settings["shared"] else slot]
        self.network_inputs = NetworkInputs(network, tower, slot)
        self.hidden_layers, self.recurrent, head = tower.encoder, tower.recurrent, tower.head
        self.hidden_size = network.memory_size
        self.has_previous_action = network.settings["previous_action"]
        self.head_sizes = contract.get_head_sizes(team, role)
        self.memory_size = get_memory_size(network, slot)
        self.input_shapes = {
            f"{contract.OBSERVATION}{index}": shape
            for index, shape in enumerate(role.sensor_shapes)
        }
        if self.memory_size:
            self.input_shapes[contract.MEMORY_IN] = (1, self.memory_size)
        if role.branches:
            self.input_shapes[contract.MASKS] = (sum(role.branches),)
            rows = contract.get_head_columns(team, role)
            self.logit_layer = make_linear(head.weight[rows], head.bias[rows])
        if role.continuous_size:
            rows = list(range(team.num_actions, team.num_actions + role.continuous_size))
            self.mean_layer = make_linear(head.weight[rows], head.bias[rows])
            std = network.compute_log_std()[[slot], : role.continuous_size].exp()
            self.std = 0 * std if deterministic else std

    def forward(self, inputs: NamedTensors) -> NamedTensors:
        role = self.role
        sensors = [
            tensor.flatten(1)
            for input_name, tensor in inputs.items()
            if input_name.startswith(contract.OBSERVATION)
        ]
        outputs = {
            contract.VERSION: torch.tensor([FORMAT_VERSION]),
            contract.MEMORY_SIZE: torch.tensor([float(self.memory_size)]),
        }
        if self.memory_size:
            state = inputs[contract.MEMORY_IN].reshape(-1, self.memory_size)
        previous_action = state[:, self.hidden_size :] if self.has_previous_action else None
        features = self.hidden_layers(self.network_inputs(sensors, previous_action))
        next_state = []
        if self.recurrent:
            features, hidden_state = self.recurrent.step(features, state[:, : self.hidden_size])
            outputs[contract.CELL_MEMORY] = hidden_state
            next_state.append(hidden_state)
        action_features = [0 * features[:, :1] + 1]  # the only action of a role without branches
        if role.branches:
            action_features = self._add_discrete_outputs(outputs, features, inputs[contract.MASKS])
        if role.continuous_size:
            action_features.append(self._add_continuous_outputs(outputs, features))
        if self.has_previous_action:
            outputs[contract.SAMPLED_ACTION] = torch.cat(action_features, 1)
            next_state.append(outputs[contract.SAMPLED_ACTION])
        if self.memory_size:
            # Unity passes zero inputs for a done agent, and the output starts the next episode.
            is_running = torch.cat([*sensors, state], 1).abs().sum(1, keepdim=True) > 0
            output_state = torch.cat(next_state, 1) * is_running.float()
            outputs[contract.MEMORY_OUT] = output_state.reshape(-1, 1, self.memory_size)
        return outputs

    def _add_discrete_outputs(
        self, outputs: NamedTensors, features: Tensor, masks: Tensor
    ) -> list[Tensor]:
        """Add the sampled and the most probable choices. Return each head's sampled one-hot."""
        branches = self.role.branches
        is_joint = len(self.head_sizes) < len(branches)
        if is_joint:  # an action is legal if the mask entries of its choices sum to len(branches)
            choice_matrix = torch.from_numpy(build_choice_matrix(branches))
            masks = (masks @ choice_matrix - (len(branches) - 1.0)).relu()
        outputs[contract.LOGITS] = self.logit_layer(features)
        samples, best_actions, one_hots = [], [], []
        for scores, legal, size in zip(
            split_columns(outputs[contract.LOGITS], self.head_sizes),
            split_columns(masks, self.head_sizes),
            self.head_sizes,
            strict=True,
        ):
            action_indices = torch.arange(size)[None]
            logits = scores * legal - (1 - legal) * MASK_PENALTY
            best_actions.append(logits.argmax(1, keepdim=True))
            if self.deterministic:
                logits = ((best_actions[-1] == action_indices).float() - 1) * MASK_PENALTY
            samples.append(torch.multinomial(logits.softmax(1), 1))
            one_hots.append((samples[-1] == action_indices).float())
        for output_name, actions in (
            (contract.ACTIONS, samples),
            (contract.DETERMINISTIC_ACTIONS, best_actions),
        ):
            choices = torch.cat(actions, 1)
            if is_joint:  # a table, because opset 9 has no Mod
                choices = torch.from_numpy(build_choice_table(branches)).long()[choices.reshape(-1)]
            outputs[output_name] = choices
        outputs[contract.BRANCHES] = torch.tensor([branches], dtype=torch.float32)
        return one_hots

    def _add_continuous_outputs(self, outputs: NamedTensors, features: Tensor) -> Tensor:
        """Add the sampled and the most probable action, both in [-1, 1]. Return the sample."""
        mean = self.mean_layer(features)
        sample: Tensor = (mean + torch.randn_like(mean) * self.std).clamp(-1, 1)
        outputs[contract.CONTINUOUS_ACTIONS] = sample
        outputs[contract.DETERMINISTIC_CONTINUOUS_ACTIONS] = mean.clamp(-1, 1)
        outputs[contract.CONTINUOUS_SIZE] = torch.tensor([float(self.role.continuous_size)])
        return sample
