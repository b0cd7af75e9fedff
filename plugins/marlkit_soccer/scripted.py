"""A scripted team. The player nearest the ball is the attacker, and the others are defenders.

Each player reads its columns of the critic state, whose frame has the player at the origin,
facing +z.
"""

import torch
from torch import Tensor

from marlkit import Policy, TimeStep
from marlkit_kernels.jit import Array, inlined, kernel
from marlkit_soccer.critic_state import (
    BALL_DISTANCE,
    BALL_POSITION,
    BALL_VELOCITY,
    DISTANCE_SCALE,
    HEADING,
    OPPONENT_GOAL,
    OWN_GOAL,
    SPEED_SCALE,
    VELOCITY,
    get_agent_state_size,
)
from marlkit_soccer.game import Game
from marlkit_soccer.geometry import dot, minimum, normalise_vec, to_local_frame, to_world_frame
from marlkit_soccer.lanes import LANES, Lanes, Record, Vec, make_vec, where
from marlkit_soccer.memory import allocate_scratch, load_column, store_column
from marlkit_soccer.tables import MAX_DISTANCE, make_move_table, make_records
from marlkit_soccer.world import X, Z

BALL_LOOKAHEAD = 0.15  # seconds by which the ball's position is extrapolated
PLAYER_LOOKAHEAD = 0.2  # seconds by which the player's position is extrapolated
APPROACH_DISTANCE = 1.0  # the gap between player and ball at the start of a shot
OVERSHOOT_DISTANCE = 3.0  # from the ball to a shooting player's target beyond the ball
DEFENCE_FRACTION = 0.4  # a defender's target, as a fraction of the line from ball to own goal
GOALIE_DISTANCE = 2.5  # from the centre of the goal to the goalie's target
CLEARING_DISTANCE = 4.0  # a goalie attacks a ball within this distance
HEADING_WEIGHT = 20.0  # of the squared heading error, relative to the squared position error


class ScriptedTeam(Policy):
    """A deterministic policy for any roster. Players of the role "goalie" stay near the goal."""

    def __init__(self, game: Game, team: int) -> None:
        roster = game.rosters[team]
        self._moves = make_move_table(game, roster)
        self._players = make_records(
            [
                {
                    "state_start": slot * get_agent_state_size(game),
                    "is_goalie": entry.role == "goalie",
                    "num_actions": game.make_role(entry.role).num_actions,
                    "radius_sum": game.player.radius + game.ball.radius,
                    "distance_per_push": game.ticks_per_step * PLAYER_LOOKAHEAD,
                }
                for slot, entry in enumerate(roster)
            ]
        )

    def __call__(
        self, view: TimeStep, previous_action: Tensor, memory: Tensor
    ) -> tuple[Tensor, Tensor]:
        state, probs = view.state.contiguous(), torch.zeros(view.legal.shape)
        _write_probs(state.numpy(), self._players, self._moves, allocate_scratch(1), probs.numpy())
        return probs, memory


@kernel
def _write_probs(
    state: Array, players: Array, action_table: Array, scratch: Array, probs: Array
) -> None:
    for first_env in range(0, len(state), LANES):
        block_state = state[first_env : first_env + LANES]
        for slot in range(len(players)):
            store_column(scratch, 0, select_action(block_state, players, action_table, slot))
            for lane in range(len(block_state)):
                probs[first_env + lane, slot, int(scratch[0, lane])] = 1


@inlined
def select_action(state: Array, players: Array, action_table: Array, slot: int) -> Lanes:
    """Return the action index of the player in `slot`, from one block's rows of `state`."""
    min_ball_distance = MAX_DISTANCE
    for teammate in players:
        if not teammate.is_goalie:
            ball_distance = load_column(state, teammate.state_start + BALL_DISTANCE)
            min_ball_distance = minimum(min_ball_distance, ball_distance)
    player = players[slot]
    offset, heading = _compute_target(state[:, player.state_start :], player, min_ball_distance)
    return _find_best_action(action_table[slot], player, offset, heading)


