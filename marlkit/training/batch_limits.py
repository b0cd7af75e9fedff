"""Upper bounds on the default batch sizes, so that images and entities fit in memory."""

import sys

from marlkit.data import EntitySensor, Role, TeamSpec
from marlkit.networks.attention import count_attention_values

_MAX_BATCH_BYTES = 128_000_000
_FLOAT_BYTES = 4
MIN_CHUNK_LENGTH = 16


def get_max_batch_steps(*teams: TeamSpec) -> int:
    """Return how many steps of `teams` fit in 128 MB. Vector observations have no limit."""
    roles = [role for team in teams for role in team.roles]
    if not any(role.structured_sensors for role in roles):
        return sys.maxsize
    value_count = sum(team.num_agents * team.obs_size + team.state_size for team in teams)
    value_count += sum(map(_count_activations, roles))
    return max(_MAX_BATCH_BYTES // (_FLOAT_BYTES * value_count), 1)


def get_max_env_count(*teams: TeamSpec) -> int:
    """Return how many envs have a rollout of the shortest default length within that limit."""
    return max(get_max_batch_steps(*teams) // (MIN_CHUNK_LENGTH + 1), 1)


def _count_activations(role: Role) -> int:
    """Unlike a convolution's, attention's activations are much larger than its input."""
    return sum(
        count_attention_values(sensor)
        for sensor in role.sensors
        if isinstance(sensor, EntitySensor)
    )
