"""The mutable state of a batch of games, stored in blocks of `LANES` games."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from marlkit_kernels.jit import RecordTensor
from marlkit_kernels.rng import make_rng_states
from marlkit_soccer.lanes import LANES

BALL = 0  # the index of the ball among the bodies. Blue's players follow, then purple's.
X, Z = 0, 1

_SCALAR_FIELD_TYPE = (np.float32, (LANES,))
_VECTOR_FIELD_TYPE = (np.float32, (2, LANES))

BODY = np.dtype(
    [
        ("position", _VECTOR_FIELD_TYPE),
        ("velocity", _VECTOR_FIELD_TYPE),
        ("spin", _SCALAR_FIELD_TYPE),  # the ball's angular velocity times its radius
        ("heading", _VECTOR_FIELD_TYPE),  # (sin yaw, cos yaw)
        # The effect of the player's action on each tick.
        ("push", _VECTOR_FIELD_TYPE),  # velocity change, as (right, forward)
        ("turn", _VECTOR_FIELD_TYPE),  # (sin, cos) of the clockwise rotation
        ("kick", _SCALAR_FIELD_TYPE),  # the speed that a kick adds to the ball
        # The normal of the player's contact with the ball, or zero: this tick, and the previous.
        ("ball_contact", _VECTOR_FIELD_TYPE),
        ("previous_ball_contact", _VECTOR_FIELD_TYPE),
        # Sums over a substep's contacts, applied at once so that their order has no effect.
        ("position_change", _VECTOR_FIELD_TYPE),
        ("velocity_change", _VECTOR_FIELD_TYPE),
    ]
)

MATCH = np.dtype(
    [
        ("ticks", _SCALAR_FIELD_TYPE),  # from kick-off until now, or until the goal
        ("goal", _SCALAR_FIELD_TYPE),  # 1 once blue has scored, -1 once purple has
        ("score", _VECTOR_FIELD_TYPE),  # each team's goals since `reset`
    ]
)

# The other fields of a body are zero between steps, or are overwritten before they are read.
_SAVED_BODY_FIELDS = ("position", "velocity", "spin", "heading", "previous_ball_contact")


class World:
    """The bodies, match records and random states of `num_envs` games.

    Kernels process whole blocks, so the last block is padded with games that are never observed.
    """

    def __init__(self, num_envs: int, num_bodies: int) -> None:
        self.num_envs = num_envs
        self.num_blocks = math.ceil(num_envs / LANES)
        self.padded_size = self.num_blocks * LANES
        self.bodies = RecordTensor.allocate(BODY, (self.num_blocks, num_bodies))
        self.matches = RecordTensor.allocate(MATCH, (self.num_blocks,))
        self.rng_states = torch.zeros(self.padded_size, 1, dtype=torch.int64)

    def reset(self, seed: int) -> None:
        self.bodies.values.zero_()
        self.matches.values.zero_()
        self.rng_states.copy_(torch.from_numpy(make_rng_states(seed, self.padded_size)))

    def state_dict(self) -> dict[str, Tensor]:
        """Return a copy of each field as [num_envs, ...], such as `position` [B, bodies, 2]."""
        return {
            field_name: field.clone(memory_format=torch.contiguous_format).flatten(0, 1)[
                : self.num_envs
            ]
            for field_name, field in self._get_saved_fields().items()
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for field_name, field in self._get_saved_fields().items():
            padding = field.flatten(0, 1)[self.num_envs :]
            field.copy_(torch.cat([state[field_name].to(field.device), padding]).view(field.shape))

    def _get_saved_fields(self) -> dict[str, Tensor]:
        """Return views [blocks, LANES, ...]."""
        fields = {
            field_name: self.bodies.get_field(field_name) for field_name in _SAVED_BODY_FIELDS
        }
        fields |= {
            field_name: self.matches.get_field(field_name) for field_name in MATCH.names or ()
        }
        fields = {field_name: field.movedim(-1, 1) for field_name, field in fields.items()}
        return fields | {"rng_states": self.rng_states.unflatten(0, (-1, LANES))}
