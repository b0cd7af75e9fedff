"""Level-based foraging, as implemented in lbforaging.

An entity is a player or a food, stored as (row, column, level). A removed food has level 0.
"""

from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import Field

from marlkit import Count, NonNegative, TeamSpec, checked, require
from marlkit_envs.compiled import CompiledTask, EnvFunctions, StepArrays
from marlkit_envs.task import TEAM_RETURN, StepLimit, make_agent_roles
from marlkit_kernels.jit import Array, inlined
from marlkit_kernels.rng import sample_integer

MAX_SIZE = 1000
MAX_ENTITIES = 1000  # applies to players and foods separately
MAX_LEVEL = 1000

ROW, COLUMN, LEVEL = 0, 1, 2
MOVES = np.array([(0, 0), (-1, 0), (1, 0), (0, -1), (0, 1), (0, 0)])  # indexed by action
LOAD = 5
MAX_REQUIRED_PLAYERS = 3  # any group of this many players can load any food
MAX_SPAWN_ATTEMPTS = 1000  # at this limit, an episode starts with fewer foods than requested


class ForagingData(NamedTuple):
    players: Array  # int64 [B, N, 3]
    foods: Array  # int64 [B, F, 3], in row-major order of their cells
    total_food_level: Array  # int64 [B], at the start of the episode
    targets: Array  # int64 [B, N, 3], scratch buffer for the cells that players move to
    size: int
    sight: int
    max_level: int
    cooperative: bool
    penalty: float


@inlined
def _reset_env(env: int, data: ForagingData, rng: Array) -> None:
    _spawn_players(data.players[env], data, rng)
    _spawn_foods(data.foods[env], data.players[env], data, rng)
    data.total_food_level[env] = _sum_levels(data.foods[env])


@inlined
def _step_env(env: int, data: ForagingData, actions: Array, rng: Array, out: StepArrays) -> None:
    players, foods = data.players[env], data.foods[env]
    _move_players(players, foods, actions, data.size, data.targets[env])
    _load_foods(players, foods, actions, data.total_food_level[env], data.penalty, out.reward[env])
    out.terminated[env] = _sum_levels(foods) == 0


@inlined
def _observe_env(env: int, data: ForagingData, out: StepArrays) -> None:
    players, foods, obs_size = data.players[env], data.foods[env], out.obs.shape[2]
    for player in range(len(players)):
        _write_observation(players, foods, player, data.sight, out.obs[env, player])
        _write_state(players, foods, player, data, out.state[env, player * obs_size :])


class Foraging(CompiledTask):
    """Players adjacent to a food load it together if their total level is at least the food's.

    The food's reward is split in proportion to their levels, and an episode's food rewards sum to
    1. If `cooperative`, each food's level is the sum of the three lowest player levels. `penalty`
    is subtracted for a failed load.
    """

    functions = EnvFunctions(_reset_env, _step_env, _observe_env)
    saved_fields = ("players", "foods", "total_food_level")
    data: ForagingData

    @checked
    def __init__(
        self,
        num_envs: Count,
        size: Annotated[int, Field(ge=3, le=MAX_SIZE)] = 8,
        players: Annotated[int, Field(ge=1, le=MAX_ENTITIES)] = 2,
        foods: Annotated[int, Field(ge=1, le=MAX_ENTITIES)] = 2,
        cooperative: bool = True,
        sight: Annotated[int, Field(ge=1, le=MAX_SIZE)] | None = None,
        max_level: Annotated[int, Field(ge=1, le=MAX_LEVEL)] = 2,
        penalty: NonNegative = 0.0,
        max_steps: StepLimit = 50,
    ) -> None:
        require(
            players < (size - 2) ** 2,
            f"players={players} can occupy every interior cell of a board of size={size}, which "
            "leaves none for food. Decrease players or increase size.",
        )
        obs_size = 3 * (foods + players)
        roles = make_agent_roles(players, obs_size, len(MOVES))
        team = TeamSpec(roles, agent_state_size=obs_size, stat_names=(TEAM_RETURN,))
        super().__init__(team, num_envs, max_steps)
        self.description = f"Foraging, {size}x{size} with {players} players and {foods} foods"
        self.data = ForagingData(
            players=np.zeros((num_envs, players, 3), np.int64),
            foods=np.zeros((num_envs, foods, 3), np.int64),
            total_food_level=np.zeros(num_envs, np.int64),
            targets=np.zeros((num_envs, players, 3), np.int64),
            size=size,
            sight=sight or size,
            max_level=max_level,
            cooperative=cooperative,
            penalty=penalty,
        )
        self.reset(seed=0)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if "worth" in state:  # format 1
            state = state | {"total_food_level": state["worth"]}
        super().load_state_dict(state)


