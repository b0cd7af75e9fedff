import numpy as np
import pytest
import torch

from marlkit import sample, uniform
from marlkit_soccer.env import Soccer


class Scenario:
    """One game whose bodies a test sets. The body order is ball, blue's players, purple's."""

    def __init__(self, game, **overrides):
        self.env = Soccer(1, game, **overrides)
        self.env.reset(0)
        bodies = self.env.simulator.world.bodies.to_numpy(0)
        self.body = {field_name: bodies[field_name][..., 0] for field_name in bodies.dtype.names}
        self.blue, self.purple = (view.map(lambda field: field[0]) for view in self.env.observe())
        self.body["previous_ball_contact"][:] = 0
        # All bodies start along the wall at -z, where they do not affect a test.
        self.set_body(0, 0, -6)
        for body_index, (team, roster_entry) in enumerate(self.env.game.players, start=1):
            x = 12.5 if roster_entry.role == "goalie" else 3 + 2.5 * (body_index % 2)
            self.set_body(body_index, x * (2 * team - 1), -6, yaw=90 - 180 * team)

    def set_body(self, body_index, x, z, yaw=90, velocity=(0, 0)):
        self.body["position"][body_index] = x, z
        self.body["velocity"][body_index] = velocity
        self.body["heading"][body_index] = np.sin(np.radians(yaw)), np.cos(np.radians(yaw))

    def step(self, action=0, player=0, repeat=1):
        actions = torch.zeros(1, len(self.env.game.players), dtype=torch.int64)
        actions[0, player] = action
        for _ in range(repeat):
            self.env.step(actions.split([team.num_agents for team in self.env.teams], dim=1))


@pytest.fixture
def make_scenario():
    return Scenario


@pytest.fixture(params=["unity_soccer", "soccer_twos", "strikers_vs_goalie"], scope="session")
def game(request):
    return request.param


@pytest.fixture(scope="session")
def run_random_steps():
    def run_random_steps(env, step_count, seed=0, action_repeat=1):
        """Step `env` and yield the actions. A larger `action_repeat` causes faster impacts."""
        generator = torch.Generator().manual_seed(seed)
        for step in range(step_count):
            if step % action_repeat == 0:
                actions = [sample(uniform(view.legal), generator) for view in env.observe()]
            env.step(actions)
            yield actions

    return run_random_steps


@pytest.fixture(scope="session")
def get_body_field():
    """A function that returns a field of the bodies as [game, body, ...]."""
    return lambda env, field_name: env.state_dict()["world"][field_name].numpy()


def make_wall_segments(pitch):
    """Return the start and end points of the walls as complex numbers, anticlockwise."""
    half_length, half_width, post_z = pitch.half_length, pitch.half_width, pitch.goal_half_width
    goal_back_x = pitch.net_back or pitch.goal_line
    quadrant = np.array(
        [
            goal_back_x + 1j * post_z,
            half_length + 1j * post_z,
            half_length - pitch.corner + 1j * half_width,
        ]
    )
    half_outline = np.concatenate([quadrant[::-1].conj(), quadrant])
    corners = np.concatenate([half_outline, -half_outline])
    return corners, np.roll(corners, -1)


@pytest.fixture(scope="session")
def compute_wall_distance():
    def compute_wall_distance(pitch, positions):
        """Return the distance from complex `positions` to the nearest wall; negative outside."""
        segment_starts, segment_ends = make_wall_segments(pitch)
        offset, segment = positions[..., None] - segment_starts, segment_ends - segment_starts
        distance = abs(offset - segment * (offset / segment).real.clip(0, 1)).min(-1)
        is_inside = np.angle((positions[..., None] - segment_ends) / offset).sum(-1) > np.pi
        distance = np.where(is_inside, distance, -distance)
        return np.minimum(distance, positions.real + (pitch.blue_goal_wall or np.inf))

    return compute_wall_distance
