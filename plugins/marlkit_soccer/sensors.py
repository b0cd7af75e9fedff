"""Unity's ray sensors: sphere casts from each player, which report their nearest hit."""

from typing import NamedTuple

from marlkit_kernels.jit import Array, inlined
from marlkit_soccer.geometry import dot, maximum, rotate_right, sign, sqrt, to_world_frame
from marlkit_soccer.lanes import LANES, Lanes, Mask, Record, Vec, as_lanes, make_vec, where
from marlkit_soccer.memory import prefetch_column, shift_row_left, store_column, store_transposed
from marlkit_soccer.sensor_tables import SensorTables
from marlkit_soccer.tables import MAX_DISTANCE
from marlkit_soccer.world import X, Z

MIN_SLOPE = 1e-6  # bounds the distance to a wall that is parallel to the ray
MAX_INITIAL_OVERLAP = 0.05  # a cast ignores a wall that its sphere initially overlaps by more


class Hit(NamedTuple):
    distance: Lanes
    column: Lanes  # the index in the ray's one-hot


@inlined
def write_observations(
    block: int, bodies: Array, rules: Array, tables: SensorTables, first: Array, obs: Array
) -> None:
    """Append a frame to every sensor's stack, in one block's rows of a team's `obs` [B, N, O]."""
    env_slice = slice(block * LANES, (block + 1) * LANES)
    for sensor in tables.sensors:
        stack = obs[env_slice, sensor.slot, sensor.start : sensor.stop]
        for angle_index in range(sensor.num_angles):
            cast_rays(tables.scratch, bodies[block], rules[0], tables, sensor, angle_index)
            for height_index in range(sensor.num_heights):
                for frame_index in range(sensor.stack):
                    frame_start = frame_index * sensor.frame_size
                    prefetch_column(
                        stack, frame_start + get_ray_column(sensor, height_index, angle_index)
                    )
        _append_frame(tables.scratch, stack, sensor.frame_size, first[env_slice])


@inlined
def get_ray_column(sensor: Record, height_index: int, angle_index: int) -> int:
    """Return the first column of a ray in its sensor's frame, from its height and angle indices."""
    return int((height_index * sensor.num_angles + angle_index) * sensor.ray_size)


@inlined
def cast_rays(
    frame: Array,
    bodies: Array,
    rules: Record,
    tables: SensorTables,
    sensor: Record,
    angle_index: int,
) -> None:
    """Cast the sensor's rays at `angle_index`, one per height, and store the hits in `frame`."""
    player, ray = as_lanes(bodies[sensor.body]), tables.rays[sensor.first_angle + angle_index]
    direction = to_world_frame(player.heading, make_vec(ray.right, ray.forward))
    # Walls have the same cross-section at every height.
    wall_hit = _intersect_walls(player.position, direction, rules, sensor, tables.planes)
    for height_index in range(sensor.num_heights):
        discs = tables.discs[sensor.first_height + height_index]
        hit = _intersect_bodies(wall_hit, bodies, direction, discs, sensor.body)
        _store_hit(frame, get_ray_column(sensor, height_index, angle_index), hit, sensor)


@inlined
def _store_hit(frame: Array, start_column: int, hit: Hit, sensor: Record) -> None:
    """Store a one-hot over the tags and a miss, then the distance as a fraction of the length."""
    for column in range(sensor.ray_size - 1):
        store_column(frame, start_column + column, where(hit.column == column, 1.0, 0.0))
    distance = hit.distance * (1 / sensor.length)
    if sensor.distance_needs_tag:
        distance = where(hit.column < sensor.miss, distance, 0.0)
    store_column(frame, start_column + sensor.ray_size - 1, distance)


@inlined
def _append_frame(frame: Array, stack: Array, frame_size: int, first: Array) -> None:
    """Drop each game's oldest frame and append `frame`. Frames from before kick-off are zero."""
    history_size = stack.shape[1] - frame_size
    for lane in range(LANES if history_size else 0):
        if first[lane]:
            stack[lane, :history_size] = 0
        else:
            shift_row_left(stack, lane, frame_size)
    store_transposed(frame, stack[:, history_size:])


@inlined
def _select_nearer_hit(hit: Hit, is_valid: Mask, distance: Lanes, column: Lanes) -> Hit:
    is_nearer = is_valid & (distance < hit.distance)
    return Hit(where(is_nearer, distance, hit.distance), where(is_nearer, column, hit.column))


