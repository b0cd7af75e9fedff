"""Building and stepping adapted envs in tests."""

import torch

from marlkit import RandomPolicy, generate_steps
from marlkit_envs.python_envs import PettingZoo

ENVS_MODULE = "envs.adapter_envs"
SPREAD = "mpe2.simple_spread_v4"
FORAGING = "lbforaging:Foraging-8x8-2p-2f-coop-v3"
SMALL_RUN_OVERRIDES = [
    "tracker=none",
    "clip=false",
    "episodes=2",
    "threads=1",
    "network.width=8",
    "num_envs=4",
]


def make_stub_env(class_name="StubEnv", settings=None, **kwargs):
    """Return a batch of one env from `adapter_envs`, and its TimeStep.

    `settings` are the adapter's arguments, and `kwargs` are the env's.
    """
    env = PettingZoo(
        num_envs=1, id=f"{ENVS_MODULE}:{class_name}", kwargs=kwargs, **(settings or {})
    )
    return env, env.observe()[0]


def step_env(env, *actions):
    env.step([torch.tensor([actions])])


def collect_random_steps(env, step_count, seed=0):
    """Return the first team's TimeStep, with a leading time axis."""
    step_iterator = generate_steps(env, [RandomPolicy()] * len(env.teams), seed)
    time_steps = [next(step_iterator)[0][0].map(torch.clone) for _ in range(step_count)]
    return time_steps[0]._make(map(torch.stack, zip(*time_steps, strict=True)))
