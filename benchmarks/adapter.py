"""Training throughput through the PettingZoo adapter, relative to the unwrapped env.

    python benchmarks/adapter.py [--seconds 8] [key=value ...]

The reference is one mpe2 simple_spread, given pre-sampled actions. Training is the default
learner with its default settings, and includes the env, the adapter, inference and updates.
"""

import argparse
import tempfile
import time
from itertools import cycle
from pathlib import Path

import numpy as np
from launching import train_run
from mpe2 import simple_spread_v4

CONFIGURATIONS = {
    "one core": ["threads=1"],
    "two cores, two threads": ["threads=2"],
    "two cores, two workers": ["threads=2", "env.workers=2"],
}


def measure_env_throughput(seconds: float) -> float:
    env = simple_spread_v4.parallel_env()
    env.reset(seed=0)
    sampled_actions = np.random.default_rng(0).integers(5, size=(1000, len(env.agents))).tolist()
    action_cycle = cycle(
        [dict(zip(env.agents, joint_action, strict=True)) for joint_action in sampled_actions]
    )
    step_count, start_time = 0, time.perf_counter()
    while (elapsed_seconds := time.perf_counter() - start_time) < seconds:
        while env.agents:
            env.step(next(action_cycle))
            step_count += 1
        env.reset()
    return step_count / elapsed_seconds


def measure_training_throughput(seconds: float, overrides: list[str]) -> float:
    env_overrides = ["env=pettingzoo", f"env.id={simple_spread_v4.__name__}"]
    run_overrides = [f"minutes={seconds / 60}", "episodes=8", "tracker=none"]
    with tempfile.TemporaryDirectory() as run_directory:
        return train_run(Path(run_directory), *env_overrides, *run_overrides, *overrides)[
            "steps_per_second"
        ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=8, help="for each training run")
    parser.add_argument("overrides", nargs="*")
    arguments = parser.parse_args()

    print("| Training on | Unwrapped steps/s | Training steps/s | Fraction |\n|---|---|---|---|")
    for configuration_name, overrides in CONFIGURATIONS.items():
        # Measured before and after training, to cancel drift in CPU speed.
        initial_throughput = measure_env_throughput(arguments.seconds / 4)
        training_throughput = measure_training_throughput(
            arguments.seconds, [*overrides, *arguments.overrides]
        )
        unwrapped_throughput = (
            initial_throughput + measure_env_throughput(arguments.seconds / 4)
        ) / 2
        print(
            f"| {configuration_name} | {unwrapped_throughput:,.0f} | {training_throughput:,.0f} | "
            f"{training_throughput / unwrapped_throughput:.0%} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