@inlined
def _intersect_bodies(hit: Hit, bodies: Array, direction: Vec, discs: Array, own_index: int) -> Hit:
    origin = as_lanes(bodies[own_index]).position
    for index in range(len(bodies)):
        if index != own_index:
            disc, offset = discs[index], as_lanes(bodies[index]).position - origin
            hit = _intersect_disc(hit, offset, direction, disc.squared_radius, disc.column)
    return hit


@inlined
def _intersect_disc(
    hit: Hit, offset: Vec, direction: Vec, squared_radius: float, column: float
) -> Hit:
    """As in Unity, a disc that the sphere overlaps at its origin is ignored."""
    lateral_offset = dot(offset, rotate_right(direction))
    discriminant = squared_radius - lateral_offset * lateral_offset
    distance = dot(offset, direction) - sqrt(discriminant)
    return _select_nearer_hit(hit, (discriminant > 0.0) & (distance >= 0.0), distance, column)


@inlined
def _intersect_walls(
    origin: Vec, direction: Vec, rules: Record, sensor: Record, planes: Array
) -> Hit:
    """A sphere cast equals a ray cast against walls that are inflated by the sphere's radius."""
    # Mirror the pitch so that the ray points towards +x and +z.
    is_mirrored, mirrored_origin = direction.x < 0.0, origin * sign(direction)
    slope = make_vec(maximum(abs(direction.x), MIN_SLOPE), maximum(abs(direction.z), MIN_SLOPE))
    sphere_front, inverse_slope = mirrored_origin + sensor.radius, 1.0 / slope
    goal_column = where(is_mirrored, sensor.goals[0], sensor.goals[1])

    side_distance = maximum(rules.half_width - sphere_front.z, 0.0) * inverse_slope.z
    is_in_range = side_distance < sensor.length
    hit = Hit(
        where(is_in_range, side_distance, sensor.length),
        where(is_in_range, sensor.wall, sensor.miss),
    )

    goal_back = where(is_mirrored, rules.goal_back[0], rules.goal_back[1])
    goal_distance = maximum(goal_back - sphere_front.x, 0.0) * inverse_slope.x
    is_between_posts = abs(mirrored_origin.z + slope.z * goal_distance) < rules.goal_half_width
    hit = _select_nearer_hit(hit, is_between_posts, goal_distance, goal_column)
    wall_back = where(is_mirrored, rules.wall_back[0], rules.wall_back[1])
    end_distance = maximum(wall_back - sphere_front.x, 0.0) * inverse_slope.x
    hit = _select_nearer_hit(hit, end_distance < MAX_DISTANCE, end_distance, sensor.wall)

    if rules.has_nets:
        net_gap = rules.goal_half_width - sphere_front.z
        net_distance = maximum(net_gap, 0.0) * inverse_slope.z
        x = origin.x + direction.x * net_distance
        net_column = where(x < 0.0, sensor.goals[0], sensor.goals[1])
        is_on_net = (net_gap > -MAX_INITIAL_OVERLAP) & (abs(x) > rules.half_length)
        hit = _select_nearer_hit(hit, is_on_net, net_distance, net_column)
    if rules.has_corners:
        for corner_index in range(4):
            mirror_signs = make_vec(1 - 2 * (corner_index // 2), 1 - 2 * (corner_index % 2))
            hit = _intersect_corner(
                hit, origin * mirror_signs, direction * mirror_signs, rules, sensor
            )
    for plane_x in planes:  # each plane's mirror image is also listed
        plane_distance = (plane_x - sphere_front.x) * inverse_slope.x
        hit = _select_nearer_hit(hit, sphere_front.x <= plane_x, plane_distance, sensor.untagged)
    return hit


@inlined
def _intersect_corner(hit: Hit, origin: Vec, direction: Vec, rules: Record, sensor: Record) -> Hit:
    """Intersect the corner wall at +x and +z, and the post at its end."""
    post_offset = make_vec(rules.half_length, rules.goal_half_width) - origin
    normal = make_vec(rules.corner_normal[X], rules.corner_normal[Z])
    wall_gap, slope = -dot(post_offset, normal) - sensor.radius, -dot(direction, normal)
    distance = maximum(wall_gap, 0.0) / maximum(slope, MIN_SLOPE)
    is_outside_post = dot(direction * distance - post_offset, rotate_right(normal)) >= 0.0
    is_on_wall = (wall_gap > -MAX_INITIAL_OVERLAP) & (slope > 0.0) & is_outside_post
    hit = _select_nearer_hit(hit, is_on_wall, distance, sensor.wall)
    return _intersect_disc(hit, post_offset, direction, sensor.radius * sensor.radius, sensor.wall)
