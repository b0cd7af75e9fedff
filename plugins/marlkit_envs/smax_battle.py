"""One step of a SMAX battle: the scripted enemy's actions, then attacks, moves and collisions."""

import math

import numpy as np

from marlkit_envs.compiled import StepArrays
from marlkit_envs.smax_units import (
    ATTACK,
    ATTACK_RANGE,
    COOLDOWN,
    DAMAGE,
    DIRECTIONS,
    EAST,
    MAP_SIZE,
    MAX_HEALTH,
    NORTH,
    RADIUS,
    SIGHT_RANGE,
    SOUTH,
    SPEED,
    STOP,
    WEST,
    SmaxData,
    X,
    Y,
    compute_distance,
    decode_target,
)
from marlkit_kernels.jit import Array, inlined
from marlkit_kernels.rng import sample_uniform

TICKS_PER_STEP = 8
TICK_SECONDS = np.float32(1 / 16)
WIN_REWARD = np.float32(1)
WIN_COLUMN = 1  # of `stats`
ZERO, HALF, ONE = np.float32(0), np.float32(0.5), np.float32(1)  # a literal would be float64
DISTANCE_EPSILON = np.float32(1e-6)


@inlined
def sample_noise(env: int, data: SmaxData, rng: Array) -> None:
    """Sample the random inputs of `simulate_step`.

    One cooldown offset per unit is sufficient, because no unit can attack twice in one step.
    """
    for unit in range(data.health.shape[1]):
        data.cooldown_noise[env, unit] = (3 * sample_uniform(rng) - 1) * TICK_SECONDS
        if unit >= data.ally_count:
            data.pursuit_noise[env, unit] = sample_uniform(rng)


@inlined
def simulate_step(env: int, data: SmaxData, actions: Array, out: StepArrays) -> None:
    """Apply the agents' `actions`, int64 [N], and write the reward, termination and `win`."""
    health, ally_count, unit_count = data.health[env], data.ally_count, data.health.shape[1]
    for unit in range(unit_count):
        if unit < ally_count:
            data.action[env, unit] = actions[unit]
        elif health[unit] > 0:
            data.action[env, unit] = _select_enemy_action(env, data, unit)

    enemy_health_before = _compute_mean_health(env, data, ally_count, unit_count)
    for _ in range(TICKS_PER_STEP):
        _apply_attacks(env, data)
        _move_and_damage_units(env, data)
        separate_units(env, data)
    enemy_health = _compute_mean_health(env, data, ally_count, unit_count)
    ally_health = _compute_mean_health(env, data, 0, ally_count)

    has_won = enemy_health == 0 and ally_health > 0
    for agent in range(ally_count):  # dead agents included
        out.reward[env, agent] = (
            enemy_health_before - enemy_health + (WIN_REWARD if has_won else ZERO)
        )
    out.terminated[env] = enemy_health == 0 or ally_health == 0
    out.stats[env, WIN_COLUMN] = ONE if has_won else ZERO


@inlined
def _compute_mean_health(env: int, data: SmaxData, start_index: int, stop_index: int) -> np.float32:
    """Return the mean health fraction of the units in `range(start_index, stop_index)`."""
    total_health_fraction = ZERO
    for unit in range(start_index, stop_index):
        total_health_fraction += data.health[env, unit] / MAX_HEALTH[data.unit_type[env, unit]]
    return total_health_fraction / np.float32(stop_index - start_index)


