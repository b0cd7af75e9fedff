"""Converts the tensors that Unity passes for one agent to the input of a network's hidden layers.

Unity's tensors have the shapes of one role, and the network's are padded to those of the team.
"""

from typing import Any

import torch
from torch import Tensor, nn

from marlkit import Network
from marlkit_unity import contract
from marlkit_unity.tracing import split_columns


class NetworkInputs(nn.Module):
    """Concatenates the observation's features, the identity and the previous action of `slot`."""

    def __init__(self, network: Network, tower: Any, slot: int) -> None:
        super().__init__()
        self.team, self.role = network.team, network.team.roles[slot]
        self.obs_padding_size = self.team.obs_size - self.role.obs_size
        self.encoder: nn.Module = nn.Identity()
        if tower.obs_encoder:
            self.encoder = tower.obs_encoder.module
        elif tower.sensor_encoder:
            tower_slot = slot if network.settings["shared"] else 0
            self.encoder = tower.sensor_encoder.get_role_encoder(tower_slot)
        self.identity_one_hot = torch.eye(max(network.identities) + 1)[[network.identities[slot]]]
        # The scale, shift and limit of each normalised sensor, with the padding as a last sensor.
        self.transforms: dict[int, tuple[Tensor, Tensor, float]] = {}
        if network.normaliser:
            sizes = [*self.role.sensor_sizes, self.obs_padding_size]
            scales, shifts, limits = (
                values[slot].split(sizes) for values in network.normaliser.get_transform()
            )
            self.transforms = {
                index: (scales[index], shifts[index], float(limit[0]))
                for index, limit in enumerate(limits)
                if limit.isfinite().any()
            }

    def forward(self, sensors: list[Tensor], previous_action: Tensor | None) -> Tensor:
        """`sensors` are flat, and `previous_action` has the layout of `contract.SAMPLED_ACTION`."""
        # Broadcasting against this column avoids the operators that read the batch size.
        zero_column = 0 * next(sensor for sensor in sensors if sensor.shape[1])[:, :1]
        obs_blocks = sensors + _make_padding(zero_column, self.obs_padding_size)
        for index, (scale, shift, limit) in self.transforms.items():
            obs_blocks[index] = (obs_blocks[index] * scale + shift).clamp(-limit, limit)
        blocks = [self.encoder(torch.cat(obs_blocks, 1)), zero_column + self.identity_one_hot]
        if previous_action is not None:
            blocks += self._pad_action(previous_action, zero_column)
        return torch.cat(blocks, 1)

    def _pad_action(self, action: Tensor, zero_column: Tensor) -> list[Tensor]:
        """Return the column blocks of the team's `encode_action`."""
        team, continuous_size = self.team, self.role.continuous_size
        head_sizes = contract.get_head_sizes(team, self.role)
        *one_hots, continuous = split_columns(action, [*head_sizes, continuous_size])
        if not any(role.branches for role in team.roles):  # such a team has no NO_ACTION
            one_hots = [zero_column + 1]
        # A head that only other roles have selects its first action, except on the first step.
        missing_head_count = len(team.head_sizes) - len(head_sizes)
        one_hots += [one_hots[0].sum(1, keepdim=True)] * missing_head_count
        blocks = []
        for block, size, padded_size in zip(
            [*one_hots, continuous],
            [*head_sizes, *[1] * missing_head_count, continuous_size],
            [*team.head_sizes, team.continuous_size],
            strict=True,
        ):
            blocks += ([block] if size else []) + _make_padding(zero_column, padded_size - size)
        return blocks


def _make_padding(zero_column: Tensor, size: int) -> list[Tensor]:
    """Return a block of `size` zero columns, or no block, so that the graph has no empty tensor."""
    return [zero_column + torch.zeros(1, size)] if size else []
