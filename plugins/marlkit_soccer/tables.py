"""A game's settings, converted to the record arrays that kernels read."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from marlkit_kernels.jit import Array
from marlkit_soccer.game import TICK, Body, Game, Material, Move, RoleSettings, RosterEntry

MAX_DISTANCE = 1e6  # larger than any pitch
SPHERE_INERTIA = 0.4  # of a solid sphere, in units of mass x radius^2


def make_records(rows: Sequence[Mapping[str, Any]]) -> Array:
    """Convert mappings with the same keys to a record array, with floats as float32."""
    columns = {field_name: np.array([row[field_name] for row in rows]) for field_name in rows[0]}
    fields = [
        (field_name, np.float32 if column.dtype.kind == "f" else column.dtype, column.shape[1:])
        for field_name, column in columns.items()
    ]
    table = np.zeros(len(rows), np.dtype(fields, align=True))
    for field_name, column in columns.items():
        table[field_name] = column
    return table


def get_attack_direction(team: int) -> float:
    """Return the sign of x at the opponent's goal: 1 for blue and -1 for purple."""
    return 1.0 - 2 * team


def make_rules_table(game: Game) -> Array:
    """Return one record with the timing, the pitch and the materials of body contacts."""
    pitch = game.pitch
    has_solid_goals = pitch.net_back is None
    goal_back, wall_back = pitch.net_back or pitch.goal_line, pitch.net_back or pitch.half_length
    corner_face = np.array([pitch.half_width - pitch.goal_half_width, pitch.corner])
    row = {
        "ticks_per_step": game.ticks_per_step,
        "max_ticks": game.max_steps * game.ticks_per_step,
        "substeps": game.contacts.substeps,
        "half_length": pitch.half_length,
        "half_width": pitch.half_width,
        "ramp_width": pitch.ramp_width,
        "ramp_push": pitch.ramp_push,
        "goal_half_width": pitch.goal_half_width,
        "goal_line": pitch.goal_line,
        "goal_distance": game.ball.radius if has_solid_goals else 0.0,
        "has_nets": not has_solid_goals,
        "is_blue_goal_closed": pitch.blue_goal_wall is not None,
        # The |x| of blue's and purple's end of the pitch: between the posts, and outside them.
        "goal_back": [pitch.blue_goal_wall or goal_back, goal_back],
        "wall_back": [pitch.blue_goal_wall or wall_back, wall_back],
        "has_corners": pitch.corner > 0 or not has_solid_goals,
        "corner_normal": -corner_face / np.linalg.norm(corner_face),
        **_get_material_fields("ball", game.contacts.ball_player),
        **_get_material_fields("player", game.contacts.player_player),
    }
    return make_records([row])


def make_body_table(game: Game) -> Array:
    """Return a record per body with its physical properties, zone and spawn point."""
    ball = {
        **_get_body_fields(game.ball, game.contacts.ball_wall),
        "spin_response": 1 / SPHERE_INERTIA,
        "spin_damping": 1 - game.ball.angular_drag * TICK,
    }
    players = [_get_player_fields(game, team, entry) for team, entry in game.players]
    return make_records([ball, *players])


def make_move_table(game: Game, roster: Sequence[RosterEntry]) -> Array:
    """Return [player, action] records of an action's effect per tick. Padding has no effect."""
    num_actions = max(game.make_role(entry.role).num_actions for entry in roster)
    action_records = []
    for role in (game.roles[entry.role] for entry in roster):
        actions = list(itertools.product(*role.actions))
        actions += [()] * (num_actions - len(actions))
        action_records += [_make_action_record(game, role, action) for action in actions]
    return make_records(action_records).reshape(len(roster), num_actions)


def make_reward_table(game: Game, team: int) -> Array:
    """Return a record of `Rewards` per player of `team`."""
    rewards = [game.roles[entry.role].rewards for entry in game.rosters[team]]
    return make_records(
        [
            {field_name: float(value) for field_name, value in role_rewards}
            for role_rewards in rewards
        ]
    )


def _get_material_fields(prefix: str, material: Material) -> dict[str, float]:
    return {f"{prefix}_{field}": value for field, value in material}


def _get_body_fields(body: Body, wall_material: Material) -> dict[str, Any]:
    return {
        "radius": body.radius,
        "mass": body.mass,
        "damping": 1 - body.drag * TICK,
        "floor_friction": body.floor_friction,
        **_get_material_fields("wall", wall_material),
        **{f"scatter_{field}": float(value) for field, value in body.scatter},
        "spin_response": 0.0,
        "spin_damping": 0.0,
        "attack_direction": 0.0,
        "spawn_point": [0.0, 0.0],
        "zone": [-MAX_DISTANCE, MAX_DISTANCE],
        "num_actions": 0,
    }


def _get_player_fields(game: Game, team: int, entry: RosterEntry) -> dict[str, Any]:
    attack_direction = get_attack_direction(team)
    return {
        **_get_body_fields(game.player, game.contacts.player_wall),
        "attack_direction": attack_direction,
        "spawn_point": [entry.x * attack_direction, entry.z * attack_direction],
        "zone": sorted(x * attack_direction for x in _get_zone(game, entry)),
        "num_actions": game.make_role(entry.role).num_actions,
    }


def _get_zone(game: Game, entry: RosterEntry) -> tuple[float, float]:
    """Return the interval of x, bounded by the role's planes, that contains the spawn point."""
    plane_x = game.zones.get_plane(entry.role) or MAX_DISTANCE
    if abs(entry.x) <= plane_x:
        return -plane_x, plane_x
    return math.copysign(plane_x, entry.x), math.copysign(MAX_DISTANCE, entry.x)


def _make_action_record(game: Game, role: RoleSettings, action: tuple[Move, ...]) -> dict[str, Any]:
    push_by_move = {
        "forward": (0.0, role.forward),
        "back": (0.0, -role.forward),
        "right": (role.sideways, 0.0),
        "left": (-role.sideways, 0.0),
    }
    # As in Unity, a later branch's push overrides an earlier one's, but does not disable the kick.
    push = next(
        (push_by_move[move] for move in reversed(action) if move in push_by_move), (0.0, 0.0)
    )
    turn_angle = math.radians(game.player.turn) * (
        ("turn_right" in action) - ("turn_left" in action)
    )
    can_kick = role.always_kicks or "forward" in action
    return {
        "push": np.multiply(push, game.player.push),
        "turn": [math.sin(turn_angle), math.cos(turn_angle)],
        "kick": can_kick * game.player.kick * TICK / game.ball.mass,
    }
