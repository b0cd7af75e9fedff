"""The multi-robot warehouse, with the rules of the `rware` 2.0 package."""

from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from marlkit import Count, TeamSpec, checked, require
from marlkit_envs.compiled import CompiledTask, EnvFunctions, StepArrays
from marlkit_envs.rware_drawing import draw_warehouse
from marlkit_envs.rware_grid import (
    ACTION_COUNT,
    AFTER_LEFT_TURN,
    AFTER_RIGHT_TURN,
    DIRECTION,
    LOADED,
    NO_SHELF,
    REQUESTED_SHELF,
    SHELF,
    TOGGLE_LOAD,
    TURN_LEFT,
    TURN_RIGHT,
    UP,
    RwareData,
    Size,
    X,
    Y,
    make_layout,
)
from marlkit_envs.rware_movement import MOVE_COLUMN_COUNT, NO_AGENT, find_agent, move_agents
from marlkit_envs.task import TEAM_RETURN, StepLimit, make_agent_roles
from marlkit_kernels.jit import Array, inlined
from marlkit_kernels.rng import sample_integer

MAX_AGENTS = 64
MAX_SENSOR_RANGE = 5

# An agent block: x, y, loaded, one-hot direction and one more flag. The flag is "in a corridor" in
# an observation, and "carries a requested shelf" in the state.
AGENT_BLOCK_SIZE = 8
# A cell block: has an agent, its one-hot direction (UP if none), has a shelf, shelf is requested.
CELL_BLOCK_SIZE = 7


@inlined
def _reset_env(env: int, data: RwareData, rng: Array) -> None:
    agents, shelves = data.agents[env], data.shelves[env]
    height, width = shelves.shape
    for y in range(height):
        for x in range(width):
            shelves[y, x] = SHELF if data.is_rack[y, x] else NO_SHELF
    for _ in range(data.request_count):
        _request_random_shelf(shelves, rng)
    agent = 0
    while agent < len(agents):
        x, y = sample_integer(rng, 0, width - 1), sample_integer(rng, 0, height - 1)
        if find_agent(agents[:agent], x, y) == NO_AGENT:
            agents[agent, X], agents[agent, Y] = x, y
            agents[agent, DIRECTION], agents[agent, LOADED] = sample_integer(rng, 0, 3), 0
            agent += 1


@inlined
def _step_env(env: int, data: RwareData, actions: Array, rng: Array, out: StepArrays) -> None:
    agents, shelves = data.agents[env], data.shelves[env]
    move_agents(env, data, actions)
    for agent in range(len(agents)):
        x, y = agents[agent, X], agents[agent, Y]
        if actions[agent] == TURN_LEFT:
            agents[agent, DIRECTION] = AFTER_LEFT_TURN[agents[agent, DIRECTION]]
        elif actions[agent] == TURN_RIGHT:
            agents[agent, DIRECTION] = AFTER_RIGHT_TURN[agents[agent, DIRECTION]]
        elif actions[agent] == TOGGLE_LOAD and data.is_rack[y, x] and shelves[y, x] != NO_SHELF:
            agents[agent, LOADED] = 1 - agents[agent, LOADED]
    for goal in range(len(data.goals)):
        x, y = data.goals[goal, X], data.goals[goal, Y]
        if shelves[y, x] == REQUESTED_SHELF:
            _request_random_shelf(shelves, rng)  # before the write below, to exclude this shelf
            shelves[y, x] = SHELF
            out.reward[env, find_agent(agents, x, y)] = 1


@inlined
def _observe_env(env: int, data: RwareData, out: StepArrays) -> None:
    for agent in range(data.agents.shape[1]):
        _write_observation(env, data, agent, out.obs[env, agent])
    _write_state(env, data, out.state[env])


