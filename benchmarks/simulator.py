"""Steps/s on one core of the soccer simulator and VMAS football, each at its best batch size.

Both play 3v3 with random discrete actions that are sampled in advance, and return all six players'
observations and rewards. The simulator also resets finished games and writes both critic states.
"""

import itertools
import time
from collections.abc import Callable
from functools import partial

import torch
import vmas

from marlkit import sample, uniform
from marlkit_soccer.env import Soccer
from marlkit_soccer.game import GameName

StepFunction = Callable[[], object]

DURATION_SECONDS = 1.0  # for each batch size
SOCCER_BATCH_SIZES = (64, 256, 1024, 4096)
VMAS_BATCH_SIZES = (2048, 8192, 16384, 32768, 65536)
ACTION_BATCH_COUNT = 64  # sampled once, then cycled


def make_soccer_step(game: GameName, num_envs: int) -> StepFunction:
    env, generator = Soccer(num_envs, game), torch.Generator().manual_seed(0)
    env.reset(0)
    action_batches = itertools.cycle(
        [
            [sample(uniform(view.legal), generator) for view in env.observe()]
            for _ in range(ACTION_BATCH_COUNT)
        ]
    )
    for _ in range(100):  # warm-up, so that the timed steps include contacts and resets
        env.step(next(action_batches))
    return lambda: env.step(next(action_batches))


def make_vmas_step(num_envs: int) -> StepFunction:
    env = vmas.make_env(
        "football",
        num_envs,
        continuous_actions=False,
        seed=0,
        n_blue_agents=3,
        n_red_agents=3,
        ai_red_agents=False,
    )
    action_batches = itertools.cycle([env.get_random_actions() for _ in range(4)])
    return lambda: env.step(next(action_batches))


def measure_steps_per_second(step_function: StepFunction, num_envs: int) -> float:
    step_function()
    call_count, start_time = 0, time.process_time()
    while (elapsed_seconds := time.process_time() - start_time) < DURATION_SECONDS:
        step_function()
        call_count += 1
    return call_count * num_envs / elapsed_seconds


def measure_max_throughput(
    label: str, make_step: Callable[[int], StepFunction], batch_sizes: tuple[int, ...]
) -> float:
    throughputs = {
        num_envs: measure_steps_per_second(make_step(num_envs), num_envs)
        for num_envs in batch_sizes
    }
    print(
        f"{label:<20}",
        "  ".join(
            f"{num_envs} envs: {throughput:,.0f}" for num_envs, throughput in throughputs.items()
        ),
    )
    return max(throughputs.values())


def main() -> None:
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    vmas_throughput = measure_max_throughput("VMAS football", make_vmas_step, VMAS_BATCH_SIZES)
    soccer_throughput = measure_max_throughput(
        "unity_soccer", partial(make_soccer_step, "unity_soccer"), SOCCER_BATCH_SIZES
    )
    for game in ("soccer_twos", "strikers_vs_goalie"):
        measure_max_throughput(game, partial(make_soccer_step, game), SOCCER_BATCH_SIZES)
    print(
        f"\n3v3: {soccer_throughput:,.0f} steps/s against VMAS's {vmas_throughput:,.0f}, "
        f"or {soccer_throughput / vmas_throughput:.1f} times"
    )


if __name__ == "__main__":
    main()
