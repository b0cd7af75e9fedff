"""Wall time from launch until training wins 80% of its episodes against Unity's 2019 team.

    python benchmarks/time_to_score.py [OVERRIDE ...] [--python PATH] [--seeds SEED ...]

The win rate is the mean of the rows of metrics.csv in the last 250,000 steps. A run is stopped
once it reaches the target. `--python` is the interpreter of another installation to compare with.
Run it on an idle machine, after any run that has filled numba's cache.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import fmean

from launching import get_unity_opponent_overrides

from marlkit.storage.metrics_csv import read_metrics

TARGET_WIN_RATE = 0.8
WINDOW_STEPS = 250_000
POLL_SECONDS = 1.0


def find_target_step(metrics_path: Path) -> float | None:
    """Return the first step at which the win rate reaches the target, or None."""
    rows = [row for row in read_metrics(metrics_path) if "win" in row]
    for index, row in enumerate(rows):
        start_step = row["step"] - WINDOW_STEPS
        win_rates = [other["win"] for other in rows[: index + 1] if other["step"] > start_step]
        if start_step >= 0 and fmean(win_rates) >= TARGET_WIN_RATE:
            return row["step"]
    return None


def measure_time_to_target(python: str, overrides: list[str]) -> tuple[float | None, float]:
    """Return the step that reached the target, or None if the run ended first, and the seconds."""
    with tempfile.TemporaryDirectory() as working_directory:
        metrics_path = Path(working_directory, "run", "metrics.csv")
        argv = [python, "-m", "marlkit", *get_unity_opponent_overrides("2019"), *overrides]
        start_time, target_step = time.perf_counter(), None
        with subprocess.Popen(
            [*argv, "tracker=none", "hydra.run.dir=run"],
            cwd=working_directory,
            stdout=subprocess.DEVNULL,
        ) as process:
            while target_step is None and process.poll() is None:
                time.sleep(POLL_SECONDS)
                target_step = find_target_step(metrics_path) if metrics_path.exists() else None
            elapsed_seconds = time.perf_counter() - start_time
            if process.returncode:
                raise subprocess.CalledProcessError(process.returncode, argv)
            process.kill()
    return target_step, elapsed_seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--python", default=sys.executable)
    parser.add_argument("--seeds", type=int, nargs="+", default=[10, 11, 12])
    arguments = parser.parse_args()
    print("| Seed | Steps | Seconds |\n|---|---|---|")
    for seed in arguments.seeds:
        step, seconds = measure_time_to_target(
            arguments.python, [*arguments.overrides, f"seed={seed}"]
        )
        step_text = "not reached" if step is None else f"{step / 1e6:.1f}M"
        print(f"| {seed} | {step_text} | {seconds:.0f} |", flush=True)


if __name__ == "__main__":
    main()
