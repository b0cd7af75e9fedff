"""The encoder that each role's sensors determine: convolutions, attention, or none for vectors.

Axes: R rows, N agent slots, O observation features.
"""

from collections.abc import Sequence
from itertools import accumulate, pairwise

import torch
from torch import Tensor, nn

from marlkit.data import EntitySensor, ImageSensor, Role
from marlkit.networks.attention import EntityEncoder
from marlkit.networks.convolution import ImageEncoder
from marlkit.runtime.precision import autocast


class RoleEncoder(nn.Module):
    """Maps float32 `obs` [R, O] of one role to float32 [R, output_size].

    The output is the role's vectors, `width` features for each other sensor, then zero padding.
    """

    def __init__(self, role: Role, width: int, output_size: int) -> None:
        super().__init__()
        self.padding_size = output_size - _count_features(role, width)
        self.vector_columns: list[slice] = []
        self.sensor_layouts: list[tuple[slice, tuple[int, ...]]] = []
        self.encoders = nn.ModuleList()
        column_ranges = pairwise(accumulate(role.sensor_sizes, initial=0))
        for sensor, shape, column_range in zip(
            role.sensors, role.sensor_shapes, column_ranges, strict=True
        ):
            if not isinstance(sensor, ImageSensor | EntitySensor):
                self.vector_columns.append(slice(*column_range))
                continue
            self.sensor_layouts.append((slice(*column_range), shape))
            self.encoders.append(
                ImageEncoder(sensor, width)
                if isinstance(sensor, ImageSensor)
                else EntityEncoder(sensor, _count_features(role, width=0), width)
            )

    def forward(self, obs: Tensor) -> Tensor:
        vectors = torch.cat([obs[:, part] for part in self.vector_columns or [slice(0)]], 1)
        features = [vectors] if self.vector_columns else []
        with autocast(obs.device):
            for encoder, (columns, shape) in zip(self.encoders, self.sensor_layouts, strict=True):
                context = [vectors] if isinstance(encoder, EntityEncoder) else []
                features.append(encoder(obs[:, columns].reshape(-1, *shape), *context).float())
        if self.padding_size:
            features.append(obs.new_zeros(obs.shape[0], self.padding_size))
        return torch.cat(features, 1)


class SensorEncoder(nn.Module):
    """Maps float32 `obs` [..., N, O] to float32 [..., N, output_size], given each slot's role.

    Each image or entity sensor becomes `width` features, and vectors are unchanged. Slots with the
    same sensors share weights. If all sensors are vectors, it is the identity and has no weights.
    """

    slot_order: Tensor

    def __init__(self, roles: Sequence[Role], width: int) -> None:
        super().__init__()
        self.is_identity = not any(role.structured_sensors for role in roles)
        self.output_size = max((_count_features(role, width) for role in roles), default=0)
        if self.is_identity:
            return
        distinct_roles = {role.sensors: role for role in roles}
        self.role_encoders = nn.ModuleList(
            RoleEncoder(role, width, self.output_size) for role in distinct_roles.values()
        )
        self.encoder_indices = [list(distinct_roles).index(role.sensors) for role in roles]
        self.slot_counts = list(map(self.encoder_indices.count, range(len(distinct_roles))))
        slot_order = torch.tensor(self.encoder_indices).argsort(stable=True)
        self.register_buffer("slot_order", slot_order, persistent=False)

    def get_role_encoder(self, slot: int) -> nn.Module:
        """Return the module that encodes `slot`'s rows [R, O], unless `is_identity`."""
        return self.role_encoders[self.encoder_indices[slot]]

    def forward(self, obs: Tensor) -> Tensor:
        if self.is_identity:
            return obs
        if len(self.role_encoders) == 1:
            return _encode_slots(self.role_encoders[0], obs)
        grouped_obs = obs.index_select(-2, self.slot_order).split(self.slot_counts, -2)
        features = list(map(_encode_slots, self.role_encoders, grouped_obs, strict=True))
        return torch.cat(features, -2).index_select(-2, self.slot_order.argsort())


def get_vector_mask(roles: Sequence[Role]) -> Tensor:
    """Return bool [N, O], which is false in the columns of image and entity sensors."""
    mask = torch.ones(
        len(roles), max((role.obs_size for role in roles), default=0), dtype=torch.bool
    )
    for role, slot_mask in zip(roles, mask, strict=True):
        for sensor, view in zip(role.sensors, role.split_observation(slot_mask), strict=True):
            view.fill_(not isinstance(sensor, ImageSensor | EntitySensor))
    return mask


def _count_features(role: Role, width: int) -> int:
    return sum(
        width if isinstance(sensor, ImageSensor | EntitySensor) else sensor
        for sensor in role.sensors
    )


def _encode_slots(encoder: nn.Module, obs: Tensor) -> Tensor:
    features: Tensor = encoder(obs.flatten(0, -2))
    return torch.unflatten(features, 0, obs.shape[:-1])