@inlined
def _select_enemy_action(env: int, data: SmaxData, enemy: int) -> int:
    """Return the first action that is possible, of:

    1. attack the previous step's target;
    2. attack the nearest ally;
    3. move towards a random ally within `sight_range`;
    4. move towards the waypoint.
    """
    position, health, ally_count = data.position[env], data.health[env], data.ally_count
    attack_range = ATTACK_RANGE[data.unit_type[env, enemy]]
    sight_range = SIGHT_RANGE[data.unit_type[env, enemy]]
    attack_action, nearest_distance, visible_count = STOP, attack_range, 0
    for action in range(ATTACK, ATTACK + ally_count):
        ally = decode_target(enemy, action, ally_count)
        if health[ally] > 0:
            distance = compute_distance(position, enemy, ally)
            if distance < attack_range and action == data.action[env, enemy]:
                return action
            if distance < nearest_distance:
                attack_action, nearest_distance = action, distance
            visible_count += distance < sight_range
    if attack_action != STOP:
        return attack_action

    x, y = data.waypoint[env, enemy, X], data.waypoint[env, enemy, Y]
    skip_count = int(data.pursuit_noise[env, enemy] * visible_count)
    for ally in range(ally_count):
        if health[ally] > 0 and compute_distance(position, enemy, ally) < sight_range:
            if skip_count == 0:
                x, y = position[ally, X], position[ally, Y]
                break
            skip_count -= 1
    return _select_direction(x - position[enemy, X], y - position[enemy, Y])


@inlined
def _select_direction(dx: float, dy: float) -> int:
    """Return the move with the greatest progress along (dx, dy); the lowest action on a tie."""
    if dy >= abs(dx):
        return NORTH
    if dx >= abs(dy):
        return EAST
    return SOUTH if -dy >= abs(dx) else WEST


@inlined
def _apply_attacks(env: int, data: SmaxData) -> None:
    """Update the cooldowns and accumulate `data.damage`, so that attacks are simultaneous."""
    health, cooldown, damage = data.health[env], data.cooldown[env], data.damage[env]
    for unit in range(len(health)):
        damage[unit] = 0
    for unit in range(len(health)):
        action, unit_type = data.action[env, unit], data.unit_type[env, unit]
        if cooldown[unit] <= 0 and action >= ATTACK and health[unit] > 0:
            target = decode_target(unit, action, data.ally_count)
            distance = compute_distance(data.position[env], unit, target)
            if health[target] > 0 and distance < ATTACK_RANGE[unit_type]:
                damage[target] += DAMAGE[unit_type]
                cooldown[unit] = COOLDOWN[unit_type] + data.cooldown_noise[env, unit]
                continue
        cooldown[unit] -= TICK_SECONDS


@inlined
def _move_and_damage_units(env: int, data: SmaxData) -> None:
    position, health = data.position[env], data.health[env]
    for unit in range(len(health)):
        if health[unit] > 0:
            health[unit] = max(health[unit] - data.damage[env, unit], ZERO)
            move_action = min(data.action[env, unit], STOP)
            step_length = SPEED[data.unit_type[env, unit]] * TICK_SECONDS
            for axis in range(2):
                coordinate = position[unit, axis] + DIRECTIONS[move_action, axis] * step_length
                position[unit, axis] = min(max(coordinate, ZERO), MAP_SIZE)
                if data.walls_cause_death and not 0 < coordinate < MAP_SIZE:
                    health[unit] = 0


@inlined
def separate_units(env: int, data: SmaxData) -> None:
    """Move both units of each overlapping pair apart by half of the overlap, simultaneously."""
    position, health, displacement = data.position[env], data.health[env], data.displacement[env]
    unit_type = data.unit_type[env]
    for unit in range(len(health)):
        displacement[unit, X] = displacement[unit, Y] = 0
        if health[unit] == 0:
            continue
        x, y, radius = position[unit, X], position[unit, Y], RADIUS[unit_type[unit]]
        for other_unit in range(unit):
            dx, dy = x - position[other_unit, X], y - position[other_unit, Y]
            squared_distance = dx * dx + dy * dy
            contact_distance = radius + RADIUS[unit_type[other_unit]]
            if squared_distance < contact_distance * contact_distance and health[other_unit] > 0:
                distance = math.sqrt(squared_distance) + DISTANCE_EPSILON
                scale = max(contact_distance / distance - ONE, ZERO) * HALF
                displacement[unit, X] += dx * scale
                displacement[unit, Y] += dy * scale
                displacement[other_unit, X] -= dx * scale
                displacement[other_unit, Y] -= dy * scale
    for unit in range(len(health)):
        position[unit, X] += displacement[unit, X]
        position[unit, Y] += displacement[unit, Y]
