"""The jobs of a multirun: their names, their failures, and re-running them."""

import math
import traceback
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf

from marlkit.commands import launchers
from marlkit.commands.co_training import expand_opponent_config
from marlkit.commands.overrides import parse_key
from marlkit.commands.resolvers import MAX_JOB_NAME_LENGTH, get_job_overrides
from marlkit.commands.runs import has_default_num_envs, resolve_config, train_run
from marlkit.commands.stored_configs import read_config_data
from marlkit.errors import MarlkitError, NotFiniteError, warn
from marlkit.storage import run_directory
from marlkit.storage.redaction import redact_secrets


def exclude_shared_keys(argv: list[str]) -> list[str]:
    """Return an override that omits unswept keys from job names that would be truncated."""
    overrides = [
        argument for argument in argv if "=" in argument and not argument.startswith(("-", "hydra"))
    ]
    if len(",".join(overrides)) <= MAX_JOB_NAME_LENGTH or "override_dirname" in " ".join(argv):
        return []
    shared_keys = [
        f"'{parse_key(override)}'" for override in overrides if not {*",("} & {*override}
    ]
    return [f"hydra.job.config.override_dirname.exclude_keys=[{','.join(shared_keys)}]"]


def run_sweep_job(
    directory: Path, config: DictConfig, choices: dict[str, str], hydra_config: DictConfig
) -> float:
    """Train one job and return its score. A started job is resumed, a finished job skipped."""
    config.threads = config.threads or launchers.get_job_thread_count(hydra_config)
    job_name = get_job_overrides(hydra_config)
    job_label = f"Job {hydra_config.job.num} ({job_name})"
    try:
        config = expand_opponent_config(config)
        should_resume = _contains_same_job(directory, config)
        if (
            should_resume
            and (summary := run_directory.read_summary(directory)).get("status") == "finished"
        ):
            print(f"{job_label} has already finished.", flush=True)
            return float(summary["evaluation"]["return"])
        with launchers.reserve_cores(hydra_config, config.threads or 1):
            sweep_name = Path(hydra_config.sweep.dir).name
            return train_run(
                directory, config, choices, resume=should_resume, name=job_name, sweep=sweep_name
            )
    except Exception as error:
        message = redact_secrets(str(error))
        warn(f"{job_label} failed: {message}")
        if isinstance(error, NotFiniteError) and (score := _get_worst_score(hydra_config)):
            return score
        traceback_text = "".join(traceback.format_exception(error))
        # submitit writes the exception to a file.
        if redact_secrets(traceback_text) != traceback_text:
            raise MarlkitError(message) from None
        raise


def _contains_same_job(directory: Path, config: DictConfig) -> bool:
    if not (directory / run_directory.CONFIG).is_file():
        return False
    stored_config = read_config_data(directory)
    current_config: Any = OmegaConf.to_container(resolve_config(config))
    if has_default_num_envs(config):  # the job may have reduced it to fit the env's images
        current_config["num_envs"] = stored_config.get("num_envs")
    return _drop_derived_settings(stored_config) == _drop_derived_settings(current_config)


def _drop_derived_settings(config: dict[str, Any]) -> dict[str, Any]:
    """`threads` depends on the launcher, and an `init` replaces its network's settings."""
    config = config | {"threads": None}
    opponent = config.get("opponent")
    if isinstance(opponent, dict) and opponent.get("init"):
        config["opponent"] = opponent | {"network": None}
    return config | {"network": None} if config.get("init") else config


def _get_worst_score(hydra_config: DictConfig) -> float | None:
    """Return the score of a diverged trial, or None if the sweeper has no `direction`.

    An exception or NaN would end an Optuna study.
    """
    direction = hydra_config.sweeper.get("direction")
    if direction is None:
        return None
    return math.inf if "minimize" in str(direction) else -math.inf
