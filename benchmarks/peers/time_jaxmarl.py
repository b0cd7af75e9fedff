"""Time one of JaxMARL's baseline scripts with one seed, on JAX's default device.

    python time_jaxmarl.py CHECKOUT JOB [SETTING=VALUE ...] [--num-envs COUNT ...] [--updates COUNT]

With --num-envs, it prints the steady training throughput at each NUM_ENVS, without compilation or
evaluation. Otherwise it runs the whole training, and prints the final return and the seconds since
launch. Each result is one line of JSON. SETTING is a key of the baseline's YAML config.
"""

import time

LAUNCH_TIME = time.perf_counter()  # before the imports, which count towards the time from launch

# ruff: noqa: E402
import argparse
import json
import runpy
import sys
import types
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from pathlib import Path
from typing import Any

import flashbax
import jax
import numpy as np
from omegaconf import OmegaConf

JOBS = {  # (script, default config), relative to CHECKOUT/baselines
    "iql": ("QLearning/iql_rnn.py", "QLearning/config/alg/ql_rnn_mpe.yaml"),
    "ippo": ("IPPO/ippo_ff_mpe.py", "IPPO/config/ippo_ff_mpe.yaml"),
    "mappo": ("MAPPO/mappo_rnn_smax.py", "MAPPO/config/mappo_homogenous_rnn_smax.yaml"),
}
SPREAD_AGENT_COUNT = 3
REPLAY_RATIO = 4  # IQL's default BUFFER_BATCH_SIZE / NUM_ENVS
REPEAT_COUNT = 2  # the first execution also loads the compiled program


class Baseline:
    """A baseline script, imported with a stub `wandb` module that records what it logs."""

    def __init__(self, checkout: Path, job: str, overrides: list[str]) -> None:
        script_path, config_path = (
            checkout / "baselines" / relative_path for relative_path in JOBS[job]
        )
        override_config = OmegaConf.from_dotlist([*overrides, "WANDB_MODE=disabled"])
        config = OmegaConf.merge(OmegaConf.load(config_path), override_config)
        self.job = job
        self.config = OmegaConf.to_container(config)
        self.logged_metrics: list[dict] = []
        sys.modules["wandb"] = types.SimpleNamespace(log=self.logged_metrics.append)
        self.namespace = runpy.run_path(str(script_path), run_name="baseline")
        self.key = jax.random.PRNGKey(self.config.get("SEED", 0))

    def lower_training(self, **config_overrides: object) -> tuple[jax.stages.Lowered, int]:
        """Trace the whole training. Return the program and its total number of env steps."""
        config = deepcopy(self.config) | config_overrides
        env_arguments = [self.namespace["env_from_config"](config)[0]] if self.job == "iql" else []
        program = jax.jit(self.namespace["make_train"](config, *env_arguments)).lower(self.key)
        return program, int(config["NUM_UPDATES"] * config["NUM_STEPS"] * config["NUM_ENVS"])

    def run_training(self, program: jax.stages.Compiled) -> tuple[Any, float]:
        """Return the program's output and its duration in seconds."""
        start_time = time.perf_counter()
        output = jax.block_until_ready(program(self.key))
        jax.effects_barrier()
        return output, time.perf_counter() - start_time

    def compute_final_scores(self, output: dict) -> dict[str, float]:
        """Mean return per agent, over IQL's last greedy evaluation or the last 1% of updates."""
        if self.job == "iql":
            test_metrics = output["runner_state"][2]
            final_rows = [
                {"return": test_metrics[f"returned_episode_returns_agent_{agent_index}"]}
                for agent_index in range(SPREAD_AGENT_COUNT)
            ]
        else:
            final_rows = self.logged_metrics[-len(self.logged_metrics) // 100 :]

        def compute_mean(metric_name: str) -> float:
            return float(np.mean([row[metric_name] for row in final_rows]))

        if self.job == "mappo":
            return {"return": compute_mean("returns"), "win": compute_mean("win_rate")}
        # On spread, JaxMARL logs each reward multiplied by the number of agents.
        metric_name = "return" if self.job == "iql" else "returned_episode_returns"
        return {"return": compute_mean(metric_name) / SPREAD_AGENT_COUNT}

    def print_result(self, **values: float) -> None:
        print(json.dumps({"job": self.job, "device": jax.default_backend(), **values}), flush=True)


def measure_throughput(baseline: Baseline, env_counts: list[int], update_count: int) -> None:
    # Disable IQL's replay warm-up, so that every timed update trains.
    make_buffer = flashbax.make_trajectory_buffer
    flashbax.make_trajectory_buffer = lambda **buffer_options: make_buffer(
        **buffer_options | {"min_length_time_axis": 1}
    )
    lowered_programs, step_counts = [], []
    for num_envs in env_counts:
        total_steps = update_count * baseline.config["NUM_STEPS"] * num_envs
        config_overrides = {"NUM_ENVS": num_envs, "TOTAL_TIMESTEPS": total_steps}
        if baseline.job == "iql":
            batch_size = REPLAY_RATIO * num_envs
            config_overrides |= {
                "BUFFER_BATCH_SIZE": batch_size,
                "BUFFER_SIZE": max(baseline.config["BUFFER_SIZE"], batch_size),
                "LEARNING_STARTS": 0,
                "TEST_DURING_TRAINING": False,
            }
        program, step_count = baseline.lower_training(**config_overrides)
        lowered_programs.append(program)
        step_counts.append(step_count)
    with ThreadPoolExecutor() as pool:  # compilation releases the GIL
        programs = list(pool.map(jax.stages.Lowered.compile, lowered_programs))
    for num_envs, program, step_count in zip(env_counts, programs, step_counts, strict=True):
        training_seconds = min(baseline.run_training(program)[1] for _ in range(REPEAT_COUNT))
        baseline.print_result(
            num_envs=num_envs,
            steps_per_second=step_count / training_seconds,
            training_seconds=training_seconds,
        )


def measure_whole_run(baseline: Baseline) -> None:
    program, step_count = baseline.lower_training()
    output, training_seconds = baseline.run_training(program.compile())
    baseline.print_result(
        **baseline.compute_final_scores(output),
        num_envs=baseline.config["NUM_ENVS"],
        steps=step_count,
        steps_per_second=step_count / training_seconds,
        training_seconds=training_seconds,
        seconds_from_launch=time.perf_counter() - LAUNCH_TIME,
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("checkout", type=Path)
    parser.add_argument("job", choices=JOBS, help="iql and ippo run on spread, mappo on SMAX")
    parser.add_argument("overrides", nargs="*", metavar="SETTING=VALUE")
    parser.add_argument("--num-envs", type=int, nargs="+", metavar="COUNT")
    parser.add_argument("--updates", type=int, default=20, help="timed updates at each NUM_ENVS")
    arguments = parser.parse_args()
    baseline = Baseline(arguments.checkout, arguments.job, arguments.overrides)
    if arguments.num_envs:
        measure_throughput(baseline, arguments.num_envs, arguments.updates)
    else:
        measure_whole_run(baseline)


if __name__ == "__main__":
    main()