@inlined
def _set_entity(entities: Array, index: int, row: int, column: int, level: int) -> None:
    entities[index, ROW], entities[index, COLUMN], entities[index, LEVEL] = row, column, level


@inlined
def _get_entity(entities: Array, index: int) -> tuple[int, int, int]:
    return entities[index, ROW], entities[index, COLUMN], entities[index, LEVEL]


@inlined
def _sum_levels(entities: Array) -> int:
    total_level = 0
    for index in range(len(entities)):
        total_level += entities[index, LEVEL]
    return total_level


@inlined
def _count_entities_in_radius(entities: Array, row: int, column: int, radius: int) -> int:
    """Count the entities whose Manhattan distance from the cell is at most `radius`."""
    entity_count = 0
    for index in range(len(entities)):
        distance = abs(entities[index, ROW] - row) + abs(entities[index, COLUMN] - column)
        entity_count += entities[index, LEVEL] > 0 and distance <= radius
    return entity_count


@inlined
def _spawn_players(players: Array, data: ForagingData, rng: Array) -> None:
    spawned_count = 0
    while spawned_count < len(players):
        row = sample_integer(rng, 0, data.size - 1)
        column = sample_integer(rng, 0, data.size - 1)
        if not _count_entities_in_radius(players[:spawned_count], row, column, 0):
            _set_entity(players, spawned_count, row, column, sample_integer(rng, 1, data.max_level))
            spawned_count += 1


@inlined
def _spawn_foods(foods: Array, players: Array, data: ForagingData, rng: Array) -> None:
    """Spawn foods on interior cells, at a Manhattan distance greater than 2 from each other."""
    for food in range(len(foods)):
        _set_entity(foods, food, 0, 0, 0)
    max_level = _sum_lowest_levels(players, data.max_level)
    min_level = max_level if data.cooperative else 1
    spawned_count = 0
    for _ in range(MAX_SPAWN_ATTEMPTS):
        row = sample_integer(rng, 1, data.size - 2)
        column = sample_integer(rng, 1, data.size - 2)
        if not _count_entities_in_radius(foods, row, column, 2) and not _count_entities_in_radius(
            players, row, column, 0
        ):
            _insert_food(
                foods, spawned_count, row, column, sample_integer(rng, min_level, max_level)
            )
            spawned_count += 1
            if spawned_count == len(foods):
                break


@inlined
def _sum_lowest_levels(players: Array, max_level: int) -> int:
    """Sum the `MAX_REQUIRED_PLAYERS` lowest player levels."""
    total_level = player_count = 0
    for level in range(1, max_level + 1):
        for player in range(len(players)):
            if players[player, LEVEL] == level and player_count < MAX_REQUIRED_PLAYERS:
                total_level += level
                player_count += 1
    return total_level


@inlined
def _insert_food(foods: Array, food_count: int, row: int, column: int, level: int) -> None:
    """Insert a food among the first `food_count` rows, preserving row-major order."""
    index = food_count
    while index > 0 and (foods[index - 1, ROW], foods[index - 1, COLUMN]) > (row, column):
        _set_entity(foods, index, *_get_entity(foods, index - 1))
        index -= 1
    _set_entity(foods, index, row, column, level)


