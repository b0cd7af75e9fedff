"""Agent infos whose single observation value identifies the agent and the step."""

import torch

from marlkit import TimeStep
from unity.mock_player import make_brain, make_info

BLUE, PURPLE = make_brain("Kicker?team=0", [3, 3, 3]), make_brain("Kicker?team=1", [3, 3, 3])


def make_row(agent_id, tag=0, group=1, behavior=BLUE, **fields):
    return make_info(behavior, agent_id, {"tag": [tag]}, group_id=group, **fields)


def make_terminal_row(agent_id, tag=0, **fields):
    return make_row(agent_id, tag, done=True, **fields)


def collect_steps(env, step_count, action=0, team=0):
    """Step with a constant `action`, and return one team's rows [step_count + 1, B, ...]."""
    rows = [env.observe()[team].map(torch.clone)]
    for _ in range(step_count):
        env.step([torch.full((env.num_envs, spec.num_agents), action) for spec in env.teams])
        rows.append(env.observe()[team].map(torch.clone))
    return TimeStep(*map(torch.stack, zip(*rows, strict=True)))
