"""Helpers that run marlkit's command line in subprocesses, for the benchmarks."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from marlkit.storage.metrics_csv import read_metrics

os.environ.update(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false")

EVALUATION_SEED = 1000  # not used for training or tuning


def build_command(*argv: object) -> list[str]:
    return [sys.executable, "-m", "marlkit", *map(str, argv)]


def train_run(run_directory: Path, *overrides: str) -> dict:
    """Train or resume the run in `run_directory` unless it has finished. Return its summary."""
    summary_path = run_directory / "summary.json"
    if not summary_path.exists() or json.loads(summary_path.read_text())["status"] != "finished":
        argv = (
            ["resume", run_directory]
            if summary_path.exists()
            else [*overrides, f"hydra.run.dir={run_directory}"]
        )
        subprocess.run(build_command(*argv), check=True, stdout=subprocess.DEVNULL)
    return json.loads(summary_path.read_text())


def measure_training_speed(seconds: float, *overrides: str) -> float:
    """Return training steps per second, excluding the first third of the run."""
    run_overrides = (
        f"minutes={seconds / 60}",
        "log_every=1",
        "episodes=1",
        "clip=false",
        "tracker=none",
    )
    with tempfile.TemporaryDirectory() as run_directory:
        train_run(Path(run_directory), *overrides, *run_overrides)
        metric_rows = read_metrics(Path(run_directory, "metrics.csv"))
    first_row, last_row = metric_rows[len(metric_rows) // 3], metric_rows[-1]
    return (last_row["step"] - first_row["step"]) / (last_row["seconds"] - first_row["seconds"])


def evaluate_policy(policy: object, *overrides: str) -> dict:
    argv = build_command("evaluate", policy, *overrides, f"seed={EVALUATION_SEED}", "--json")
    return json.loads(subprocess.check_output(argv, stderr=subprocess.DEVNULL))


def get_unity_policy_path(policy_name: str) -> Path:
    if "MARLKIT_UNITY_ASSETS" not in os.environ:
        sys.exit("Set MARLKIT_UNITY_ASSETS to Unity's asset directory: see CONTRIBUTING.md")
    return Path(os.environ["MARLKIT_UNITY_ASSETS"], "policies", policy_name)


def get_unity_opponent_overrides(policy_name: str) -> list[str]:
    """Return overrides that select Unity's policy `policy_name` as the opponent."""
    return ["opponent=frozen", f"opponent.policy={get_unity_policy_path(policy_name)}"]


def format_with_interval(result: dict, metric_name: str) -> str:
    return "{:.3f} [{:.3f}, {:.3f}]".format(result[metric_name], *result["intervals"][metric_name])
