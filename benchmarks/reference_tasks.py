"""Train the presets on the built-in tasks, and evaluate them in the reference lbforaging and mpe2.

    python benchmarks/reference_tasks.py [EXPERIMENT ...] [--out DIR] [--seeds SEED ...]

Each row evaluates a run's final network. Runs that have already finished in DIR are reused.
"""

import argparse
from pathlib import Path
from typing import NamedTuple

from launching import evaluate_policy, format_with_interval, train_run


class Task(NamedTuple):
    learners: tuple[str, ...]
    seeds: tuple[int, ...]
    reference_env: tuple[str, ...]
    metric: str
    episodes: int


TASKS = {
    "foraging": Task(
        learners=("mappo", "qmix", "iql", "coma"),
        seeds=(0, 1, 2),
        reference_env=("env=gymnasium", "env.id=lbforaging:Foraging-8x8-2p-2f-coop-v3"),
        metric="team_return",
        episodes=500,
    ),
    "spread": Task(
        learners=("mappo", "iql", "coma"),
        seeds=(0,),
        reference_env=("env=pettingzoo", "env.id=mpe2.simple_spread_v4"),
        metric="return",
        episodes=200,
    ),
}


def evaluate_score(policy: object, task: Task) -> str:
    result = evaluate_policy(policy, *task.reference_env, f"episodes={task.episodes}")
    return format_with_interval(result, task.metric)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("experiments", nargs="*", help="such as foraging_qmix; all by default")
    parser.add_argument("--out", type=Path, default=Path("runs/reference_tasks"))
    parser.add_argument("--seeds", type=int, nargs="+", help="replaces each task's default seeds")
    arguments = parser.parse_args()
    experiment_names = [
        f"{task_name}_{learner}" for task_name, task in TASKS.items() for learner in task.learners
    ]
    if unknown_names := set(arguments.experiments) - set(experiment_names):
        parser.error(
            f"unknown experiment {', '.join(unknown_names)}; "
            f"choose from {', '.join(experiment_names)}"
        )

    print("| Experiment | Seed | Steps | Seconds | Score in the reference env [95% interval] |")
    print("|---|---|---|---|---|")
    for task_name, task in TASKS.items():
        selected_names = [
            experiment_name
            for experiment_name in arguments.experiments or experiment_names
            if experiment_name.startswith(task_name)
        ]
        if selected_names:
            print(
                f"| {task_name}, random play | | | | {evaluate_score('random', task)} |", flush=True
            )
        for experiment in selected_names:
            for seed in arguments.seeds or task.seeds:
                run_directory = arguments.out / f"{experiment}_{seed}"
                overrides = f"experiment={experiment}", f"seed={seed}", "threads=1", "tracker=none"
                summary = train_run(run_directory, *overrides)
                budget_cells = f"{summary['steps'] / 1e6:.1f}M | {summary['seconds']:.0f}"
                print(
                    f"| {experiment} | {seed} | {budget_cells} | "
                    f"{evaluate_score(run_directory, task)} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
