"""Argument parsing, config and env construction for `evaluate`, `watch` and `tournament`."""

import argparse
import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import torch
from omegaconf import DictConfig, OmegaConf, open_dict

from marlkit.acting.evaluation import order_policies
from marlkit.acting.loading import open_policy
from marlkit.acting.policies import NetworkPolicy
from marlkit.commands import overrides
from marlkit.commands.building import GROUPS, build_env, build_opponent, build_run_settings
from marlkit.commands.co_training import is_co_training
from marlkit.commands.configs import compose_config
from marlkit.commands.pinned_opponent import find_pinned_opponent
from marlkit.commands.stored_configs import load_stored_config
from marlkit.errors import require
from marlkit.interfaces import Env, Policy
from marlkit.storage import checkpoints, run_directory
from marlkit.storage.trust import TRUST_HELP
from marlkit.validation import Count, checked

POLICY_HELP = (
    "a run directory, a checkpoint, a file that a plugin loads, random, scripted, pretrained"
)
_CHOICE_KEYS = (*GROUPS, "experiment")


def make_parser(command: str, description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(f"python -m marlkit {command}", description=description)
    parser.add_argument("--config-dir", type=Path, help="a directory of additional config groups")
    parser.add_argument("--trust", action="store_true", default=argparse.SUPPRESS, help=TRUST_HELP)
    return parser


def find_run_directory(policy: str) -> Path | None:
    """Return the run directory that is `policy` or contains that checkpoint, otherwise None."""
    path = Path(policy).expanduser()
    directory = path.parent.parent if path.parent.name == checkpoints.DIRECTORY else path
    return directory if (directory / run_directory.CONFIG).is_file() else None


def load_match_config(
    policy: str, arguments: list[str], config_dir: Path | None = None
) -> DictConfig:
    """Merge the defaults, the env, team and opponent of `policy`'s run, and then the overrides."""
    keys_by_argument = {argument: overrides.parse_key(argument) for argument in arguments}
    group_overrides = [
        argument for argument in arguments if keys_by_argument[argument] in _CHOICE_KEYS
    ]
    value_overrides = [
        argument for argument in arguments if keys_by_argument[argument] not in _CHOICE_KEYS
    ]
    chosen_groups = {keys_by_argument[argument] for argument in group_overrides}
    config = compose_config(group_overrides, config_dir)
    # Resolve num_envs without a budget: `steps` limits the batch size of training only.
    config.num_envs = OmegaConf.merge(config, {"steps": None}).num_envs
    if (run_path := find_run_directory(policy)) and not chosen_groups & {"env", "experiment"}:
        stored_keys = {"env", "team", "opponent"} - chosen_groups
        stored_config = load_stored_config(run_path, stored_keys, value_overrides)
        with open_dict(config):
            for key, value in stored_config.items_ex(resolve=False, keys=list(stored_keys)):
                config[key] = value
        if pinned_opponent := find_pinned_opponent(config, run_path):
            config.opponent[pinned_opponent[0]] = pinned_opponent[1]
    overrides.apply_overrides(config, value_overrides)
    return config


@checked
def choose_num_envs(episodes: int | None, num_envs: Count) -> int:
    """Return a batch size with about 8 episodes per env, which limits idle envs at the end."""
    return min(num_envs, math.ceil((episodes or 1000) / 8))


@contextmanager
def open_env(config: DictConfig, num_envs: int) -> Iterator[Env]:
    """Build the config's env and close it on exit. Inference is float32 on every processor."""
    torch.set_num_threads(build_run_settings(config).threads or 1)
    with ExitStack() as stack:
        yield build_env(config, stack, num_envs)


def open_policies(policy: str, config: DictConfig, env: Env) -> tuple[list[Policy], str | None]:
    """Return one policy per team, and the opponent's name if the env has two teams."""
    if policy != "random":
        env.disable_statistical_checks()
    evaluated_policy = open_policy(policy, env, config.team)
    if is_co_training(config):
        path = Path(policy).expanduser()
        is_checkpoint = isinstance(evaluated_policy, NetworkPolicy) and path.exists()
        require(
            is_checkpoint and checkpoints.is_co_trained(path),
            f"opponent=co_train selects the other team of a co-trained run, and {policy} is not "
            "one. For another run's team, use opponent=frozen opponent.policy=RUN",
        )
        other_policy = open_policy(policy, env, 1 - config.team)
        policies = order_policies(evaluated_policy, other_policy, config.team)
        return policies, "its co-trained opponent"
    opponent = build_opponent(config, env, build_run_settings(config).seed)
    if opponent is None:
        return [evaluated_policy], None
    policies = order_policies(evaluated_policy, opponent.yardstick, config.team)
    return policies, opponent.yardstick_name
