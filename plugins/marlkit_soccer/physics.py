"""Motion and contacts of sliding discs and a spinning ball, in Unity's order of events.

`properties` is `tables.make_body_table`, and `rules` the row of `tables.make_rules_table`.
"""

from marlkit_kernels.jit import Array, inlined
from marlkit_soccer.contacts import collide_ball, collide_players, collide_walls, stop_at_ball
from marlkit_soccer.game import TICK
from marlkit_soccer.geometry import EPSILON, clip, dot, maximum, norm, sign, to_world_frame
from marlkit_soccer.lanes import Lanes, Record, Vec, as_lanes, make_vec, rsqrt, where
from marlkit_soccer.world import BALL

MAX_ANGULAR_SPEED = 7.0  # Unity's default, in radians per second
GOAL_TOLERANCE = 1e-3  # the rounding error in the position of a ball that a solid goal stopped


@inlined
def simulate_step(
    block: int, bodies: Array, matches: Array, properties: Array, rules_table: Array
) -> None:
    """Simulate one step's ticks in one block of games."""
    rules = rules_table[0]
    for _ in range(rules.ticks_per_step):
        _simulate_tick(bodies[block], as_lanes(matches[block]), properties, rules)


@inlined
def _simulate_tick(bodies: Array, match: Record, properties: Array, rules: Record) -> None:
    ball, ball_radius = as_lanes(bodies[BALL]), properties[BALL].radius
    match.ticks += where(match.goal == 0.0, 1.0, 0.0)
    for index in range(1, len(bodies)):
        _apply_action(as_lanes(bodies[index]))
    _apply_ramps(ball, rules)
    for index in range(len(bodies)):
        _apply_damping(as_lanes(bodies[index]), properties[index])
    ball.spin = clip(ball.spin * properties[BALL].spin_damping, MAX_ANGULAR_SPEED * ball_radius)

    substep_duration = TICK / rules.substeps
    for _ in range(rules.substeps):
        elapsed_time = where(
            match.goal == 0.0, substep_duration, 0.0
        )  # positions are frozen after a goal
        for index in range(len(bodies)):
            body = as_lanes(bodies[index])
            body.position += body.velocity * elapsed_time
        collide_players(bodies, properties, rules)
        collide_ball(bodies, properties, rules)
        for index in range(len(bodies)):  # the ball first: `stop_at_ball` needs its final position
            body = as_lanes(bodies[index])
            if index != BALL:
                stop_at_ball(body, ball, properties[index].radius + ball_radius, substep_duration)
            collide_walls(body, properties[index], rules)
        match.goal = where(match.goal == 0.0, _detect_goal(ball.position, rules), match.goal)

    for index in range(1, len(bodies)):
        _apply_kick(as_lanes(bodies[index]), ball)


@inlined
def _apply_action(player: Record) -> None:
    player.velocity += to_world_frame(player.heading, player.push)
    heading = to_world_frame(player.heading, player.turn)
    # One Newton step towards unit length prevents rounding errors from accumulating.
    player.heading = heading * (1.5 - 0.5 * dot(heading, heading))


@inlined
def _apply_ramps(ball: Record, rules: Record) -> None:
    """Accelerate the ball away from the side walls, and from the end walls outside the posts."""
    absolute_position = abs(ball.position)
    is_near_end = absolute_position.x > rules.half_length - rules.ramp_width
    is_on_end_ramp = is_near_end & (absolute_position.z > rules.goal_half_width)
    is_on_side_ramp = absolute_position.z > rules.half_width - rules.ramp_width
    gradient = make_vec(where(is_on_end_ramp, 1.0, 0.0), where(is_on_side_ramp, 1.0, 0.0))
    ball.velocity -= gradient * sign(ball.position) * rules.ramp_push


@inlined
def _apply_damping(body: Record, body_properties: Record) -> None:
    velocity = body.velocity * body_properties.damping
    friction_fraction = body_properties.floor_friction * rsqrt(dot(velocity, velocity) + EPSILON)
    body.velocity = velocity * maximum(1.0 - friction_fraction, 0.0)


@inlined
def _apply_kick(player: Record, ball: Record) -> None:
    """Apply the kick once, at the end of the tick in which contact with the ball begins."""
    is_new_contact = dot(player.previous_ball_contact, player.previous_ball_contact) == 0.0
    ball.velocity += player.ball_contact * where(is_new_contact, player.kick, 0.0)
    player.previous_ball_contact = player.ball_contact
    player.ball_contact = 0.0


@inlined
def _detect_goal(ball_position: Vec, rules: Record) -> Lanes:
    """Return 1 if the ball has reached purple's goal, -1 if blue's, and otherwise 0."""
    offset = make_vec(
        maximum(rules.goal_line - abs(ball_position.x), 0.0),
        maximum(abs(ball_position.z) - rules.goal_half_width, 0.0),
    )
    goal_sign = where(ball_position.x > 0.0, 1.0, 0.0 if rules.is_blue_goal_closed else -1.0)
    return where(norm(offset) < rules.goal_distance + GOAL_TOLERANCE, goal_sign, 0.0)
