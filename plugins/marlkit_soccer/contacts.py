"""Collision detection and response between players, the ball and the walls.

`properties` is `tables.make_body_table`, and `rules` the row of `tables.make_rules_table`.
"""

from marlkit_kernels.jit import Array, inlined
from marlkit_soccer.geometry import clip, dot, maximum, minimum, normalise_vec, rotate_right, sign
from marlkit_soccer.lanes import Lanes, Record, Vec, as_lanes, is_any_set, make_vec, where
from marlkit_soccer.world import BALL, X, Z

# Unity's defaults.
BOUNCE_THRESHOLD = 2.0  # impacts at a lower speed have no restitution
CONTACT_GAP = 0.02  # bodies closer than this are in contact


@inlined
def _compute_impulse(
    depth: Lanes,
    normal: Vec,
    velocity: Vec,
    spin: Lanes,
    bounce: float,
    friction: float,
    tangential_compliance: float,
) -> tuple[Vec, Lanes]:
    """Return a contact's change to the relative `velocity`, and its tangential component.

    Friction cancels the slip between the surfaces, up to Coulomb's limit. `tangential_compliance`
    is the slip removed per unit of friction impulse: above 1 if the impulse also spins the ball.
    """
    closing_speed = where(depth > 0.0, maximum(-dot(velocity, normal), 0.0), 0.0)
    normal_impulse = closing_speed * where(closing_speed > BOUNCE_THRESHOLD, 1.0 + bounce, 1.0)
    slip = dot(velocity, rotate_right(normal)) + spin
    friction_impulse = clip(slip * (-1.0 / tangential_compliance), normal_impulse * friction)
    return normal * normal_impulse + rotate_right(normal) * friction_impulse, friction_impulse


@inlined
def collide_players(bodies: Array, properties: Array, rules: Record) -> None:
    """Accumulate the contacts between players. Equal masses split each impulse in half."""
    for index in range(1, len(bodies)):
        player, diameter = as_lanes(bodies[index]), 2 * properties[index].radius
        for other_index in range(index + 1, len(bodies)):
            other_player = as_lanes(bodies[other_index])
            offset = player.position - other_player.position
            is_overlapping = dot(offset, offset) < diameter * diameter
            if is_any_set(is_overlapping):
                normal = normalise_vec(offset)
                depth = where(is_overlapping, diameter - dot(offset, normal), 0.0)
                impulse, _ = _compute_impulse(
                    depth,
                    normal,
                    player.velocity - other_player.velocity,
                    player.spin,
                    rules.player_bounce,
                    rules.player_friction,
                    1.0,
                )
                player.position_change += normal * (0.5 * depth)
                other_player.position_change -= normal * (0.5 * depth)
                player.velocity_change += impulse * 0.5
                other_player.velocity_change -= impulse * 0.5


@inlined
def collide_ball(bodies: Array, properties: Array, rules: Record) -> None:
    """Accumulate the contacts between the ball and the players, then apply all contacts."""
    ball, ball_properties = as_lanes(bodies[BALL]), properties[BALL]
    has_contact, contact_count, spin_change = False, 0.0, 0.0
    for index in range(1, len(bodies)):
        player, player_mass = as_lanes(bodies[index]), properties[index].mass
        offset = ball.position - player.position
        radius_sum = properties[index].radius + ball_properties.radius
        is_touching = dot(offset, offset) < (radius_sum + CONTACT_GAP) ** 2
        if is_any_set(is_touching):
            has_contact = True
            normal = normalise_vec(offset)
            depth = maximum(radius_sum - dot(offset, normal), 0.0)
            ball_fraction = player_mass / (player_mass + ball_properties.mass)
            impulse, friction_impulse = _compute_impulse(
                depth,
                normal,
                ball.velocity - player.velocity,
                ball.spin,
                rules.ball_bounce,
                rules.ball_friction,
                1.0 + ball_fraction * ball_properties.spin_response,
            )
            ball.position_change += normal * (depth * ball_fraction)
            player.position_change -= normal * (depth * (1.0 - ball_fraction))
            ball.velocity_change += impulse * ball_fraction
            player.velocity_change -= impulse * (1.0 - ball_fraction)
            spin_change += friction_impulse * (ball_fraction * ball_properties.spin_response)
            contact_count += where(depth > 0.0, 1.0, 0.0)
            player.ball_contact = where(is_touching, normal, player.ball_contact)
        _apply_contacts(player, 1.0)
    if has_contact:
        # Simultaneous contacts are averaged, so that two players do not double the ball's speed.
        contact_weight = 1.0 / maximum(contact_count, 1.0)
        _apply_contacts(ball, contact_weight)
        ball.spin += spin_change * contact_weight


