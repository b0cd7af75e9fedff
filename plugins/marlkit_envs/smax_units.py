"""SMAX's unit types, maps and actions, and the arrays that store a batch of battles."""

import math
from typing import NamedTuple

import numpy as np

from marlkit_kernels.jit import Array, inlined

X, Y = 0, 1
MAP_SIZE = np.float32(32)

# Actions 0 to 3 move. ATTACK + i attacks opponent i; enemies index the allies in reverse order.
NORTH, EAST, SOUTH, WEST, STOP, ATTACK = range(6)
DIRECTIONS = np.array([(0, 1), (1, 0), (0, -1), (-1, 0), (0, 0)], np.float32)  # up to STOP

# The tables are indexed by unit type: marine, marauder, stalker, zealot, zergling, hydralisk.
UNIT_SYMBOLS = "mMsZzh"
UNIT_TYPE_COUNT = len(UNIT_SYMBOLS)
MAX_HEALTH = np.array([45, 125, 160, 150, 35, 80], np.float32)
DAMAGE = np.array([9, 10, 13, 8, 5, 12], np.float32)
COOLDOWN = np.array([0.61, 1.07, 1.87, 0.86, 0.5, 0.59], np.float32)  # seconds
SPEED = np.array([3.15, 2.25, 4.13, 3.15, 4.13, 3.15], np.float32)  # map units per second
ATTACK_RANGE = np.array([5, 6, 6, 2, 2, 5], np.float32)
SIGHT_RANGE = np.array([9, 10, 10, 9, 8, 9], np.float32)
RADIUS = np.array([0.375, 0.5625, 0.625, 0.5, 0.375, 0.625], np.float32)


class SmaxMap(NamedTuple):
    """Each team as one character of UNIT_SYMBOLS per unit."""

    allies: str
    enemies: str
    randomised: bool = False  # if true, each episode samples the unit types and the formation


MAPS = {
    "3m": SmaxMap("mmm", "mmm"),
    "8m": SmaxMap(8 * "m", 8 * "m"),
    "25m": SmaxMap(25 * "m", 25 * "m"),
    "5m_vs_6m": SmaxMap(5 * "m", 6 * "m"),
    "10m_vs_11m": SmaxMap(10 * "m", 11 * "m"),
    "27m_vs_30m": SmaxMap(27 * "m", 30 * "m"),
    "2s3z": SmaxMap("ssZZZ", "ssZZZ"),
    "3s5z": SmaxMap("sssZZZZZ", "sssZZZZZ"),
    "3s5z_vs_3s6z": SmaxMap("sssZZZZZ", "sssZZZZZZ"),
    "3s_vs_5z": SmaxMap("sss", "ZZZZZ"),
    "6h_vs_8z": SmaxMap(6 * "h", 8 * "Z"),
    "smacv2_5_units": SmaxMap(5 * "m", 5 * "m", randomised=True),
    "smacv2_10_units": SmaxMap(10 * "m", 10 * "m", randomised=True),
    "smacv2_20_units": SmaxMap(20 * "m", 20 * "m", randomised=True),
}


class SmaxData(NamedTuple):
    """B battles of U units. The first `ally_count` units are the agents, and the rest enemies."""

    unit_type: Array  # int32 [B, U]
    position: Array  # float32 [B, U, 2]
    health: Array  # float32 [B, U], 0 for a dead unit
    cooldown: Array  # float32 [B, U], seconds; a unit can attack when it is at most 0
    action: Array  # int32 [B, U], the latest action; STOP at the start of an episode
    waypoint: Array  # float32 [B, U, 2], the destination of an enemy with no ally in SIGHT_RANGE
    cooldown_noise: Array  # float32 [B, U], scratch buffer: added to the cooldown of an attack
    pursuit_noise: Array  # float64 [B, U], scratch buffer in [0, 1): selects the ally to pursue
    damage: Array  # float32 [B, U], scratch buffer
    displacement: Array  # float32 [B, U, 2], scratch buffer
    ally_count: int
    randomised: bool
    see_enemy_actions: bool
    walls_cause_death: bool


@inlined
def compute_distance(position: Array, unit: int, other_unit: int) -> float:
    """Return the float32 distance between two rows of `position`, float32 [U, 2]."""
    dx, dy = (
        position[unit, X] - position[other_unit, X],
        position[unit, Y] - position[other_unit, Y],
    )
    return math.sqrt(dx * dx + dy * dy)


@inlined
def decode_target(unit: int, action: int, ally_count: int) -> int:
    """Return the index of the unit that `unit` attacks with `action`, which is at least ATTACK."""
    opponent_index = action - ATTACK
    return ally_count + opponent_index if unit < ally_count else ally_count - 1 - opponent_index
