"""The initial state of a SMAX battle."""

from marlkit_envs.smax_battle import separate_units
from marlkit_envs.smax_units import MAP_SIZE, MAX_HEALTH, STOP, UNIT_TYPE_COUNT, SmaxData, X, Y
from marlkit_kernels.jit import Array, inlined
from marlkit_kernels.rng import sample_integer, sample_uniform

MAP_CENTRE = float(MAP_SIZE) / 2
MAX_SPAWN_OFFSET = 2  # the maximum offset of a unit from its group's centre, on each axis


@inlined
def spawn_units(env: int, data: SmaxData, rng: Array) -> None:
    """Reset one battle. On a randomised map, both teams have the same size and unit types."""
    position, unit_type, ally_count = data.position[env], data.unit_type[env], data.ally_count
    if data.randomised:
        for ally in range(ally_count):
            unit_type[ally] = sample_integer(rng, 0, UNIT_TYPE_COUNT - 1)
            unit_type[ally_count + ally] = unit_type[ally]
        if sample_uniform(rng) < 0.5:
            _spawn_mirrored_teams(position, ally_count, rng)
        else:
            _spawn_surrounded_formation(position, ally_count, rng)
    else:
        for unit in range(len(position)):
            x = 0.5 * MAP_CENTRE if unit < ally_count else 1.5 * MAP_CENTRE
            _spawn_unit_near(position[unit], x, MAP_CENTRE, rng)

    for unit in range(len(position)):
        data.health[env, unit] = MAX_HEALTH[unit_type[unit]]
        data.cooldown[env, unit] = 0
        data.action[env, unit] = STOP
    separate_units(env, data)
    for unit in range(len(position)):
        for axis in range(2):
            data.waypoint[env, unit, axis] = MAP_SIZE - position[unit, axis]


@inlined
def _spawn_unit_near(unit_position: Array, x: float, y: float, rng: Array) -> None:
    unit_position[X] = x + MAX_SPAWN_OFFSET * (2 * sample_uniform(rng) - 1)
    unit_position[Y] = y + MAX_SPAWN_OFFSET * (2 * sample_uniform(rng) - 1)


@inlined
def _spawn_mirrored_teams(position: Array, team_size: int, rng: Array) -> None:
    """Sample the allies uniformly in the west half, and reflect them to position the enemies."""
    for ally in range(team_size):
        position[ally, X] = MAP_CENTRE * sample_uniform(rng)
        position[ally, Y] = MAP_SIZE * sample_uniform(rng)
        position[team_size + ally, X] = MAP_SIZE - position[ally, X]
        position[team_size + ally, Y] = position[ally, Y]


@inlined
def _spawn_surrounded_formation(position: Array, team_size: int, rng: Array) -> None:
    """Spawn a random team at the centre, and the other in four groups, one towards each corner."""
    inner_start_index = team_size * sample_integer(rng, 0, 1)
    outer_start_index = team_size - inner_start_index
    group_fractions = (
        sample_uniform(rng),
        sample_uniform(rng),
        sample_uniform(rng),
        sample_uniform(rng),
    )
    for index in range(team_size):
        _spawn_unit_near(position[inner_start_index + index], MAP_CENTRE, MAP_CENTRE, rng)
        group = sample_integer(rng, 0, 3)
        offset = MAP_CENTRE * group_fractions[group]
        x = MAP_CENTRE + offset if group // 2 else MAP_CENTRE - offset
        y = MAP_CENTRE + offset if group % 2 else MAP_CENTRE - offset
        _spawn_unit_near(position[outer_start_index + index], x, y, rng)
