"""Time every learner on every built-in env, and every command, at small and large sizes.

python benchmarks/timings.py [PART ...]      # four minutes, on an idle machine
"""

import argparse
import io
import subprocess
import tempfile
import time
from contextlib import ExitStack, redirect_stdout
from pathlib import Path

import torch
from launching import build_command
from torch.utils.flop_counter import FlopCounterMode

from marlkit.commands.building import build_run
from marlkit.commands.configs import compose_config
from marlkit.runtime import devices
from marlkit.runtime.precision import compute_dtype

LEARNERS = "coma", "coma_textbook", "ippo", "mappo", "iql", "vdn", "qmix"
ENVS = "unity_soccer", "soccer_twos", "strikers_vs_goalie", "spread", "foraging", "matrix"
ENV_COUNTS = 50, 1500  # values of `num_envs`
MEASUREMENT_SECONDS = 1.0


def build_warm_run(stack: ExitStack, *overrides: str, threads: int = 2):
    """Build a run, configure torch as for training, and run three warm-up iterations."""
    with redirect_stdout(io.StringIO()):
        run = build_run(compose_config([*overrides, f"threads={threads}"]), Path(), None, stack)
    stack.enter_context(run.configure_runtime())
    for _ in range(3):
        run.trainer.train_iteration()
    return run


def measure_steps_per_second(*overrides: str) -> float:
    with ExitStack() as stack:
        run = build_warm_run(stack, *overrides)
        start_time, start_step = time.perf_counter(), run.trainer.collector.step
        while (elapsed_seconds := time.perf_counter() - start_time) < MEASUREMENT_SECONDS:
            run.trainer.train_iteration()
        return (run.trainer.collector.step - start_step) / elapsed_seconds


def time_learners() -> None:
    print("| Env |", " | ".join(LEARNERS), "|\n" + "|---" * (len(LEARNERS) + 1) + "|")
    for env in ENVS:
        cells = []
        for learner in LEARNERS:
            overrides = [f"env={env}", f"learner={learner}"]
            if learner in ("iql", "vdn", "qmix"):
                overrides.append("learner.warmup_steps=0")
            throughputs = [
                measure_steps_per_second(*overrides, f"num_envs={num_envs}")
                for num_envs in ENV_COUNTS
            ]
            cells.append(" / ".join(f"{throughput / 1e3:.0f}" for throughput in throughputs))
        print(f"| `{env}` |", " | ".join(cells), "|", flush=True)


def measure_utilisation() -> None:
    """Compare the main job's FLOP rate with that of large matrix products on two cores."""
    with ExitStack() as stack:
        run = build_warm_run(stack, threads=1)
        # FlopCounterMode has no formula for oneDNN's fused linear operator.
        flop_formulas = {
            torch.ops.mkldnn._linear_pointwise: lambda input_shape, weight_shape, *_, **__: (
                2 * input_shape.numel() * weight_shape[0]
            )
        }
        start_step = run.trainer.collector.step
        with FlopCounterMode(display=False, custom_mapping=flop_formulas) as flop_counter:
            run.trainer.train_iteration()
        flops_per_step = flop_counter.get_total_flops() / (run.trainer.collector.step - start_step)
        matrix = torch.randn(1024, 1024).to(compute_dtype())
        with devices.use_threads(2):
            peak_flops = (
                2 * len(matrix) ** 3 / min(time_call(matrix.mm, matrix) for _ in range(200))
            )
    achieved_flops = flops_per_step * measure_steps_per_second()
    print(
        f"Training: {achieved_flops / 1e9:.0f} of {peak_flops / 1e9:.0f} GFLOP/s, "
        f"or {achieved_flops / peak_flops:.0%}"
    )


def time_call(function, *arguments, **options) -> float:
    start_time = time.perf_counter()
    function(*arguments, **options)
    return time.perf_counter() - start_time


def time_commands() -> None:
    print("| Command | Seconds from launch to exit |\n|---|---|")
    command_lines = [
        "--help",
        "steps=1 episodes=1 clip=false hydra.run.dir=runs/coma",
        "resume runs/coma steps=1e6",
        "learner=iql steps=2e5 episodes=1 clip=false hydra.run.dir=runs/iql",
        "resume runs/iql steps=2.5e5",
        "evaluate runs/coma episodes=10",
        "evaluate runs/coma episodes=10000",
        "tournament runs/coma random episodes=10",
        "tournament runs/coma runs/iql scripted random episodes=500",
        "watch runs/coma steps=20 --out short.gif",
        "watch runs/coma steps=600 --credit --out long.gif",
        "export runs/coma --out models",
        "report runs/coma",
        "report runs",
    ]
    with tempfile.TemporaryDirectory() as working_directory:
        for command_line in command_lines:
            options = {"cwd": working_directory, "check": True, "capture_output": True}
            elapsed_seconds = time_call(
                subprocess.run, build_command(*command_line.split()), **options
            )
            print(f"| `{command_line}` | {elapsed_seconds:.1f} |", flush=True)


if __name__ == "__main__":
    benchmarks_by_part = {
        "learners": time_learners,
        "peak": measure_utilisation,
        "commands": time_commands,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "parts", nargs="*", help=f"any of {', '.join(benchmarks_by_part)}; all by default"
    )
    for part_name in parser.parse_args().parts or benchmarks_by_part:
        benchmarks_by_part[part_name]()
