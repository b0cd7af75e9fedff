"""Cooperative navigation: `simple_spread` of the particle environments, as implemented in mpe2."""

import math
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field

from marlkit import Count, Fraction, TeamSpec, checked
from marlkit_envs.compiled import CompiledTask, EnvFunctions, StepArrays
from marlkit_envs.task import TEAM_RETURN, StepLimit, make_agent_roles
from marlkit_kernels.jit import Array, inlined
from marlkit_kernels.rng import sample_uniform

MAX_AGENTS = 1000

X, Y = 0, 1
TIME_STEP = 0.1
DAMPING = 0.25
THRUST = 5.0
DIRECTIONS = np.array([(0, 0), (-1, 0), (1, 0), (0, -1), (0, 1)])  # indexed by action
DIAMETER = 0.3
CONTACT_FORCE = 100.0
CONTACT_MARGIN = 1e-3
CONTACT_CUTOFF = DIAMETER + 50 * CONTACT_MARGIN  # the force is negligible at larger distances


class SpreadData(NamedTuple):
    """The arrays are float64 [B, N, 2]."""

    position: Array
    velocity: Array
    landmarks: Array
    acceleration: Array  # scratch buffer
    local_ratio: float


@inlined
def _reset_env(env: int, data: SpreadData, rng: Array) -> None:
    _sample_positions(data.position[env], rng)
    _sample_positions(data.landmarks[env], rng)
    for agent in range(data.velocity.shape[1]):
        data.velocity[env, agent, X] = data.velocity[env, agent, Y] = 0


@inlined
def _step_env(env: int, data: SpreadData, actions: Array, rng: Array, out: StepArrays) -> None:
    _move_agents(data.position[env], data.velocity[env], data.acceleration[env], actions)
    _compute_rewards(data.position[env], data.landmarks[env], data.local_ratio, out.reward[env])


@inlined
def _observe_env(env: int, data: SpreadData, out: StepArrays) -> None:
    """Write each agent's velocity and position, then its offset to each landmark and other agent.

    The observation ends with mpe2's messages, which are zero. The state has the other agents'
    velocities in those columns.
    """
    position, velocity, landmarks = data.position[env], data.velocity[env], data.landmarks[env]
    num_agents, obs_size = len(position), out.obs.shape[2]
    other_agents_start_column, messages_start_column = 4 + 2 * num_agents, 2 + 4 * num_agents
    for agent in range(num_agents):
        obs, state = out.obs[env, agent], out.state[env, agent * obs_size :]
        for axis in range(2):
            origin = position[agent, axis]
            obs[axis] = velocity[agent, axis]
            obs[2 + axis] = origin
            for landmark in range(num_agents):
                obs[4 + 2 * landmark + axis] = landmarks[landmark, axis] - origin
            for index in range(num_agents - 1):
                other_agent = index + (index >= agent)
                obs[other_agents_start_column + 2 * index + axis] = (
                    position[other_agent, axis] - origin
                )
                state[messages_start_column + 2 * index + axis] = velocity[other_agent, axis]
        for column in range(messages_start_column):
            state[column] = obs[column]


class Spread(CompiledTask):
    """N agents cover N landmarks while avoiding collisions.

    The global reward is minus the sum over landmarks of the distance to the nearest agent. An
    agent's local reward is minus the number of agents it collides with. `local_ratio` is the weight
    of the local reward.
    """

    functions = EnvFunctions(_reset_env, _step_env, _observe_env)
    saved_fields = ("position", "velocity", "landmarks")
    data: SpreadData

    @checked
    def __init__(
        self,
        num_envs: Count,
        agents: Annotated[int, Field(ge=1, le=MAX_AGENTS)] = 3,
        local_ratio: Fraction = 0.5,
        max_steps: StepLimit = 25,
    ) -> None:
        message_size = 2 * (agents - 1)
        obs_size = 4 * agents + 2 + message_size
        roles = make_agent_roles(agents, obs_size, len(DIRECTIONS))
        team = TeamSpec(roles, agent_state_size=obs_size, stat_names=(TEAM_RETURN,))
        super().__init__(team, num_envs, max_steps)
        self.description = f"Spread, {agents} agents"
        position, velocity, landmarks, acceleration = np.zeros((4, num_envs, agents, 2))
        self.data = SpreadData(position, velocity, landmarks, acceleration, local_ratio)
        self.reset(seed=0)


@inlined
def _sample_positions(points: Array, rng: Array) -> None:
    for point in range(len(points)):
        for axis in range(2):
            points[point, axis] = 2 * sample_uniform(rng) - 1


@inlined
def _compute_distance(first_point: Array, second_point: Array) -> float:
    return math.sqrt(
        (first_point[X] - second_point[X]) ** 2 + (first_point[Y] - second_point[Y]) ** 2
    )


@inlined
def _compute_softplus(value: float) -> float:
    return max(value, 0.0) + math.log1p(math.exp(-abs(value)))


@inlined
def _move_agents(position: Array, velocity: Array, acceleration: Array, actions: Array) -> None:
    """Apply one explicit Euler step: both updates use the previous positions and velocities."""
    num_agents = len(position)
    for agent in range(num_agents):
        for axis in range(2):
            acceleration[agent, axis] = THRUST * DIRECTIONS[actions[agent], axis]
        for other_agent in range(agent):
            distance = _compute_distance(position[agent], position[other_agent])
            if 0 < distance < CONTACT_CUTOFF:
                overlap = CONTACT_MARGIN * _compute_softplus((DIAMETER - distance) / CONTACT_MARGIN)
                for axis in range(2):
                    normal = (position[agent, axis] - position[other_agent, axis]) / distance
                    acceleration[agent, axis] += CONTACT_FORCE * overlap * normal
                    acceleration[other_agent, axis] -= CONTACT_FORCE * overlap * normal
    for agent in range(num_agents):
        for axis in range(2):
            position[agent, axis] += velocity[agent, axis] * TIME_STEP
            velocity[agent, axis] *= 1 - DAMPING
            velocity[agent, axis] += acceleration[agent, axis] * TIME_STEP


@inlined
def _compute_rewards(position: Array, landmarks: Array, local_ratio: float, reward: Array) -> None:
    num_agents = len(position)
    total_distance = 0.0
    for landmark in range(len(landmarks)):
        min_distance = math.inf
        for agent in range(num_agents):
            distance = _compute_distance(position[agent], landmarks[landmark])
            min_distance = min(min_distance, distance)
        total_distance += min_distance
    for agent in range(num_agents):
        collision_count = 0
        for other_agent in range(num_agents):
            if (
                other_agent != agent
                and _compute_distance(position[agent], position[other_agent]) < DIAMETER
            ):
                collision_count += 1
        reward[agent] = -(1 - local_ratio) * total_distance - local_ratio * collision_count