class Rware(CompiledTask):
    """Agents carry requested shelves to a goal cell, for an individual reward of 1 per delivery.

    An agent can unload a shelf only in an empty rack cell. Each delivery creates a new request.

    Args:
        size: The layout, as in the package's env IDs.
        agents: The number of agents.
        requests: The number of shelves that are requested at any time. None means `agents`.
        sensor_range: The number of cells that an agent observes in each direction.
        max_steps: The time limit.
    """

    functions = EnvFunctions(_reset_env, _step_env, _observe_env)
    saved_fields = ("agents", "shelves")
    data: RwareData

    @checked
    def __init__(
        self,
        num_envs: Count,
        size: Size = "tiny",
        agents: Annotated[int, Field(ge=1, le=MAX_AGENTS)] = 4,
        requests: Count | None = None,
        sensor_range: Annotated[int, Field(ge=1, le=MAX_SENSOR_RANGE)] = 1,
        max_steps: StepLimit = 500,
    ) -> None:
        is_rack, goals = make_layout(size)
        shelf_count, request_count = int(is_rack.sum()), requests or agents
        require(
            request_count < shelf_count,
            f"requests={request_count} (default: agents) must be less than the {shelf_count} "
            f"shelves of size={size}",
        )
        obs_size = AGENT_BLOCK_SIZE + (2 * sensor_range + 1) ** 2 * CELL_BLOCK_SIZE
        team = TeamSpec(
            make_agent_roles(agents, obs_size, ACTION_COUNT),
            shared_state_size=agents * AGENT_BLOCK_SIZE + 2 * shelf_count,
            stat_names=(TEAM_RETURN,),
        )
        super().__init__(team, num_envs, max_steps)
        self.description = f"RWARE, {size}, {agents} agents"
        self.data = RwareData(
            agents=np.zeros((num_envs, agents, 4), np.int32),
            shelves=np.zeros((num_envs, *is_rack.shape), np.int8),
            moves=np.zeros((num_envs, agents, MOVE_COLUMN_COUNT), np.int32),
            is_rack=is_rack,
            goals=goals,
            request_count=request_count,
            sensor_range=sensor_range,
        )
        self.reset(seed=0)

    def render(self, index: int = 0, **options: Any) -> NDArray[np.uint8]:
        step, delivery_count = int(self._step_count[index]), int(self.view.stats[index, 0])
        return draw_warehouse(
            self.data, index, f"RWARE    step {step}    {delivery_count} delivered"
        )


@inlined
def _request_random_shelf(shelves: Array, rng: Array) -> None:
    """Select uniformly among the shelves that are not requested, by rejection sampling."""
    while True:
        x = sample_integer(rng, 0, shelves.shape[1] - 1)
        y = sample_integer(rng, 0, shelves.shape[0] - 1)
        if shelves[y, x] == SHELF:
            shelves[y, x] = REQUESTED_SHELF
            return


@inlined
def _write_direction(direction: int, one_hot: Array) -> None:
    for index in range(4):
        one_hot[index] = index == direction


@inlined
def _write_observation(env: int, data: RwareData, agent: int, obs: Array) -> None:
    """Write an agent block, then a cell block per cell in sensor range, in row-major order."""
    agents, shelves = data.agents[env], data.shelves[env]
    x, y = agents[agent, X], agents[agent, Y]
    obs[0], obs[1], obs[2] = x, y, agents[agent, LOADED]
    _write_direction(agents[agent, DIRECTION], obs[3:])
    obs[7] = not data.is_rack[y, x]

    left_x, top_y, window_size = (
        x - data.sensor_range,
        y - data.sensor_range,
        2 * data.sensor_range + 1,
    )
    for row in range(window_size):
        for column in range(window_size):
            is_inside = (
                0 <= top_y + row < shelves.shape[0] and 0 <= left_x + column < shelves.shape[1]
            )
            shelf = shelves[top_y + row, left_x + column] if is_inside else NO_SHELF
            block = obs[AGENT_BLOCK_SIZE + (row * window_size + column) * CELL_BLOCK_SIZE :]
            block[0], block[5], block[6] = 0, shelf != NO_SHELF, shelf == REQUESTED_SHELF
            _write_direction(UP, block[1:])
    for other_agent in range(len(agents)):
        row, column = agents[other_agent, Y] - top_y, agents[other_agent, X] - left_x
        if 0 <= row < window_size and 0 <= column < window_size:
            block = obs[AGENT_BLOCK_SIZE + (row * window_size + column) * CELL_BLOCK_SIZE :]
            block[0] = 1
            _write_direction(agents[other_agent, DIRECTION], block[1:])


@inlined
def _write_state(env: int, data: RwareData, state: Array) -> None:
    """Write an agent block per agent, then (has no shelf, shelf is requested) per rack cell.

    Coordinates are scaled to [-1, 1].
    """
    agents, shelves = data.agents[env], data.shelves[env]
    height, width = shelves.shape
    for agent in range(len(agents)):
        x, y, load_flag = agents[agent, X], agents[agent, Y], agents[agent, LOADED]
        block = state[agent * AGENT_BLOCK_SIZE :]
        block[0], block[1], block[2] = 2 * x / (width - 1) - 1, 2 * y / (height - 1) - 1, load_flag
        _write_direction(agents[agent, DIRECTION], block[3:])
        block[7] = load_flag == 1 and shelves[y, x] == REQUESTED_SHELF
    column = len(agents) * AGENT_BLOCK_SIZE
    for y in range(height):
        for x in range(width):
            if data.is_rack[y, x]:
                state[column] = shelves[y, x] == NO_SHELF
                state[column + 1] = shelves[y, x] == REQUESTED_SHELF
                column += 2
