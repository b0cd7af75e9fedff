"""Minimal scenes for the mock player."""

import itertools
import random
from functools import partial

from unity.mock_player import RESET, make_brain, make_info


def make_scripted_scene(messages):
    """Return a scene that sends `messages` after each reset, then repeats the last one."""

    def send_messages(seed):
        while True:
            for message in itertools.chain(messages, itertools.repeat(messages[-1])):
                if (yield list(message)) == RESET:
                    break

    return send_messages


def simulate_guessing(seed, agents=4, length=6, grouped=False):
    """Each agent observes one of three cues, and gets reward 1 for the matching action."""
    brain, rng = make_brain("Guesser?team=0", [3]), random.Random(seed)
    cues, rewards, step_counts = (
        {},
        dict.fromkeys(range(agents), 0),
        dict.fromkeys(range(agents), 0),
    )
    while True:
        infos = []
        for agent_id in range(agents):
            cues[agent_id] = rng.randrange(3)
            sensors = {"cue": [cue == cues[agent_id] for cue in range(3)]}
            if step_counts[agent_id] == length:
                infos.append(
                    make_info(brain, agent_id, sensors, reward=rewards[agent_id], done=True)
                )
                rewards[agent_id] = step_counts[agent_id] = 0
            group_id = grouped * (1 + seed % 1000 + agent_id // 2)
            infos.append(
                make_info(brain, agent_id, sensors, reward=rewards[agent_id], group_id=group_id)
            )
        actions = yield infos
        for agent_id in range(agents):
            rewards[agent_id] = actions != RESET and actions[agent_id] == (cues[agent_id],)
            step_counts[agent_id] = 0 if actions == RESET else step_counts[agent_id] + 1


def simulate_basic(seed):
    """Unity's Basic scene, which reloads after each episode and so assigns a new agent id."""
    brain, position, agent_id, infos = make_brain("Basic?team=0", [3]), 10, 0, []
    reward = 0.0
    while True:
        infos.append(make_info(brain, agent_id, {"position": [position]}, reward=reward))
        actions = yield infos
        position += 0 if actions == RESET else (0, -1, 1)[actions[agent_id][0]]
        infos, reward = [], -0.01
        if position in (7, 17):
            reward += 1.0 if position == 17 else 0.1
            sensors = {"position": [position]}
            infos = [make_info(brain, agent_id, sensors, reward=reward, done=True)]
            position, agent_id, reward = 10, agent_id + 1, 0.0


def simulate_wall_jump(seed, agent_count=6, length=30, switches_on_reset=True):
    """Unity's WallJump scene: each episode gives an agent one of two behaviors, and reward 1."""
    brains = [make_brain(f"{wall_size}WallJump?team=0", [3, 2]) for wall_size in ("Small", "Big")]
    rng, step_count, terminal_infos = random.Random(seed), 0, []
    agent_brains = [brains[agent_id % 2] for agent_id in range(agent_count)]

    def build_infos(**fields):
        indexed_brains = enumerate(agent_brains)
        return [
            make_info(brain, agent_id, {"id": [agent_id]}, **fields)
            for agent_id, brain in indexed_brains
        ]

    while True:
        is_reset = (yield terminal_infos + build_infos()) == RESET
        step_count = 0 if is_reset else (step_count + 1) % length
        terminal_infos = []
        if step_count == 0 and (switches_on_reset or not is_reset):
            terminal_infos = build_infos(done=True, reward=float(not is_reset))
            agent_brains = rng.choices(brains, k=agent_count)


def simulate_parameter_episodes(seed, academy):
    """Each episode lasts one step and has a new agent, whose observation and reward are `mass`."""
    brain, terminal_infos = make_brain("Lifter?team=0", [2]), []
    for agent_id in itertools.count():
        mass = academy.get_with_default("mass", -1)
        build_info = partial(make_info, brain, agent_id, {"mass": [mass]})
        is_reset = (yield [*terminal_infos, build_info()]) == RESET
        terminal_infos = [] if is_reset else [build_info(reward=mass, done=True)]