@inlined
def _apply_contacts(body: Record, contact_weight: Lanes) -> None:
    body.position += body.position_change * contact_weight
    body.velocity += body.velocity_change * contact_weight
    body.position_change = 0.0
    body.velocity_change = 0.0


@inlined
def stop_at_ball(player: Record, ball: Record, radius_sum: float, duration: float) -> None:
    """Move the player out of a ball that a wall or another player blocks, regardless of mass."""
    offset, min_distance = ball.position - player.position, radius_sum - CONTACT_GAP
    is_overlapping = dot(offset, offset) < min_distance * min_distance
    if is_any_set(is_overlapping):
        normal = normalise_vec(offset)
        depth = where(is_overlapping, maximum(min_distance - dot(offset, normal), 0.0), 0.0)
        closing_speed = maximum(dot(player.velocity, normal), 0.0)
        player.position -= normal * depth
        player.velocity -= normal * minimum(closing_speed, depth * (1.0 / duration))


@inlined
def collide_walls(body: Record, body_properties: Record, rules: Record) -> None:
    """Resolve the body's contacts with walls. They are half-planes, which prevents tunnelling."""
    z, radius, zone = body.position.z, body_properties.radius, body_properties.zone
    depth = abs(z) + (radius - rules.half_width)
    if is_any_set(depth > 0.0):
        _resolve_wall_contact(
            body, body_properties, depth, make_vec(0.0, where(z < 0.0, 1.0, -1.0))
        )

    x, is_between_posts = body.position.x, abs(body.position.z) < rules.goal_half_width
    min_x = maximum(-where(is_between_posts, rules.goal_back[0], rules.wall_back[0]), zone[0])
    max_x = minimum(where(is_between_posts, rules.goal_back[1], rules.wall_back[1]), zone[1])
    depth = maximum(min_x - x, x - max_x) + radius
    if is_any_set(depth > 0.0):
        normal = make_vec(where(min_x - x > x - max_x, 1.0, -1.0), 0.0)
        _resolve_wall_contact(body, body_properties, depth, normal)

    if rules.has_corners:
        _collide_corner(body, body_properties, rules)


@inlined
def _collide_corner(body: Record, body_properties: Record, rules: Record) -> None:
    """A corner is a wedge with its apex at the post. One face is the wall, the other the net."""
    offset = abs(body.position) - make_vec(rules.half_length, rules.goal_half_width)
    wall_normal = make_vec(rules.corner_normal[X], rules.corner_normal[Z])
    face_normal = where(dot(offset, wall_normal) > -offset.z, wall_normal, make_vec(0.0, -1.0))
    is_near = dot(offset, face_normal) < body_properties.radius
    if is_any_set(is_near):
        is_at_post = (offset.x < 0.0) & (dot(offset, rotate_right(wall_normal)) < 0.0)
        normal = where(is_at_post, normalise_vec(offset), face_normal)
        depth = where(is_near, body_properties.radius - dot(offset, normal), 0.0)
        _resolve_wall_contact(body, body_properties, depth, normal * sign(body.position))


@inlined
def _resolve_wall_contact(body: Record, body_properties: Record, depth: Lanes, normal: Vec) -> None:
    impulse, friction_impulse = _compute_impulse(
        depth,
        normal,
        body.velocity,
        body.spin,
        body_properties.wall_bounce,
        body_properties.wall_friction,
        1.0 + body_properties.spin_response,
    )
    body.position += normal * maximum(depth, 0.0)
    body.velocity += impulse
    body.spin += friction_impulse * body_properties.spin_response
