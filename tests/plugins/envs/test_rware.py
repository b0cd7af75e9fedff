"""Compare the RWARE kernel with the `rware` package, from the same states and actions."""

import gymnasium
import numpy as np
import pytest
import torch
from rware.warehouse import Direction
from scipy import stats

from marlkit import MarlkitError
from marlkit.testing import check_env
from marlkit_envs.drawing import BLUE, GREEN, GREY, RED, YELLOW
from marlkit_envs.rware import Rware
from marlkit_envs.rware_drawing import CELL_PIXELS
from marlkit_envs.rware_grid import (
    DIRECTION,
    DOWN,
    FORWARD,
    LEFT,
    LOADED,
    NO_SHELF,
    NOOP,
    OFFSETS,
    REQUESTED_SHELF,
    RIGHT,
    SHELF,
    UP,
)


def make_reference_env(layout_name="tiny", agent_count=4, **settings):
    env_id = f"rware:rware-{layout_name}-{agent_count}ag-v2"
    return gymnasium.make(env_id, disable_env_checker=True, **settings).unwrapped


def read_state(reference_env):
    """Return the reference's state as one env's rows of `data.agents` and `data.shelves`."""
    agent_states = [
        (agent.x, agent.y, agent.dir.value, agent.carrying_shelf is not None)
        for agent in reference_env.agents
    ]
    shelf_grid = np.zeros(reference_env.grid_size, np.int8)
    for shelf in reference_env.shelfs:
        shelf_grid[shelf.y, shelf.x] = (
            REQUESTED_SHELF if shelf in reference_env.request_queue else SHELF
        )
    return np.array(agent_states), shelf_grid


