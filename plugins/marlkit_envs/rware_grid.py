"""RWARE's layouts and encodings, and the arrays that store a batch of warehouses."""

from typing import Literal, NamedTuple

import numpy as np

from marlkit_kernels.jit import Array

Size = Literal["tiny", "small", "medium", "large"]
RACK_COUNTS: dict[Size, tuple[int, int]] = {  # (rows, columns) of racks
    "tiny": (1, 3),
    "small": (2, 3),
    "medium": (2, 5),
    "large": (3, 5),
}
RACK_HEIGHT, RACK_WIDTH = 8, 2  # cells

X, Y, DIRECTION, LOADED = range(4)  # the columns of `RwareData.agents`
NO_SHELF, SHELF, REQUESTED_SHELF = range(3)  # the values of `RwareData.shelves`
NOOP, FORWARD, TURN_LEFT, TURN_RIGHT, TOGGLE_LOAD = range(5)
ACTION_COUNT = 5

# The tables are indexed by direction. y increases downwards.
UP, DOWN, LEFT, RIGHT = range(4)
OFFSETS = np.array([(0, -1), (0, 1), (-1, 0), (1, 0)])
AFTER_LEFT_TURN = np.array([LEFT, RIGHT, DOWN, UP])
AFTER_RIGHT_TURN = np.array([RIGHT, LEFT, UP, DOWN])


class RwareData(NamedTuple):
    """B warehouses of H x W cells with N agents. A loaded agent's shelf is in the agent's cell."""

    agents: Array  # int32 [B, N, 4]
    shelves: Array  # int8 [B, H, W]
    moves: Array  # int32 [B, N, 6], scratch buffer of `rware_movement`
    is_rack: Array  # bool [H, W], true where a shelf can be unloaded
    goals: Array  # int64 [2, 2], the (x, y) of each delivery cell
    request_count: int
    sensor_range: int


def make_layout(size: Size) -> tuple[Array, Array]:
    """Return `is_rack` and `goals`. Corridors one cell wide surround each rack."""
    row_count, column_count = RACK_COUNTS[size]
    rack_mask = np.pad(np.ones((RACK_HEIGHT, RACK_WIDTH), bool), ((1, 0), (1, 0)))
    is_rack = np.pad(np.tile(rack_mask, (row_count, column_count)), ((0, 2), (0, 1)))
    height, width = is_rack.shape
    goal_columns = [width // 2 - 1, width // 2]
    is_rack[-2 - RACK_HEIGHT :, goal_columns] = False  # the rack above the goals is omitted
    return is_rack, np.array([(x, height - 1) for x in goal_columns])