@inlined
def _compute_target(state: Array, player: Record, min_ball_distance: Lanes) -> tuple[Vec, Vec]:
    """Return the offset from the extrapolated position to the target, and the target heading."""
    ball_position = _load_vec(state, BALL_POSITION) * (1 / DISTANCE_SCALE)
    ball_position += _load_vec(state, BALL_VELOCITY) * (BALL_LOOKAHEAD / SPEED_SCALE)
    own_goal = _load_vec(state, OWN_GOAL) * (1 / DISTANCE_SCALE)
    opponent_goal = _load_vec(state, OPPONENT_GOAL) * (1 / DISTANCE_SCALE)
    heading = normalise_vec(opponent_goal - own_goal)
    if player.is_goalie:
        target = _compute_goalie_target(ball_position, own_goal)
    else:
        is_attacker = load_column(state, BALL_DISTANCE) <= min_ball_distance
        shot_direction = normalise_vec(opponent_goal - ball_position)
        attack_target = _compute_attack_target(ball_position, shot_direction, player.radius_sum)
        target = where(
            is_attacker,
            attack_target,
            ball_position + (own_goal - ball_position) * DEFENCE_FRACTION,
        )
        heading = where(is_attacker, shot_direction, heading)
    velocity = to_local_frame(_load_vec(state, HEADING), _load_vec(state, VELOCITY))
    return target - velocity * (PLAYER_LOOKAHEAD / SPEED_SCALE), heading


@inlined
def _compute_attack_target(ball_position: Vec, shot_direction: Vec, radius_sum: float) -> Vec:
    """Return a point beyond the ball if aligned with the shot, otherwise one behind the ball."""
    position = to_local_frame(shot_direction, -ball_position)
    distance_behind, lateral_offset = -position.z, position.x
    max_lateral_offset = 0.5 * radius_sum + 0.2 * distance_behind
    is_aligned = (distance_behind > 0.0) & (abs(lateral_offset) < max_lateral_offset)
    lateral_sign = where(lateral_offset < 0.0, -1.0, 1.0)
    lateral_clearance = lateral_sign * (radius_sum + 0.5 * APPROACH_DISTANCE)
    approach_point = make_vec(
        where(distance_behind > 0.5 * radius_sum, 0.0, lateral_clearance),
        -radius_sum - APPROACH_DISTANCE,
    )
    target = where(is_aligned, make_vec(0.0, OVERSHOOT_DISTANCE), approach_point)
    return ball_position + to_world_frame(shot_direction, target)


@inlined
def _compute_goalie_target(ball_position: Vec, own_goal: Vec) -> Vec:
    """Return a point beyond the ball if `can_clear`, otherwise between the ball and `own_goal`."""
    outward_direction = normalise_vec(ball_position - own_goal)
    is_near = dot(ball_position, ball_position) < CLEARING_DISTANCE**2
    can_clear = is_near & (dot(normalise_vec(ball_position), outward_direction) > 0.5)
    return where(
        can_clear,
        ball_position + outward_direction * OVERSHOOT_DISTANCE,
        own_goal + outward_direction * GOALIE_DISTANCE,
    )


@inlined
def _find_best_action(
    action_table: Array, player: Record, target_offset: Vec, target_heading: Vec
) -> Lanes:
    best_action, min_cost = 0.0, MAX_DISTANCE
    for action in range(player.num_actions):
        action_effect = action_table[action]
        position_error = (
            target_offset
            - make_vec(action_effect.push[X], action_effect.push[Z]) * player.distance_per_push
        )
        heading_error = target_heading - make_vec(action_effect.turn[X], action_effect.turn[Z])
        cost = (
            dot(position_error, position_error)
            + HEADING_WEIGHT * dot(heading_error, heading_error)
            - 1e-3 * action_effect.kick  # breaks ties in favour of kicking
        )
        best_action, min_cost = where(cost < min_cost, action, best_action), minimum(cost, min_cost)
    return best_action


@inlined
def _load_vec(state: Array, column: int) -> Vec:
    return make_vec(load_column(state, column), load_column(state, column + 1))
