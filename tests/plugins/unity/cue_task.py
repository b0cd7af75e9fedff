"""A small task that a scene with any agents, sensors and actions can present.

On each step an agent has a random cue, 0 or 1, which only its first sensor shows. The reward is
the fraction of its actions that match: a continuous action's sign, and a branch's choice. A policy
that ignores the cue gets at most 0.5 per step, and an optimal one gets 1.
"""

import itertools
import os
import random
from dataclasses import dataclass

import numpy as np

from unity.mock_player import RESET, make_brain, make_info
from unity.observations import make_buffer_observation, make_image_observation

VARIANT_COUNT = 8  # of each cue's observations, which are encoded in advance


@dataclass(frozen=True)
class Camera:
    shape: tuple
    name: str = "CameraSensor"
    stack_size: int = 1
    compressed: bool = True
    renders: bool = True

    def encode_cue(self, cue, rng, academy):
        """The cue selects the half of the last channel that has a bright rectangle."""
        _, height, width = self.shape
        image = np.zeros(self.shape, np.uint8)
        image[:, rng.integers(height), rng.integers(width)] = 128
        if cue is not None:
            image[-1, height // 4 :, cue * width // 2 : (cue + 1) * width // 2] = 255
        if self.renders and not academy.has_graphics:
            image[:] = 0
        version = academy.package_version
        return make_image_observation(image, version, self.compressed, self.stack_size)


@dataclass(frozen=True)
class Grid(Camera):
    name: str = "GridSensor-OneHot"
    renders: bool = False


@dataclass(frozen=True)
class Buffer:
    shape: tuple
    name: str = "BufferSensor"

    def encode_cue(self, cue, rng, academy):
        """Feature 1 is the cue in the one entity whose feature 0 is set, and random elsewhere."""
        rows, entity_count = np.zeros(self.shape), rng.integers(1, self.shape[0] + 1)
        rows[:entity_count, 1] = rng.choice([-1, 1], entity_count)
        if cue is not None:
            rows[rng.integers(entity_count), :2] = 1, 2 * cue - 1
        return make_buffer_observation(rows)


@dataclass(frozen=True)
class Vector:
    size: int
    name: str = "VectorSensor"

    def encode_cue(self, cue, rng, academy):
        return np.eye(1, self.size, cue)[0] if cue is not None else np.zeros(self.size)


@dataclass(frozen=True)
class BehaviorSpec:
    name: str
    agent_count: int
    sensors: list  # an int is a `Vector`
    branches: tuple = ()
    continuous_size: int = 0
    masked: bool = False  # whether the last choice of the last branch is forbidden at random
    other_name: str | None = None  # each episode uses this behavior name with probability 1/2
    scripted: bool = False  # whether the agents discard the trainer's actions


@dataclass(frozen=True)
class SceneSpec:
    behaviors: list
    group_size: int = 0  # with groups, the reward is the members' mean, sent as a group reward
    reloads: bool = False  # whether all agents get new ids after each episode
    disables_agents: bool = False  # whether each group loses a member in mid-episode
    needs_graphics: bool = False  # whether the player crashes without a graphics device


class CueAgent:
    def __init__(self, spec, sensors_by_cue, group_id, rng):
        self.spec, self.sensors_by_cue = spec, sensors_by_cue
        self.group_id, self.rng = group_id, rng
        self.id = None  # while disabled

    def begin_episode(self, id_counter):
        self.id = self.id or next(id_counter)
        name = self.rng.choice([self.spec.name, self.spec.other_name or self.spec.name])
        self.brain = make_brain(f"{name}?team=0", self.spec.branches, self.spec.continuous_size)
        self.rewards = {}

    def build_info(self, done=False):
        self.cue = self.rng.randrange(2)
        self.is_masked = self.spec.masked and self.rng.random() < 0.5
        mask = [False] * (sum(self.spec.branches) - 1) + [True] if self.is_masked else []
        sensors = self.rng.choice(self.sensors_by_cue[self.cue])
        fields = {"group_id": self.group_id, "action_mask": mask, "done": done, **self.rewards}
        return make_info(self.brain, self.id, sensors, **fields)

    def compute_reward(self, action):
        """Return the mean of the continuous and the discrete fractions that match the cue."""
        spec = self.spec
        if spec.scripted:
            return 1.0
        if not action:  # Unity executes zeros
            action = (0,) * (spec.continuous_size + len(spec.branches))
        continuous, choices = action[: spec.continuous_size], action[spec.continuous_size :]
        assert all(-1 <= value <= 1 for value in continuous)
        assert all(0 <= choice < size for choice, size in zip(choices, spec.branches, strict=True))
        assert not (self.is_masked and choices[-1] == spec.branches[-1] - 1)
        matches = [
            [(value > 0) == (self.cue + index) % 2 for index, value in enumerate(continuous)],
            [choice == (self.cue + index) % 2 for index, choice in enumerate(choices)],
        ]
        fractions = [sum(flags) / len(flags) for flags in matches if flags]
        return sum(fractions) / len(fractions)


def encode_sensors(spec, cue, rng, academy):
    """Return one variant of the observations, by sensor name. Unity sorts sensors by name."""
    sensors = [Vector(sensor) if isinstance(sensor, int) else sensor for sensor in spec.sensors]
    return {
        f"{index}_{sensor.name}": sensor.encode_cue(None if index else cue, rng, academy)
        for index, sensor in enumerate(sensors)
    }


def create_groups(scene, seed, academy):
    """Return the agents, in lists that share a reward."""
    rng, observation_rng, groups = random.Random(seed), np.random.default_rng(seed), []
    for spec in scene.behaviors:
        sensors_by_cue = [
            [encode_sensors(spec, cue, observation_rng, academy) for _ in range(VARIANT_COUNT)]
            for cue in range(2)
        ]
        group_size = scene.group_size or 1
        for _ in range(spec.agent_count // group_size):
            group_id = len(groups) + 1 if scene.group_size else 0
            groups.append(
                [CueAgent(spec, sensors_by_cue, group_id, rng) for _ in range(group_size)]
            )
    return groups


def simulate_cue_task(seed, academy, scene, length=4):
    """Run episodes of `length` steps, which all agents begin together."""
    if scene.needs_graphics and not academy.has_graphics:
        os._exit(139)
    groups, id_counter, terminal_infos = create_groups(scene, seed, academy), itertools.count(1), []
    agents = list(itertools.chain(*groups))
    while True:
        for agent in agents:
            agent.begin_episode(id_counter)
        for step in range(length):
            actions = yield terminal_infos + [agent.build_info() for agent in agents if agent.id]
            terminal_infos = []
            if actions == RESET:
                break
            for group in groups:
                members = [agent for agent in group if agent.id]
                reward = sum(agent.compute_reward(actions[agent.id]) for agent in members)
                for agent in members:
                    reward_field = "group_reward" if agent.group_id else "reward"
                    agent.rewards = {reward_field: reward / len(members)}
                if scene.disables_agents and step == length // 2:
                    terminal_infos.append(group[0].build_info(done=True))
                    group[0].id = None
        terminal_infos += [agent.build_info(done=True) for agent in agents if agent.id]
        for agent in agents if scene.reloads else ():
            agent.id = None
