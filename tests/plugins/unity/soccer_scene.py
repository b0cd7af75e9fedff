"""The embedded simulator as a Unity scene, with the message timing of real soccer builds."""

import copy
import itertools
import random

import numpy as np
import torch
from torch.utils._pytree import tree_map

from marlkit_soccer.env import Soccer
from unity.mock_player import RESET, make_brain, make_info

TICKS_PER_DECISION = 5
BEHAVIOR_NAMES_BY_ROLE = {"striker": "Striker", "goalie": "Goalie"}  # others are SoccerTwos
INDIVIDUAL_REWARDS = {"striker": -0.001, "goalie": 0.001}  # per step; the rest is group reward


def get_behavior_name(role):
    return BEHAVIOR_NAMES_BY_ROLE.get(role.name, "SoccerTwos")


class SoccerAgent:
    """One slot of one field. It reads views of the simulator's buffers, which change in place."""

    def __init__(self, agent_id, group_id, env, field_index, team, slot, extra_sensor):
        role = env.teams[team].roles[slot]
        view = env.observe()[team].map(lambda field: field[field_index, ...].numpy())
        self.id, self.group_id = agent_id, group_id
        self.brain = make_brain(f"{get_behavior_name(role)}?team={team}", role.branches)
        self.flat_actions = {choices: i for i, choices in enumerate(np.ndindex(role.branches))}
        self.first, self.reward = view.first, view.reward[slot, ...]
        self.step_reward = INDIVIDUAL_REWARDS.get(role.name, 0.0)
        self.uses_group_rewards = env.name != "unity_soccer"
        sensor_bounds = itertools.pairwise(itertools.accumulate(role.sensors, initial=0))
        self.sensors = {
            f"{('Blue', 'Purple')[team]}Rays{sensor_index}": view.obs[slot, start:stop]
            for sensor_index, (start, stop) in enumerate(sensor_bounds)
        }
        if extra_sensor:
            self.sensors["VectorSensor"] = [0.5] * 9

    def build_info(self, **flags):
        individual_reward = total_reward = self.reward.item()
        if self.uses_group_rewards and not self.first:
            individual_reward = self.step_reward
        return make_info(
            self.brain,
            self.id,
            self.sensors,
            reward=individual_reward,
            group_reward=total_reward - individual_reward,
            group_id=self.group_id,
            **flags,
        )


def create_agents(env, rng, extra_sensor):
    """Return each field's agents. Ids are random, and groups 2k - 1 and 2k share a field."""
    slots = [(team, slot) for team, spec in enumerate(env.teams) for slot in range(spec.num_agents)]
    agent_ids = rng.sample(range(1, 10_000), env.num_envs * len(slots))
    agents_by_field = []
    for field_index, field_ids in enumerate(itertools.batched(agent_ids, len(slots), strict=True)):
        group_ids = rng.sample([2 * field_index + 1, 2 * field_index + 2], 2)
        agents_by_field.append(
            [
                SoccerAgent(agent_id, group_ids[team], env, field_index, team, slot, extra_sensor)
                for agent_id, (team, slot) in zip(sorted(field_ids), slots, strict=True)
            ]
        )
    return agents_by_field


def restart_ended_fields(env, actions):
    """Step the fields that are on a `last` row, and leave the other fields unchanged."""
    has_ended, previous_state = env.observe()[0].last.clone(), copy.deepcopy(env.state_dict())
    env.step(actions)

    def merge_rows(stepped_rows, previous_rows):
        previous_rows[has_ended] = stepped_rows[has_ended]
        return previous_rows

    env.load_state_dict(tree_map(merge_rows, env.state_dict(), previous_state))


def simulate_soccer(seed, game="soccer_twos", fields=8, extra_sensor=False, **overrides):
    torch.set_num_threads(1)
    rng = random.Random(seed)
    env = Soccer(num_envs=fields, game=game, state="observations", **overrides)
    env.reset(rng.randrange(2**31))
    agents_by_field = create_agents(env, rng, extra_sensor)
    agents = list(itertools.chain(*agents_by_field))
    last, terminated = env.observe()[0].last.numpy(), env.observe()[0].terminated.numpy()
    joint_actions = torch.zeros(fields, len(agents) // fields, dtype=torch.int64)
    team_actions = joint_actions.split([team.num_agents for team in env.teams], dim=1)

    pending_terminal_infos = [agents[0].build_info(done=True)]  # queued before the reset
    while True:
        actions = yield pending_terminal_infos + [agent.build_info() for agent in agents]
        if actions == RESET:  # only a goal or the time limit resets a field
            pending_terminal_infos = [agents[0].build_info(done=True)]
            continue
        joint_actions.numpy().flat = [agent.flat_actions[actions[agent.id]] for agent in agents]
        env.step(team_actions)
        # An episode end is reported on the next tick, a decision tick with probability 1/5.
        terminal_infos_by_tick = [[] for _ in range(TICKS_PER_DECISION)]
        for field_index in np.flatnonzero(last):
            terminal_infos_by_tick[rng.randrange(TICKS_PER_DECISION)] += [
                agent.build_info(done=True, max_step_reached=not terminated[field_index])
                for agent in agents_by_field[field_index]
            ]
        if last.any():
            restart_ended_fields(env, team_actions)
        *intermediate_ticks, pending_terminal_infos = terminal_infos_by_tick
        for terminal_infos in filter(None, intermediate_ticks):
            _ = yield terminal_infos  # no decision requests, so no actions
