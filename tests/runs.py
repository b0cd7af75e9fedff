"""Helpers for tests that train from the command line and read the run directory."""

import json
import struct
import subprocess
import sys
from contextlib import contextmanager

from wandb.proto.wandb_internal_pb2 import Record

from marlkit.storage import checkpoints

MINIMAL_RUN = ["tracker=none", "clip=false", "episodes=2", "threads=1"]
MATRIX = ["env=matrix", "num_envs=8", "chunk_length=8", "network.width=8", *MINIMAL_RUN]
SOCCER = ["env=unity_soccer", "env.max_steps=20", "num_envs=8", "network.width=8", *MINIMAL_RUN]
SELF_PLAY = [
    *SOCCER,
    "opponent=self_play",
    "opponent.snapshot_every=200",
    "opponent.swap_every=100",
    "opponent.pool_size=2",
]
REPLAY_OVERRIDES = [
    "learner.warmup_steps=0",
    "learner.batch_steps=64",
    "learner.replay_megabytes=2",
]
LEARNERS = {
    "coma": ["learner=coma"],
    "textbook": ["learner=coma_textbook", "network=gru"],
    "thesis": ["experiment=thesis", "learner.batch_steps=100", "chunk_length=16"],
    "mappo": ["learner=mappo"],
    "iql": ["learner=iql", *REPLAY_OVERRIDES],
    "qmix": ["learner=qmix", *REPLAY_OVERRIDES],
    "adam": ["learner=coma", "critic=counterfactual", "learner.optimiser=adam"],
}


# Horizons in steps, so that a run that is extended has the schedules of an uninterrupted one.
FIXED_SCHEDULES = ["learner.decay_steps=2000", "exploration.horizon=1000"]
LEARNERS = {
    learner_name: [*overrides, *FIXED_SCHEDULES] for learner_name, overrides in LEARNERS.items()
}


def get_stub_env_overrides(class_name):
    """Return overrides that replace the matrix game with `class_name` from `stub_envs`."""
    return [f"env._target_=stub_envs.{class_name}", "~env.game", "~env.penalty", "~env.max_steps"]


@contextmanager
def launch_command(*argv, cwd):
    """Run `marlkit *argv` in a subprocess, and kill the subprocess when the context exits."""
    command = [sys.executable, "-m", "marlkit", *map(str, argv)]
    pipe_options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, cwd=cwd, **pipe_options) as process:
        try:
            yield process
        finally:
            process.kill()


def read_trainer_state(run, process=0):
    return checkpoints.read_latest(run)["processes"][process]["trainer"]


def read_wandb_records(path):
    """An offline file is a LevelDB log: 32 KiB blocks of fragments with 7-byte headers."""
    file_bytes, offset, record_bytes = path.read_bytes(), 7, b""
    while offset + 7 <= len(file_bytes):
        if (remaining_bytes := 32768 - offset % 32768) < 7:
            offset += remaining_bytes
            continue
        _, fragment_size, fragment_type = struct.unpack_from("<IHB", file_bytes, offset)
        record_bytes += file_bytes[offset + 7 : offset + 7 + fragment_size]
        offset += 7 + fragment_size
        if fragment_type in (1, 4):  # a complete record, or its last fragment
            yield Record.FromString(record_bytes)
            record_bytes = b""


def read_wandb_runs(run):
    """Yield W&B's run record, logged rows and exit codes for each launch of `run`."""
    for path in sorted(run.glob("wandb/offline-run-*/*.wandb")):
        records = list(read_wandb_records(path))
        logged_rows = [
            {
                item.key or "/".join(item.nested_key): json.loads(item.value_json)
                for item in history_items
            }
            for history_items in (
                record.history.item for record in records if record.HasField("history")
            )
        ]
        exit_codes = [record.exit.exit_code for record in records if record.HasField("exit")]
        yield (
            next(record.run for record in records if record.HasField("run")),
            logged_rows,
            exit_codes,
        )