def move_agents_near_goals(reference_env, rng):
    """Move the agents to the bottom rows, half of them loaded, for collisions and deliveries."""
    height, width = reference_env.grid_size
    cells = [
        (x, y) for x in range(width // 2 - 3, width // 2 + 3) for y in (height - 2, height - 1)
    ]
    shelf_iterator = iter(dict.fromkeys([*reference_env.request_queue, *reference_env.shelfs]))
    for agent, (x, y) in zip(reference_env.agents, rng.permutation(cells).tolist(), strict=False):
        agent.x, agent.y, agent.dir = x, y, Direction(rng.integers(4))
        if rng.random() < 0.5:
            agent.carrying_shelf = shelf = next(shelf_iterator)
            shelf.x, shelf.y = x, y
    reference_env._recalc_grid()


def has_tie(agent_states, actions):
    """Return whether two equally long chains of forward moves have the same target cell."""
    target_cells = {
        (x, y): tuple((x, y) + OFFSETS[direction])
        for (x, y, direction, _), action in zip(agent_states.tolist(), actions, strict=True)
        if action == FORWARD
    }

    def get_chain_length(cell, visited_cells=()):
        follower_cells = [
            source_cell
            for source_cell, target_cell in target_cells.items()
            if target_cell == cell and source_cell not in visited_cells
        ]
        return 1 + max(
            (
                get_chain_length(source_cell, (*visited_cells, cell))
                for source_cell in follower_cells
            ),
            default=0,
        )

    return len(
        {
            (target_cell, get_chain_length(source_cell))
            for source_cell, target_cell in target_cells.items()
        }
    ) < len(target_cells)


@pytest.mark.parametrize(
    ("layout_name", "agent_count", "request_count", "sensor_range"),
    [("tiny", 4, 4, 1), ("small", 10, 20, 2), ("medium", 6, 3, 1), ("large", 2, 2, 1)],
)
def test_steps_match_the_reference_package(layout_name, agent_count, request_count, sensor_range):
    env = Rware(1, layout_name, agent_count, request_count, sensor_range, max_steps=10_000)
    reference_env = make_reference_env(
        layout_name, agent_count, request_queue_size=request_count, sensor_range=sensor_range
    )
    [view], data, rng = env.observe(), env.data, np.random.default_rng(0)
    np.testing.assert_array_equal(data.is_rack, reference_env.highways == 0)
    assert list(map(tuple, data.goals)) == reference_env.goals
    delivery_count = unload_count = 0
    for episode in range(16):
        reference_env.reset(seed=episode)
        if episode % 2:
            move_agents_near_goals(reference_env, rng)
        for _ in range(30):
            previous_agents, _ = data.agents[0], data.shelves[0] = read_state(reference_env)
            actions = rng.choice(5, agent_count, p=[0.05, 0.5, 0.15, 0.15, 0.15])
            obs, rewards, *_ = reference_env.step(actions)
            env.step([torch.tensor(actions[None])])
            expected_agents, expected_shelves = read_state(reference_env)
            assert (data.shelves[0] == REQUESTED_SHELF).sum() == request_count
            if has_tie(previous_agents, actions):  # either chain may move
                assert len({(x, y) for x, y in data.agents[0, :, :2].tolist()}) == agent_count
                has_moved = (data.agents[0] != previous_agents).any(1)
                assert has_moved.sum() == (expected_agents != previous_agents).any(1).sum()
                continue
            np.testing.assert_array_equal(data.agents[0], expected_agents)
            np.testing.assert_array_equal(data.shelves[0] != NO_SHELF, expected_shelves != NO_SHELF)
            np.testing.assert_array_equal(view.reward[0], rewards)
            if not any(rewards):  # a delivery samples a new request
                np.testing.assert_array_equal(view.obs[0], obs)
            delivery_count += sum(rewards)
            unload_count += (expected_agents[:, LOADED] < previous_agents[:, LOADED]).sum()
    assert delivery_count > 0
    assert unload_count > 0


@pytest.mark.parametrize(
    ("poses", "expected_moved_indices"),
    [
        pytest.param([(3, 9, RIGHT), (4, 9, LEFT)], [], id="swap"),
        pytest.param([(3, 9, RIGHT), (4, 9, RIGHT)], [0, 1], id="chain"),
        pytest.param([(1, 9, LEFT), (0, 9, LEFT)], [], id="chain_at_wall"),
        pytest.param([(5, 9, LEFT), (3, 9, RIGHT)], [0], id="tie"),
        pytest.param([(5, 9, LEFT), (3, 9, RIGHT), (2, 9, RIGHT)], [1, 2], id="longer_chain"),
        pytest.param(
            [(2, 9, RIGHT), (3, 9, RIGHT), (4, 9, DOWN), (4, 10, LEFT), (3, 10, UP)],
            [1, 2, 3, 4],
            id="cycle_with_follower",
        ),
    ],
)
def test_simultaneous_moves_resolve_collisions(poses, expected_moved_indices):
    env = Rware(1, agents=len(poses))
    env.data.agents[0, :, :LOADED] = poses
    env.step([torch.full((1, len(poses)), FORWARD)])
    has_moved = (env.data.agents[0, :, :LOADED] != poses).any(1)
    assert np.flatnonzero(has_moved).tolist() == expected_moved_indices


def test_a_delivery_rewards_its_agent_and_requests_another_shelf_uniformly():
    env = Rware(2000, agents=2, requests=1)
    data = env.data
    data.shelves[:] = data.is_rack
    data.shelves[:, 1, 1], data.shelves[:, 9, 4] = NO_SHELF, REQUESTED_SHELF
    data.agents[:] = (0, 0, UP, 0), (4, 9, DOWN, 1)
    env.step([torch.tensor([[NOOP, FORWARD]]).repeat(2000, 1)])
    assert (env.view.reward == torch.tensor([0, 1])).all()
    assert (env.view.stats == 1).all()
    assert (data.shelves[:, 10, 4] == SHELF).all()
    request_counts = (data.shelves == REQUESTED_SHELF).sum(0)[data.is_rack][1:]
    assert request_counts.sum() == 2000
    assert stats.chisquare(request_counts).pvalue > 1e-3


def test_initial_agents_and_requests_are_uniform():
    data = Rware(2000).data
    cell_indices = data.agents[..., 1] * 10 + data.agents[..., 0]
    assert (np.diff(np.sort(cell_indices)) > 0).all()
    is_requested = data.shelves == REQUESTED_SHELF
    assert (is_requested.sum((1, 2)) == 4).all()
    for bin_counts in (
        np.bincount(cell_indices.ravel(), minlength=110),
        np.bincount(data.agents[..., DIRECTION].ravel(), minlength=4),
        is_requested.sum(0)[data.is_rack],
    ):
        assert stats.chisquare(bin_counts).pvalue > 1e-3


@pytest.fixture
def loaded_warehouse():
    """The shelves of rack cells 0 and 1 are requested. Agent 1 carries the shelf of cell 0."""
    env = Rware(1, agents=2)
    shelves = env.data.shelves[0]
    shelves[:] = env.data.is_rack
    shelves[1, 1], shelves[1, 2], shelves[5, 9] = NO_SHELF, REQUESTED_SHELF, REQUESTED_SHELF
    env.data.agents[0] = (0, 0, UP, 0), (9, 5, RIGHT, 1)
    env.step([torch.tensor([[NOOP, NOOP]])])
    return env


def test_state_has_every_agent_and_rack_cell(loaded_warehouse):
    agent_features = [-1, -1, 0, 1, 0, 0, 0, 0] + [1, 0, 1, 0, 0, 0, 1, 1]  # noqa: RUF005
    assert loaded_warehouse.view.state[0].tolist() == [*agent_features, 1, 0, 0, 1, *60 * [0]]


def test_render_draws_agents_shelves_and_goals(loaded_warehouse):
    frame = loaded_warehouse.render()
    pixel_offset = CELL_PIXELS // 2 - 5  # inside an agent's disc, beside its direction marker
    expected_colours = {(0, 0): BLUE, (9, 5): RED, (2, 1): YELLOW, (2, 2): GREY, (4, 10): GREEN}
    for (x, y), colour in expected_colours.items():
        assert (
            tuple(frame[y * CELL_PIXELS + pixel_offset, x * CELL_PIXELS + pixel_offset]) == colour
        )


def test_env_satisfies_its_contract():
    check_env(lambda num_envs: Rware(num_envs, agents=12, max_steps=60))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"size": "huge"}, "size='huge'.*'tiny'"),
        ({"agents": 100_000}, "agents=100000.*64"),
        ({"agents": 32}, "requests=32.*32 shelves"),
        ({"requests": 0}, "requests=0"),
        ({"sensor_range": 1000}, "sensor_range=1000"),
        ({"num_envs": 10**12}, "num_envs="),
    ],
)
def test_invalid_settings_raise_an_error_naming_the_setting(settings, message):
    with pytest.raises(MarlkitError, match=message):
        Rware(**{"num_envs": 1} | settings)
