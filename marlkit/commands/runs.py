"""Training one run in a directory, for `train`, `resume` and sweep jobs."""

import glob
import math
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf

from marlkit.commands.interpolation import resolve_interpolations
from marlkit.commands.stored_configs import write_stored_config
from marlkit.storage import run_directory
from marlkit.storage.bounded_yaml import check_yaml_limits
from marlkit.storage.plugin_components import walk_nodes
from marlkit.storage.redaction import redact_secrets

_PATH_SETTINGS = (
    *(("env", "build"), ("init",)),
    *(("opponent", "policy"), ("opponent", "yardstick"), ("opponent", "init")),
)
_RESERVED_NAMES = ("editor", "random", "scripted", "pretrained", "auto")


def has_default_num_envs(config: DictConfig) -> bool:
    """Whether `num_envs` is a `fit_num_envs` interpolation, rather than a number."""
    unresolved_config: Any = OmegaConf.to_container(config)
    return "${fit_num_envs:" in str(unresolved_config.get("num_envs"))


def resolve_config(config: DictConfig) -> DictConfig:
    """Return the config to store: resolved apart from `oc.env`, with existing paths absolute."""
    config = config.copy()
    if isinstance(config.num_envs, int):
        # Checkpoints depend on num_envs, so store it even if `steps` comes from a variable.
        config.num_envs = config.num_envs
    resolved_config = resolve_interpolations(config)
    for key_path, value in walk_nodes(OmegaConf.to_container(resolved_config)):
        if key_path in _PATH_SETTINGS and value and value not in _RESERVED_NAMES:
            absolute_path = Path(str(value)).expanduser().absolute()
            # A nonexistent path is unchanged, so that the error message quotes it as typed.
            if any(absolute_path.parent.glob(f"{glob.escape(absolute_path.name)}*")):
                OmegaConf.update(resolved_config, ".".join(key_path), str(absolute_path))
    check_yaml_limits(OmegaConf.to_yaml(resolved_config), "The config")
    return resolved_config


def train_run(
    directory: Path,
    config: DictConfig,
    choices: dict[str, str],
    resume: bool = False,
    name: str | None = None,
    sweep: str | None = None,
    replace_opponent: bool = False,
) -> float:
    """Train, and return the final evaluation's mean return (NaN in ranks other than 0).

    Args:
        directory: The run directory.
        config: A composed config, or a stored one that passed the trust check.
        choices: The name of each config group's choice, for the summary.
        resume: Whether `directory` may already contain the run.
        name: The tracker's run name; by default, the directory's name.
        sweep: The name of the sweep that the run is a job of.
        replace_opponent: Load the opponent from its source even if the run has a pinned copy.
    """
    # These modules import torch, which `--cfg job` and a launcher's parent process do not need.
    from marlkit.commands.building import build_component, build_run
    from marlkit.commands.pinned_opponent import find_pinned_opponent, pin_opponent
    from marlkit.runtime import distributed
    from marlkit.training.tracking import SafeTracker

    is_default_num_envs = has_default_num_envs(config)
    config = resolve_config(config)
    with distributed.init_process_group(), ExitStack() as stack:
        directory = distributed.all_gather(directory)[0]  # each rank generated its own timestamp
        pinned_opponent = None if replace_opponent else find_pinned_opponent(config, directory)
        if not distributed.is_main_process():
            build_run(
                config, directory, None, stack, pinned_opponent, is_default_num_envs
            ).run_worker()
            return math.nan
        stack.enter_context(run_directory.lock_run_directory(directory, resume))
        tracker = run = None

        def write_config_and_opponent() -> None:
            if run and pinned_opponent is None:
                pin_opponent(config, run.opponent, directory)
            write_stored_config(directory, config)

        try:
            if config.get("tracker"):
                tracker = build_component(
                    config,
                    "tracker",
                    folder=directory,
                    config=OmegaConf.to_container(config, resolve=False),
                    name=name or directory.name,
                    group=sweep,
                )
            run = build_run(config, directory, tracker, stack, pinned_opponent, is_default_num_envs)
            run.on_first_write = write_config_and_opponent
            run.summary_entries["choices"] = choices
            return float(run.train()["evaluation"]["return"])
        except Exception as error:
            if sweep and not (directory / run_directory.CONFIG).exists():
                _record_refused_job(directory, config, choices, error)
                if run is None:  # `Run.train` closes the tracker
                    SafeTracker(tracker).close(failed=True)
            raise


def _record_refused_job(
    directory: Path, config: DictConfig, choices: dict[str, str], error: Exception
) -> None:
    """Write the config and error of a sweep job that did not start, so that `report` lists it."""
    write_stored_config(directory, config)
    summary = {"status": "failed", "error": redact_secrets(str(error)), "choices": choices}
    run_directory.write_summary(directory, summary)
