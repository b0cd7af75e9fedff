"""Measure the time that marlkit's MAPPO takes to reach BenchMARL's return on two VMAS tasks.

    python benchmarks/peers/compare_vmas.py PEERS OUTPUT [key=value ...]

The target is BenchMARL's mean return over the seeds after `--minutes` of training, with the better
of two settings. marlkit trains from scratch with increasing budgets, until its mean reaches the
target. A policy's return is the higher of those with deterministic and with sampled actions.

PEERS is as for compare.py. Each finished run is stored in OUTPUT, and is not repeated. After
changing marlkit or its preset, delete the directories OUTPUT/*/marlkit_*.
"""

import argparse
import json
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from statistics import fmean

sys.path.insert(0, str(Path(__file__).parents[1]))
from compare import run_peer_script
from launching import evaluate_policy, train_run

from marlkit.storage.atomic_write import open_atomic

BENCHMARL_SETTINGS = ("default", "four_epochs")  # defined in train_benchmarl.py
# marlkit's training budgets, as fractions of BenchMARL's. The last allows for start-up within 1/3.
BUDGET_FRACTIONS = (0.05, 0.15, 0.3)


def train_benchmarl(arguments: argparse.Namespace, task: str, setting: str, seed: int) -> dict:
    script_arguments = task, setting, seed, 60 * arguments.minutes, arguments.episodes
    return run_peer_script(arguments.peers_directory, "train_benchmarl", *script_arguments)[-1]


def train_marlkit(
    arguments: argparse.Namespace, task: str, task_config: dict, minutes: float, seed: int
) -> dict:
    """Train on BenchMARL's `task_config`. The time is from launch to exit, start-up included."""
    kwargs = dict(task_config)
    overrides = [
        *("experiment=vmas", f"env.id={task}", f"env.max_steps={kwargs.pop('max_steps')}"),
        "env.kwargs={" + ",".join(f"{key}:{value}" for key, value in kwargs.items()) + "}",
        *(f"minutes={minutes}", f"seed={seed}", "tracker=none", "clip=false"),
        *("episodes=1", "evaluate_every=1e12"),  # BenchMARL does not evaluate in training either
        *arguments.overrides,
    ]
    with tempfile.TemporaryDirectory() as run_directory:
        start_time = time.perf_counter()
        summary = train_run(Path(run_directory), *overrides)
        seconds = time.perf_counter() - start_time
        evaluate_run = partial(evaluate_policy, run_directory, f"episodes={arguments.episodes}")
        return {
            "overrides": overrides,
            "seconds": seconds,
            "steps": summary["steps"],
            "deterministic_return": evaluate_run("--deterministic")["return"],
            "sampled_return": evaluate_run()["return"],
        }


def collect_results(
    directory: Path, seeds: Sequence[int], train_seed: Callable[[int], dict]
) -> list[dict]:
    """Return each seed's result from `directory`, after training those that are missing."""
    directory.mkdir(parents=True, exist_ok=True)
    paths = {seed: directory / f"seed_{seed}.json" for seed in seeds}
    for seed, path in paths.items():
        if not path.exists():
            result = train_seed(seed)
            with open_atomic(path) as file:
                file.write(json.dumps(result, indent=2).encode())
    return [json.loads(path.read_text()) for path in paths.values()]


def report_results(task: str, label: str, results: list[dict]) -> float:
    """Print a table row, and return the mean return over the seeds."""
    returns = [max(result["deterministic_return"], result["sampled_return"]) for result in results]
    seconds, steps = (fmean(result[key] for result in results) for key in ("seconds", "steps"))
    print(
        f"| {task} | {label} | {seconds:.0f} | {steps:,.0f} | {fmean(returns):.3f} | "
        f"{', '.join(f'{value:.3f}' for value in returns)} |",
        flush=True,
    )
    return fmean(returns)


def compare_task(arguments: argparse.Namespace, task: str) -> str:
    """Print the table rows of `task`, and return its conclusion."""
    directory = arguments.output_directory / f"{task}_{arguments.episodes}_episodes"
    peer_returns = []
    for setting in BENCHMARL_SETTINGS:
        results = collect_results(
            directory / f"benchmarl_{setting}_{arguments.minutes:g}_minutes",
            arguments.seeds,
            partial(train_benchmarl, arguments, task, setting),
        )
        peer_returns.append(report_results(task, f"BenchMARL, {setting}", results))
    target_return, task_config = max(peer_returns), results[0]["task_config"]

    for fraction in arguments.fractions:
        minutes = fraction * arguments.minutes
        results = collect_results(
            directory / ",".join([f"marlkit_{minutes:g}_minutes", *arguments.overrides]),
            arguments.seeds,
            partial(train_marlkit, arguments, task, task_config, minutes),
        )
        if report_results(task, f"marlkit, minutes={minutes:g}", results) >= target_return:
            seconds = fmean(result["seconds"] for result in results)
            return (
                f"{task}: reached {target_return:.3f} in {seconds:.0f} s, "
                f"{seconds / (60 * arguments.minutes):.0%} of BenchMARL's time"
            )
    return f"{task}: did not reach {target_return:.3f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peers_directory", type=Path)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("overrides", nargs="*", help="for marlkit")
    parser.add_argument("--tasks", nargs="+", default=["balance", "navigation"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--minutes", type=float, default=10, help="BenchMARL's budget")
    parser.add_argument("--episodes", type=int, default=1000, help="in each evaluation")
    parser.add_argument(
        "--fractions",
        nargs="*",
        type=float,
        default=BUDGET_FRACTIONS,
        help="marlkit's budgets, as increasing fractions of --minutes",
    )
    arguments = parser.parse_args()

    print("| Task | Run | Seconds | Steps | Mean return | By seed |\n|---|---|---|---|---|---|")
    conclusions = [compare_task(arguments, task) for task in arguments.tasks]
    print("", *conclusions, sep="\n")


if __name__ == "__main__":
    main()
