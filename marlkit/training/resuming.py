"""The checks before a run resumes, and the command that resumes it."""

import os
import re
import shlex
from pathlib import Path
from typing import Any

from marlkit.errors import require
from marlkit.runtime import distributed
from marlkit.storage import checkpoints, run_directory
from marlkit.storage.metrics_csv import read_metrics


def read_process_state(directory: Path) -> dict[str, Any] | None:
    """Return this process's state in the latest checkpoint, or None if the run has not trained.

    Raises:
        MarlkitError: The run cannot resume, or resuming would overwrite its results.
    """
    metric_rows = read_metrics(directory / run_directory.METRICS)
    summary = run_directory.read_summary(directory)
    checkpoint_paths = checkpoints.list_checkpoints(directory)
    if not checkpoint_paths:
        best_path = directory / checkpoints.DIRECTORY / checkpoints.BEST
        restart_hint = f' Start a new run from init="{best_path}".' if best_path.exists() else ""
        require(
            not (metric_rows or summary.get("steps") or best_path.exists()),
            f"{directory} has results but no {checkpoints.DIRECTORY}/step_*.pt to resume from, "
            f"and training from step 0 would overwrite them.{restart_hint}",
        )
        return None
    if summary.get("status") == "finished" and isinstance(summary.get("steps"), int):
        final_name = checkpoints.format_step_name(summary["steps"])
        require(
            checkpoint_paths[0].name >= final_name,
            f"{directory} is missing its final checkpoint {final_name}, and resuming from "
            f"{checkpoint_paths[0].name} would overwrite the later results. To do that, delete "
            f"{run_directory.SUMMARY} first",
        )
    states: list[dict[str, Any]] = checkpoints.read_latest(directory)["processes"]
    require(
        len(states) == distributed.get_world_size(),
        f"{directory} ran in {len(states)} process(es), so it must resume in as many",
    )
    return states[distributed.get_rank()]


def format_resume_command(directory: Path) -> str:
    world_size = distributed.get_world_size()
    local_world_size = int(os.environ.get("LOCAL_WORLD_SIZE", world_size))  # set by torchrun
    launcher = "python" if world_size == 1 else f"torchrun --nproc-per-node {local_world_size}"
    if world_size > local_world_size:
        launcher += f" --nnodes {world_size // local_world_size}"
    # Double quotes work in every shell, unless the path has a character that POSIX shells expand.
    path = str(directory)
    quoted_path = shlex.quote(path) if re.search('[$`"!]', path) else f'"{path}"'
    return f"{launcher} -m marlkit resume {quoted_path}"
