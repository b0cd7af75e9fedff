"""Training from a config: one run, or the jobs of a multirun."""

import os
import sys
from argparse import Action, ArgumentParser
from pathlib import Path

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from marlkit.commands import sweeps
from marlkit.commands.co_training import expand_opponent_config
from marlkit.commands.config_source import SCHEME
from marlkit.commands.configs import PRIMARY_CONFIG, configure_hydra
from marlkit.commands.output_guard import OutputGuard
from marlkit.commands.overrides import quote_paths
from marlkit.commands.runs import train_run
from marlkit.errors import MarlkitError
from marlkit.storage.redaction import redact_secrets
from marlkit.storage.trust import is_trusting_all, trust_all

_MULTIRUN_FLAGS = ("-m", "--multirun")


def main(argv: list[str]) -> None:
    parser = ArgumentParser("python -m marlkit", add_help=False, allow_abbrev=False)
    parser.add_argument("--config-dir", "-cd", type=Path)
    options, argv = parser.parse_known_args(argv)
    should_trust_all = is_trusting_all()

    def run_task(config: DictConfig) -> float:
        # A launcher's worker process does not inherit the context.
        with trust_all(should_trust_all):
            return run_job(config)

    sys.argv = ["marlkit", *_make_hydra_argv(argv)]
    os.environ["HYDRA_FULL_ERROR"] = "1"  # Hydra then re-raises errors, for main() to format
    ArgumentParser._check_help = _convert_help_to_text  # type: ignore[attr-defined]
    with configure_hydra(options.config_dir):
        hydra.main(version_base="1.3", config_name=PRIMARY_CONFIG)(run_task)()


def _make_hydra_argv(argv: list[str]) -> list[str]:
    is_sweep = bool({*_MULTIRUN_FLAGS, "hydra.mode=MULTIRUN"} & set(argv))
    argv = [
        argument.replace("file://", f"{SCHEME}://")
        if argument.startswith("hydra.searchpath=")
        else argument
        for argument in sorted(argv, key=lambda argument: argument not in _MULTIRUN_FLAGS)
    ]
    return [*quote_paths(argv, is_sweep), *(sweeps.exclude_shared_keys(argv) if is_sweep else [])]


def _convert_help_to_text(_: ArgumentParser, action: Action) -> None:
    """Hydra 1.3 passes a lazy object as one flag's `help`, which argparse rejects."""
    action.help = action.help and str(action.help)


def run_job(config: DictConfig) -> float:
    """Hydra's task function. It returns the final mean return, for sweepers to maximise."""
    hydra_config = HydraConfig.get()
    assert isinstance(hydra_config, DictConfig)
    directory = Path(hydra_config.runtime.output_dir)
    choices = {
        group: choice_name
        for group, choice_name in hydra_config.runtime.choices.items()
        if choice_name and "/" not in group
    }
    if hydra_config.mode == RunMode.MULTIRUN:
        return sweeps.run_sweep_job(directory, config, choices, hydra_config)
    try:
        return train_run(directory, expand_opponent_config(config), choices)
    except MarlkitError as error:
        sys.exit(f"Error: {redact_secrets(str(error))}")  # before Hydra prints its own message
    finally:
        OutputGuard.remove_empty_directories()
