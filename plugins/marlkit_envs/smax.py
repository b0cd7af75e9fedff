"""SMAX: StarCraft-style unit control against a scripted enemy, with JaxMARL 0.2.0's rules."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from marlkit import Count, Role, TeamSpec, checked, require
from marlkit_envs.compiled import CompiledTask, EnvFunctions, StepArrays
from marlkit_envs.smax_battle import ONE, ZERO, sample_noise, simulate_step
from marlkit_envs.smax_drawing import draw_battle
from marlkit_envs.smax_spawning import spawn_units
from marlkit_envs.smax_units import (
    ATTACK,
    ATTACK_RANGE,
    COOLDOWN,
    DIRECTIONS,
    MAP_SIZE,
    MAPS,
    MAX_HEALTH,
    SIGHT_RANGE,
    STOP,
    UNIT_SYMBOLS,
    UNIT_TYPE_COUNT,
    SmaxData,
    X,
    Y,
    compute_distance,
)
from marlkit_envs.task import TEAM_RETURN, StepLimit
from marlkit_kernels.jit import Array, inlined

# A unit block: health, x, y, cooldown and one-hot type.
UNIT_BLOCK_SIZE = 4 + UNIT_TYPE_COUNT
# A relative block: health, dx, dy, previous move (x, y), previous attack, cooldown, one-hot type.
RELATIVE_BLOCK_SIZE = 7 + UNIT_TYPE_COUNT
STATE_POSITION_SCALE = np.float32(4)  # the state's coordinates span [-2, 2]


@inlined
def _step_env(env: int, data: SmaxData, actions: Array, rng: Array, out: StepArrays) -> None:
    sample_noise(env, data, rng)
    simulate_step(env, data, actions, out)


@inlined
def _observe_env(env: int, data: SmaxData, out: StepArrays) -> None:
    """Write the state, which has a unit block per unit, then each agent's observation and masks."""
    state = out.state[env]
    _fill_zeros(state)
    for unit in range(data.health.shape[1]):
        if data.health[env, unit] > 0:
            block = state[unit * UNIT_BLOCK_SIZE :]
            _write_unit_block(env, data, unit, block)
            for column in range(1, 3):
                block[column] = (block[column] - np.float32(0.5)) * STATE_POSITION_SCALE
    for agent in range(data.ally_count):
        obs, legal = out.obs[env, agent], out.legal[env, agent]
        is_alive = data.health[env, agent] > 0
        out.active[env, agent] = is_alive
        _fill_zeros(obs)
        for action in range(len(legal)):
            legal[action] = action == STOP or (is_alive and action < STOP)
        if is_alive:
            _observe_other_units(env, data, agent, state, obs, legal)
            _write_unit_block(env, data, agent, obs[len(obs) - UNIT_BLOCK_SIZE :])


