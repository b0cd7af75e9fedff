"""Kill and resume a run 30 times, and compare its weights with an uninterrupted run's.

python benchmarks/kill_and_resume.py
"""

import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
from launching import build_command, train_run

from marlkit import load_network
from marlkit.storage import checkpoints

KILL_COUNT = 30
COMMON_OVERRIDES = [
    *("learner=qmix", "learner.warmup_steps=0", "learner.replay_megabytes=5"),
    *("opponent=self_play", "opponent.snapshot_every=2000", "opponent.swap_every=1000"),
    # These defaults depend on `steps`, which differs between the two runs.
    *("learner.batch_steps=2048", "learner.decay_steps=1e6", "exploration.horizon=1e6"),
    *("num_envs=32", "tracker=none", "clip=false", "episodes=2"),
]


def launch_and_kill(argv: list[object], run_directory: Path, rng: random.Random) -> bool:
    """Return whether the kill interrupted a save. Half of the kills wait for a save to start."""
    with subprocess.Popen(build_command(*argv), stdout=subprocess.PIPE) as process:
        temporary_file_pattern = f"{checkpoints.DIRECTORY}/.marlkit-*-{process.pid}-*.partial"
        next(line for line in process.stdout if line.startswith(b"step "))
        time.sleep(rng.uniform(0.1, 0.4))
        if rng.random() < 0.5:
            while not any(run_directory.glob(temporary_file_pattern)):
                time.sleep(0.001)
        process.kill()
    return any(run_directory.glob(temporary_file_pattern))


def main(output_directory: Path) -> None:
    killed_run_directory, rng = output_directory / "killed", random.Random(0)
    start_argv = [
        *COMMON_OVERRIDES,
        "steps=1e9",
        "checkpoint_seconds=0.1",
        f"hydra.run.dir={killed_run_directory}",
    ]
    launch_argvs = [start_argv] + [["resume", killed_run_directory]] * (KILL_COUNT - 1)
    interrupted_save_count = sum(
        launch_and_kill(argv, killed_run_directory, rng) for argv in launch_argvs
    )

    steps_override = f"steps={checkpoints.read_latest(killed_run_directory)['step'] + 2000}"
    subprocess.run(
        build_command("resume", killed_run_directory, steps_override),
        check=True,
        stdout=subprocess.DEVNULL,
    )
    train_run(output_directory / "uninterrupted", *COMMON_OVERRIDES, steps_override)
    parameters_by_run = (
        load_network(output_directory / run_name).parameters()
        for run_name in ("killed", "uninterrupted")
    )
    weights_equal = all(map(torch.equal, *parameters_by_run, strict=True))
    print(
        f"{KILL_COUNT} kills, {interrupted_save_count} during a save, {steps_override}; "
        f"equal weights: {weights_equal}"
    )
    sys.exit(not weights_equal)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        main(Path(directory))
