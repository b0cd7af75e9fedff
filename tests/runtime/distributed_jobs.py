"""Several runs in one process group, so that start-up happens once. The arguments are env names."""

import shutil
import sys
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest

from marlkit import Callback, MarlkitError, Network
from marlkit.commands.main import dispatch_command
from marlkit.runtime import distributed
from marlkit.state import states_equal
from marlkit.storage import checkpoints
from marlkit.training.runner import Run
from marlkit.training.settings import RunSettings
from marlkit_coma.episodic import EpisodicComa
from marlkit_exploration.epsilon import EpsilonFloor
from runs import FIXED_SCHEDULES, MINIMAL_RUN
from training.small_runs import SETTINGS, TriggerEnv, make_learner, raise_error


class Uint64Owner(Callback):
    saved = ("array",)

    def __init__(self):
        self.array = np.array([2**63 + distributed.get_rank()], dtype=np.uint64)


def train_and_resume(env_name):
    size_overrides = ["num_envs=4", "chunk_length=8", "network.width=8", "steps=50"]
    max_steps_overrides = [] if env_name in ("spread", "foraging") else ["env.max_steps=20"]
    dispatch_command(
        [
            f"env={env_name}",
            *size_overrides,
            *max_steps_overrides,
            *MINIMAL_RUN,
            f"hydra.run.dir={env_name}",
        ]
    )
    distributed.all_gather(None)  # a barrier: rank 0 is still evaluating when rank 1 returns
    dispatch_command(["resume", env_name, "steps=100"])


def co_train_and_resume():
    overrides = ["env=strikers_vs_goalie", "env.max_steps=5", "num_envs=3", "chunk_length=4"]
    overrides += ["opponent=co_train", "network.width=8", *FIXED_SCHEDULES, *MINIMAL_RUN]
    for argv in (
        [*overrides, "steps=30", "hydra.run.dir=co_trained"],
        [*overrides, "steps=10", "hydra.run.dir=co_trained_resumed"],
        ["resume", "co_trained_resumed", "steps=30"],
    ):
        dispatch_command(argv)
        distributed.all_gather(None)


def train_on_unequal_episodes():
    """`EpisodicComa` takes one critic step per time step, so step counts differ across ranks."""
    env = TriggerEnv(horizon=3 + distributed.get_rank())
    team = env.teams[0]
    learner = EpisodicComa(
        team=team, network=Network(team, width=8), exploration=EpsilonFloor(), batch_steps=8
    )
    run = Run(Path("episodic"), RunSettings(**SETTINGS, steps=128), env, learner, None, None, None)
    run.train() if distributed.is_main_process() else run.run_worker()
    assert states_equal(*distributed.all_gather(learner.network.state_dict()))


def train_with_env(env):
    settings = RunSettings(**SETTINGS, steps=256)
    run = Run(Path("failing"), settings, env, make_learner(), None, None, None, [Uint64Owner()])
    return run.train() if distributed.is_main_process() else run.run_worker()


def fail_and_resume():
    with pytest.raises((RuntimeError, MarlkitError), match=r"simulated failure|process 1 failed"):
        train_with_env(TriggerEnv(raise_error, 20) if distributed.get_rank() else TriggerEnv())
    if distributed.is_main_process():
        shutil.copy(checkpoints.list_checkpoints(Path("failing"))[0], "after_failure.pt")
    train_with_env(TriggerEnv())


if __name__ == "__main__":
    with distributed.init_process_group():
        distributed.init_process_group = nullcontext
        for env_name in sys.argv[1:]:
            train_and_resume(env_name)
        co_train_and_resume()
        train_on_unequal_episodes()
        fail_and_resume()