class Smax(CompiledTask):
    """One agent controls each allied unit, against the scripted enemy team of `map`.

    Every agent's reward is the decrease in the enemies' mean health fraction, plus 1 for a win.
    A dead agent is inactive, and continues to receive that reward.

    Args:
        map: A key of `MAPS`.
        see_enemy_actions: Whether observations include the previous actions of visible enemies.
        walls_cause_death: Whether a unit dies when it reaches the edge of the map.
        max_steps: The time limit. JaxMARL's `max_steps=100` ends an episode after 101 steps.
    """

    functions = EnvFunctions(spawn_units, _step_env, _observe_env)
    saved_fields = ("unit_type", "position", "health", "cooldown", "action", "waypoint")
    data: SmaxData

    @checked
    def __init__(
        self,
        num_envs: Count,
        map: str = "5m_vs_6m",
        see_enemy_actions: bool = True,
        walls_cause_death: bool = True,
        max_steps: StepLimit = 101,
    ) -> None:
        require(map in MAPS, f"map={map!r} is not a SMAX map. The maps are {', '.join(MAPS)}")
        allies, enemies, randomised = MAPS[map]
        unit_count = len(allies + enemies)
        obs_size = (unit_count - 1) * RELATIVE_BLOCK_SIZE + UNIT_BLOCK_SIZE
        team = TeamSpec(
            (Role("unit", (obs_size,), (ATTACK + len(enemies),)),) * len(allies),
            shared_state_size=unit_count * UNIT_BLOCK_SIZE,
            stat_names=(TEAM_RETURN, "win"),
        )
        super().__init__(team, num_envs, max_steps)
        self.description = f"SMAX, {map}"
        shape = num_envs, unit_count
        unit_types = np.array([UNIT_SYMBOLS.index(symbol) for symbol in allies + enemies], np.int32)
        self.data = SmaxData(
            unit_type=np.tile(unit_types, (num_envs, 1)),
            position=np.zeros((*shape, 2), np.float32),
            health=np.zeros(shape, np.float32),
            cooldown=np.zeros(shape, np.float32),
            action=np.zeros(shape, np.int32),
            waypoint=np.zeros((*shape, 2), np.float32),
            cooldown_noise=np.zeros(shape, np.float32),
            pursuit_noise=np.zeros(shape, np.float64),
            damage=np.zeros(shape, np.float32),
            displacement=np.zeros((*shape, 2), np.float32),
            ally_count=len(allies),
            randomised=randomised,
            see_enemy_actions=see_enemy_actions,
            walls_cause_death=walls_cause_death,
        )
        self.reset(seed=0)

    def render(self, index: int = 0, **options: Any) -> NDArray[np.uint8]:
        caption = f"{self.description}    step {int(self._step_count[index])}"
        return draw_battle(self.data, index, caption)


@inlined
def _fill_zeros(values: Array) -> None:
    for index in range(len(values)):
        values[index] = 0


@inlined
def _write_unit_block(env: int, data: SmaxData, unit: int, block: Array) -> None:
    """Write the nonzero columns of a unit block, with coordinates in [0, 1]."""
    unit_type = data.unit_type[env, unit]
    block[0] = data.health[env, unit] / MAX_HEALTH[unit_type]
    block[1] = data.position[env, unit, X] / MAP_SIZE
    block[2] = data.position[env, unit, Y] / MAP_SIZE
    block[3] = min(max(data.cooldown[env, unit] / COOLDOWN[unit_type], ZERO), ONE)
    block[4 + unit_type] = 1


@inlined
def _observe_other_units(
    env: int, data: SmaxData, agent: int, state: Array, obs: Array, legal: Array
) -> None:
    """Write a relative block for each live unit within `sight_range`, and set the legal attacks."""
    position, ally_count, unit_count = data.position[env], data.ally_count, data.health.shape[1]
    sight_range = SIGHT_RANGE[data.unit_type[env, agent]]
    attack_range = ATTACK_RANGE[data.unit_type[env, agent]]
    for unit in range(unit_count):
        distance = compute_distance(position, agent, unit)
        if unit == agent or data.health[env, unit] == 0 or distance >= sight_range:
            continue
        is_enemy = unit >= ally_count
        if is_enemy:
            legal[ATTACK + unit - ally_count] = distance < attack_range
        block = obs[(unit - (unit > agent)) * RELATIVE_BLOCK_SIZE :]
        block[0] = state[unit * UNIT_BLOCK_SIZE]
        block[1] = (position[unit, X] - position[agent, X]) / sight_range
        block[2] = (position[unit, Y] - position[agent, Y]) / sight_range
        if data.see_enemy_actions or not is_enemy:
            action = data.action[env, unit]
            if action < ATTACK:
                block[3], block[4] = DIRECTIONS[action, X], DIRECTIONS[action, Y]
            else:
                max_action = STOP + (ally_count if is_enemy else unit_count - ally_count)
                block[5] = np.float32(action) / np.float32(max_action)
        block[6] = state[unit * UNIT_BLOCK_SIZE + 3]
        block[7 + data.unit_type[env, unit]] = 1
