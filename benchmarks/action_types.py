"""Processor time on one core to act and to take an actor step, for each type of action space.

The team has 4 agents with 32 observations and the default network, in float32.
"""

import time
import timeit
from collections.abc import Callable

import torch
from torch import Tensor

from marlkit import (
    Network,
    NetworkPolicy,
    Role,
    Rollout,
    TeamSpec,
    TimeStep,
    make_generator,
)
from marlkit.acting.actor import Actor
from marlkit_coma.critics import CentralV
from marlkit_exploration.epsilon import EpsilonFloor
from marlkit_ppo.learner import Ppo

BATCH_SIZES = (8, 256)
CHUNK_LENGTH = 16
# Branches, continuous size, and whether each branch has its own head.
SPACES = {
    "joint, 3 x 3 x 3": ((3, 3, 3), 0, False),
    "joint, 8 x 8 x 8": ((8, 8, 8), 0, False),
    "3 branches of 8": ((8, 8, 8), 0, True),
    "20 branches of 11": ((11,) * 20, 0, True),
    "1 branch of 200 and 19 of 2": ((200, *(2,) * 19), 0, True),
    "2 continuous": ((), 2, False),
    "39 continuous": ((), 39, False),
    "3 continuous and a branch of 2": ((2,), 3, False),
}


def measure_milliseconds(function: Callable[[], object], repeat_count: int) -> float:
    return 1e3 * min(
        timeit.repeat(function, timer=time.process_time, number=1, repeat=repeat_count)
    )


def measure_team(team: TeamSpec, num_envs: int) -> tuple[float, float]:
    """Return the milliseconds to select one row's actions, and to train the actor on a rollout."""
    generator, network = make_generator(0, "benchmark"), Network(team)
    learner = Ppo(team, network, EpsilonFloor(), CentralV)
    actor = Actor(NetworkPolicy(network, learner.exploration), team, num_envs, generator)
    view = TimeStep.allocate(team, num_envs)
    view.obs.normal_(generator=generator)
    rows = [actor.select_actions(view).to_row(view).tensors() for _ in range(CHUNK_LENGTH + 1)]
    rollout = Rollout.from_tensors([torch.stack(field) for field in zip(*rows, strict=True)])
    advantage = torch.randn(rollout.acted.shape, generator=generator)

    def update_actor() -> dict[str, Tensor]:
        return learner.update_actor(rollout, learner.compute_policy(rollout, 0), advantage, 0)

    return (
        measure_milliseconds(lambda: actor.select_actions(view), 10),
        measure_milliseconds(update_actor, 3),
    )


def main() -> None:
    torch.set_num_threads(1)
    headings = [f"{task}, {size} envs" for size in BATCH_SIZES for task in ("Act", "Update")]
    print(f"| Actions | {' | '.join(headings)} |", "|---" * (1 + len(headings)) + "|", sep="\n")
    for name, (branches, continuous_size, per_branch) in SPACES.items():
        roles = (Role("agent", (32,), branches, continuous_size),) * 4
        team = TeamSpec(roles, shared_state_size=32, per_branch=per_branch)
        timings = [f"{value:.2f}" for size in BATCH_SIZES for value in measure_team(team, size)]
        print(f"| {name} | {' | '.join(timings)} |", flush=True)


if __name__ == "__main__":
    main()
