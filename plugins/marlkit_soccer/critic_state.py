"""The input of critics and the scripted team: the full game state, in each player's frame."""

from typing import NamedTuple

import numpy as np

from marlkit_kernels.jit import Array, inlined
from marlkit_soccer.game import Game
from marlkit_soccer.geometry import norm, to_local_frame
from marlkit_soccer.lanes import LANES, Record, Vec, as_lanes, make_vec
from marlkit_soccer.memory import allocate_scratch, store_column, store_transposed
from marlkit_soccer.tables import get_attack_direction
from marlkit_soccer.world import BALL

# Factors that scale the features to a magnitude of about 1.
DISTANCE_SCALE = 1 / 10
SPEED_SCALE = 1 / 15

# The columns of one player's state. The player's features come first, in the team's frame (x
# towards the opponent's goal). All others are in the player's frame, as (right, forward).
POSITION, VELOCITY, HEADING, BALL_DISTANCE, PLAYER_SIZE = 0, 2, 4, 6, 7
BALL_POSITION, BALL_VELOCITY, OWN_GOAL, OPPONENT_GOAL = 7, 9, 11, 13
OTHER_PLAYERS = 15  # teammates, then opponents, then the elapsed time if rewards depend on it


class StateLayout(NamedTuple):
    """The constants of one team's state."""

    body_indices: Array  # the team's players, then the opponent's
    num_agents: int
    agent_state_size: int
    attack_direction: float
    scratch: Array


def get_agent_state_size(game: Game) -> int:
    has_time_cost = any(game.roles[entry.role].rewards.time_cost for _, entry in game.players)
    return OTHER_PLAYERS + PLAYER_SIZE * (len(game.players) - 1) + has_time_cost


def make_state_layout(game: Game, team: int) -> StateLayout:
    num_agents, agent_state_size = len(game.rosters[team]), get_agent_state_size(game)
    body_indices = 1 + np.roll(np.arange(len(game.players)), -game.get_first_player(team))
    scratch = allocate_scratch(num_agents * agent_state_size)
    return StateLayout(
        body_indices, num_agents, agent_state_size, get_attack_direction(team), scratch
    )


@inlined
def write_state(
    block: int, bodies: Array, matches: Array, rules: Array, layout: StateLayout, state: Array
) -> None:
    """Write one block's rows of a team's `state` [B, N * agent_state_size]."""
    slots = range(layout.num_agents)
    store_agent_states(layout.scratch, slots, bodies[block], matches[block], rules[0], layout)
    store_transposed(layout.scratch, state[block * LANES : (block + 1) * LANES])


@inlined
def store_agent_states(
    out: Array, slots: range, bodies: Array, match: Record, rules: Record, layout: StateLayout
) -> None:
    """Store the columns of `out` that belong to the players in `slots`."""
    ball = as_lanes(bodies[BALL])
    opponent_goal = make_vec(layout.attack_direction * rules.goal_line, 0.0)
    team_heading = make_vec(0.0, layout.attack_direction)
    for slot in slots:
        start_column, own_index = slot * layout.agent_state_size, layout.body_indices[slot]
        player = as_lanes(bodies[own_index])
        origin, heading = player.position, player.heading
        _store_player(out, start_column, player, ball, make_vec(0.0, 0.0), team_heading)
        _store_vec(
            out, start_column + BALL_POSITION, heading, ball.position - origin, DISTANCE_SCALE
        )
        _store_vec(out, start_column + BALL_VELOCITY, heading, ball.velocity, SPEED_SCALE)
        _store_vec(out, start_column + OWN_GOAL, heading, -opponent_goal - origin, DISTANCE_SCALE)
        _store_vec(
            out, start_column + OPPONENT_GOAL, heading, opponent_goal - origin, DISTANCE_SCALE
        )
        column = OTHER_PLAYERS
        for body_index in layout.body_indices:
            if body_index != own_index:
                _store_player(
                    out, start_column + column, as_lanes(bodies[body_index]), ball, origin, heading
                )
                column += PLAYER_SIZE
        if column < layout.agent_state_size:
            store_column(out, start_column + column, as_lanes(match).ticks / rules.max_ticks)


@inlined
def _store_player(
    out: Array, start_column: int, player: Record, ball: Record, origin: Vec, heading: Vec
) -> None:
    _store_vec(out, start_column + POSITION, heading, player.position - origin, DISTANCE_SCALE)
    _store_vec(out, start_column + VELOCITY, heading, player.velocity, SPEED_SCALE)
    store_column(out, start_column + HEADING, to_local_frame(heading, player.heading))
    store_column(
        out, start_column + BALL_DISTANCE, norm(ball.position - player.position) * DISTANCE_SCALE
    )


@inlined
def _store_vec(out: Array, column: int, heading: Vec, vector: Vec, scale: float) -> None:
    store_column(out, column, to_local_frame(heading, vector) * scale)