@inlined
def _move_players(
    players: Array, foods: Array, actions: Array, board_size: int, target_cells: Array
) -> None:
    """The border and foods block a move. Players with the same target cell do not move."""
    for player in range(len(players)):
        row = players[player, ROW] + MOVES[actions[player], ROW]
        column = players[player, COLUMN] + MOVES[actions[player], COLUMN]
        if not (0 <= row < board_size and 0 <= column < board_size) or _count_entities_in_radius(
            foods, row, column, 0
        ):
            row, column = players[player, ROW], players[player, COLUMN]
        _set_entity(target_cells, player, row, column, players[player, LEVEL])
    for player in range(len(players)):
        row, column, level = _get_entity(target_cells, player)
        if _count_entities_in_radius(target_cells, row, column, 0) == 1:
            _set_entity(players, player, row, column, level)


@inlined
def _is_loading_food(player: Array, action: int, food: Array) -> bool:
    distance = abs(player[ROW] - food[ROW]) + abs(player[COLUMN] - food[COLUMN])
    return bool(action == LOAD and food[LEVEL] > 0 and distance == 1)


@inlined
def _load_foods(
    players: Array, foods: Array, actions: Array, total_level: int, penalty: float, reward: Array
) -> None:
    for food in range(len(foods)):
        group_level, food_level = 0, foods[food, LEVEL]
        for player in range(len(players)):
            if _is_loading_food(players[player], actions[player], foods[food]):
                group_level += players[player, LEVEL]
        is_loaded = group_level >= food_level
        for player in range(len(players)):
            if _is_loading_food(players[player], actions[player], foods[food]):
                level_fraction = players[player, LEVEL] / group_level
                reward[player] = (
                    level_fraction * food_level / total_level if is_loaded else -penalty
                )
        if is_loaded:
            foods[food, LEVEL] = 0


@inlined
def _get_player_index(observer: int, rank: int) -> int:
    """Return item `rank` of the player list that has `observer` first and the others in order."""
    return observer if rank == 0 else rank - (rank <= observer)


@inlined
def _write_entry(vector: Array, index: int, row: float, column: float, level: float) -> None:
    start_index = 3 * index
    vector[start_index + ROW], vector[start_index + COLUMN], vector[start_index + LEVEL] = (
        row,
        column,
        level,
    )


@inlined
def _write_observation(
    players: Array, foods: Array, observer: int, sight_range: int, obs: Array
) -> None:
    """Write the visible foods, then the visible players, each list padded with (-1, -1, 0).

    Coordinates are relative to the top left of the observer's window, which is clipped to the
    board. As in lbforaging, players are visible for a full window's width from that corner, and
    foods only within `sight_range` of the observer.
    """
    own_row, own_column, _ = _get_entity(players, observer)
    top_row, left_column = max(own_row - sight_range, 0), max(own_column - sight_range, 0)
    for index in range(len(foods) + len(players)):
        _write_entry(obs, index, -1, -1, 0)
    index = 0
    for food in range(len(foods)):
        row, column, level = _get_entity(foods, food)
        if level > 0 and max(abs(row - own_row), abs(column - own_column)) <= sight_range:
            _write_entry(obs, index, row - top_row, column - left_column, level)
            index += 1
    index = len(foods)
    for rank in range(len(players)):
        row, column, level = _get_entity(players, _get_player_index(observer, rank))
        if 0 <= row - top_row <= 2 * sight_range and 0 <= column - left_column <= 2 * sight_range:
            _write_entry(obs, index, row - top_row, column - left_column, level)
            index += 1


@inlined
def _write_state(
    players: Array, foods: Array, observer: int, data: ForagingData, state: Array
) -> None:
    """Write the normalised offset and level of every food and player, regardless of `sight`.

    The observer's own entry contains its offset to the centre of the board.
    """
    own_row, own_column, _ = _get_entity(players, observer)
    board_centre = (data.size - 1) / 2
    for index in range(len(foods) + len(players)):
        if index < len(foods):
            row, column, level = _get_entity(foods, index)
        else:
            row, column, level = _get_entity(
                players, _get_player_index(observer, index - len(foods))
            )
        row_offset = (board_centre if index == len(foods) else row) - own_row
        column_offset = (board_centre if index == len(foods) else column) - own_column
        scale = (level > 0) / board_centre
        _write_entry(
            state, index, row_offset * scale, column_offset * scale, level / data.max_level
        )
