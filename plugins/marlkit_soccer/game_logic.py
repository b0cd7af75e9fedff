"""The scalar parts of a step, one game at a time: kick-off, actions, episode ends and rewards."""

import math

import numpy as np

from marlkit_kernels.jit import Array, inlined, kernel
from marlkit_kernels.rng import sample_bits
from marlkit_soccer.lanes import LANES, Record
from marlkit_soccer.world import X, Z

STAT_NAMES = ("win", "draw", "loss")
WIN, DRAW, LOSS = range(3)


@kernel
def find_invalid_action(actions: Array, properties: Array, last: Array) -> int:
    """Return the index of the first player whose action is out of range, or -1."""
    for env in range(len(actions)):
        for player in range(actions.shape[1]):
            if not (0 <= actions[env, player] < properties[1 + player].num_actions or last[env]):
                return player
    return -1


@inlined
def begin_step(
    env: int,
    bodies: Array,
    matches: Array,
    rng_states: Array,
    actions: Array,
    last: Array,
    action_table: Array,
    properties: Array,
    rules: Array,
) -> None:
    """Apply the players' actions, or after a `last` row, move the bodies to kick-off positions.

    A game that restarts still runs one step of physics, with zero velocities and a negative tick
    count. That separates bodies that were spawned overlapping each other or a wall.
    """
    block, lane = env // LANES, env % LANES
    if last[env]:
        matches[block].ticks[lane] = -rules[0].ticks_per_step
        matches[block].goal[lane] = 0
        for index in range(len(properties)):
            _spawn_body(bodies[block, index], lane, properties[index], rng_states[env])
        return
    for player in range(len(action_table)):
        body, action_effect = bodies[block, 1 + player], action_table[player, actions[env, player]]
        for axis in range(2):
            body.push[axis, lane] = action_effect.push[axis]
            body.turn[axis, lane] = action_effect.turn[axis]
        body.kick[lane] = action_effect.kick


@inlined
def end_step(
    env: int, matches: Array, rules: Array, first: Array, last: Array, terminated: Array
) -> None:
    """Update the episode flags and the score."""
    match, lane = matches[env // LANES], env % LANES
    first[env] = last[env]
    if first[env]:
        match.ticks[lane] = match.goal[lane] = 0
    terminated[env] = match.goal[lane] != 0
    last[env] = terminated[env] or match.ticks[lane] >= rules[0].max_ticks
    if terminated[env]:
        match.score[int(match.goal[lane] < 0), lane] += 1


@inlined
def compute_rewards(
    env: int,
    matches: Array,
    rules: Array,
    reward_table: Array,
    attack_direction: float,
    first: Array,
    last: Array,
    reward: Array,
    stats: Array,
) -> None:
    """Write one team's `reward` [B, N] and `stats` [B, 3]."""
    match, lane = matches[env // LANES], env % LANES
    goal_difference = match.goal[lane] * attack_direction
    for slot in range(len(reward_table)):
        slot_rewards = reward_table[slot]
        total_reward = 0.0 if first[env] else slot_rewards.step
        if goal_difference > 0:
            total_reward += (
                slot_rewards.score - slot_rewards.time_cost * match.ticks[lane] / rules[0].max_ticks
            )
        elif goal_difference < 0:
            total_reward += slot_rewards.concede
        reward[env, slot] = total_reward
    stats[env, WIN] = goal_difference > 0
    stats[env, DRAW] = last[env] and goal_difference == 0
    stats[env, LOSS] = goal_difference < 0


@inlined
def _spawn_body(body: Record, lane: int, body_properties: Record, rng: Array) -> None:
    while True:  # rejection sampling, for the distribution of Unity's `Random.insideUnitSphere`
        x, y, z = (
            _sample_signed_uniform(rng),
            _sample_signed_uniform(rng),
            _sample_signed_uniform(rng),
        )
        if x * x + y * y + z * z <= 1:
            break
    x = body_properties.scatter_sphere * x + body_properties.scatter_x * _sample_signed_uniform(rng)
    z = body_properties.scatter_sphere * z + body_properties.scatter_z * _sample_signed_uniform(rng)
    yaw_noise = body_properties.scatter_yaw * _sample_signed_uniform(rng)
    yaw = math.radians(90 * body_properties.attack_direction + yaw_noise)
    body.position[X, lane] = body_properties.spawn_point[X] + x
    body.position[Z, lane] = body_properties.spawn_point[Z] + z
    body.heading[X, lane], body.heading[Z, lane] = math.sin(yaw), math.cos(yaw)
    body.turn[X, lane], body.turn[Z, lane] = 0, 1
    body.spin[lane] = body.kick[lane] = 0
    for axis in range(2):
        body.velocity[axis, lane] = body.push[axis, lane] = 0


@inlined
def _sample_signed_uniform(rng: Array) -> float:
    """Return a float64 that is uniform in [-1, 1)."""
    return float(np.int64(sample_bits(rng))) / 2.0**63
