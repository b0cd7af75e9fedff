"""Instantiation of a run's env, network, learner and opponent from its config."""

import inspect
from contextlib import ExitStack
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Any

from hydra.errors import InstantiationException
from hydra.utils import get_object, instantiate
from omegaconf import DictConfig, OmegaConf, open_dict

from marlkit.acting.co_training import derive_opponent_seed
from marlkit.commands.co_training import (
    CO_TRAINING_KEYS,
    TEAM_GROUPS,
    is_co_training,
    make_opponent_team_config,
)
from marlkit.data import TeamSpec
from marlkit.errors import MarlkitError, require
from marlkit.interfaces import Env, Learner, Opponent, Tracker
from marlkit.networks.agent import Network
from marlkit.runtime import devices, distributed
from marlkit.runtime.seeding import seeded
from marlkit.storage.checkpoints import is_co_trained, list_checkpoints
from marlkit.storage.network_loading import load_network
from marlkit.storage.plugin_components import walk_nodes
from marlkit.storage.redaction import redact_secrets
from marlkit.training.batch_limits import get_max_env_count
from marlkit.training.runner import Run
from marlkit.training.settings import RunSettings
from marlkit.training.updater import attribute_errors
from marlkit.validation import Count, checked

GROUPS = ("env", "learner", "critic", "exploration", "network", "opponent", "tracker")
_RUN_SETTING_NAMES = [field.name for field in fields(RunSettings)]
_TOP_LEVEL_KEYS = {*GROUPS, *_RUN_SETTING_NAMES, "num_envs", "device", "init"}
_MIN_BYTES_PER_ENV = 1000


def load_constructor(config: DictConfig, group: str) -> partial[Any]:
    """Return the `_target_` of `config[group]`, with the group's settings bound as keywords."""
    node = config.get(group)
    require(isinstance(node, DictConfig) and "_target_" in node, f"The {group} has no _target_")
    try:
        constructor: partial[Any] = instantiate(node, _partial_=True, _convert_="all")
    except InstantiationException as error:
        cause = error.__cause__ or error
        while cause.__cause__ and not isinstance(cause, MarlkitError):
            cause = cause.__cause__
        raise MarlkitError(f"The {group} {node._target_} cannot be loaded: {cause}") from error
    # A config that lacks one of these keys was written before the setting existed.
    keywords = getattr(constructor.func, "previous_defaults", {}) | constructor.keywords
    return partial(constructor.func, *constructor.args, **keywords)


def build_component(config: DictConfig, group: str, /, **arguments: Any) -> Any:
    constructor = load_constructor(config, group)
    try:
        inspect.signature(constructor.func).bind(**constructor.keywords | arguments)
    except TypeError as error:
        message = str(error).replace("got an unexpected keyword argument", "takes no")
        raise MarlkitError(f"The {group} {constructor.func.__name__} {message}") from None
    return constructor(**arguments)


def build_run_settings(config: DictConfig) -> RunSettings:
    unknown_keys = sorted(map(str, config.keys() - _TOP_LEVEL_KEYS))
    require(not unknown_keys, f"There is no setting '{', '.join(unknown_keys)}'")
    return RunSettings(**{name: config[name] for name in _RUN_SETTING_NAMES if name in config})


@checked
def build_env(config: DictConfig, stack: ExitStack, num_envs: Count) -> Env:
    devices.require_memory(num_envs * _MIN_BYTES_PER_ENV, f"num_envs={num_envs:,}")
    env: Env = build_component(config, "env", num_envs=num_envs)
    stack.callback(env.close)
    _get_team(config, env)
    return env


def _get_team(config: DictConfig, env: Env) -> TeamSpec:
    require(
        config.team in range(len(env.teams)),
        f"team={config.team}: this env has {len(env.teams)} team(s), indexed from 0",
    )
    team: TeamSpec = env.teams[config.team]
    return team


def build_opponent(
    config: DictConfig,
    env: Env,
    seed: int,
    pinned: tuple[str, str] | None = None,
    init: str | None = None,
) -> Opponent | None:
    """Build the opponent. With `pinned=(key, path)`, load `opponent.<key>` from `path`.

    `init` provides the initial network of a co-trained opponent.
    """
    arguments = dict([pinned] if pinned else [], env=env, team=1 - config.team, seed=seed)
    if is_co_training(config):
        arguments["learner"] = _build_opponent_learner(config, env, seed, init)
        constructor_keys = config.opponent.keys() - {*CO_TRAINING_KEYS, *TEAM_GROUPS}
        config = config.copy()
        config.opponent = OmegaConf.masked_copy(config.opponent, list(constructor_keys))
    opponent: Opponent | None = build_component(config, "opponent", **arguments)
    if opponent:
        opponent_name = config.opponent[pinned[0]] if pinned else opponent.yardstick_name
        # Checkpoints and summaries store it.
        opponent.yardstick_name = redact_secrets(str(opponent_name))
    return opponent


def _build_opponent_learner(config: DictConfig, env: Env, seed: int, init: str | None) -> Learner:
    require(len(env.teams) == 2, "This env has one team, so it has no opponent to co-train")
    team_config = make_opponent_team_config(config)
    with attribute_errors(is_opponent=True):
        learner = build_learner(team_config, env, derive_opponent_seed(seed), init)
    config.opponent.network = team_config.network  # `init` may have replaced its settings
    return learner


def _get_init_paths(config: DictConfig) -> tuple[str | None, str | None]:
    """Return the sources of the initial networks: the run's own, and a co-trained opponent's."""
    init = None if config.init is None else str(config.init)
    opponent_init = config.opponent.init if is_co_training(config) else None
    if opponent_init == "auto":
        return init, init if init and is_co_trained(Path(init).expanduser()) else None
    return init, None if opponent_init is None else str(opponent_init)


@checked
def build_network(
    config: DictConfig, env: Env, seed: int, init: str | None, device: devices.Device
) -> Network:
    team = env.teams[config.team]
    source_network = None if init is None else load_network(init, team_index=config.team)
    network = _construct_network(config, team, seed)
    if source_network is not None:
        if not source_network.is_custom and not network.is_custom:
            # config.yaml records the settings in use.
            config.network.update(source_network.settings)
            network = _construct_network(config, team, seed)
        is_compatible = (
            source_network.team.plays_like(team) and source_network.identities == network.identities
        )
        require(
            is_compatible,
            f"init={init} was trained for {source_network.team}, but the team is {team}",
        )
        _copy_weights(source_network, network, f"init={init}")
    return network.to(devices.choose_device(device))


def _construct_network(config: DictConfig, team: TeamSpec, seed: int) -> Network:
    arguments: dict[str, Any] = {"team": team, "seed": seed}
    config = config.copy()
    if isinstance(node := config.get("network"), DictConfig):
        _refuse_secret_settings(node)
        # Network builds the encoder from its recipe, with the team's sizes and the run's seed.
        with open_dict(node):
            if (encoder := node.pop("encoder", None)) is not None:
                require(isinstance(encoder, DictConfig), "network.encoder needs a _target_")
                recipe: Any = OmegaConf.to_container(encoder, resolve=True)
                arguments["encoder"] = recipe | {"_partial_": True}
    with seeded(seed, "custom network"):
        network: Network = build_component(config, "network", **arguments)
    require(isinstance(network, Network), f"{node._target_} does not build a marlkit.Network")
    if network.is_custom or get_object(node._target_) is not Network:
        settings: Any = OmegaConf.to_container(node, resolve=True)
        network.set_recipe(settings | arguments)
    return network


def _refuse_secret_settings(node: DictConfig) -> None:
    """Reject text from `oc.env` in a custom network's settings, which checkpoints store."""
    resolved_values = dict(walk_nodes(OmegaConf.to_container(node, resolve=True)))
    built_in_keys = inspect.signature(Network.__init__).parameters.keys() - {"encoder"}
    for path, expression in walk_nodes(OmegaConf.to_container(node)):
        if isinstance(expression, str) and "oc.env" in expression and path[0] not in built_in_keys:
            require(
                isinstance(resolved_values[path], int | float),
                f"network.{'.'.join(map(str, path))}={expression} would be stored in checkpoints. "
                "Read the variable in the constructor instead",
            )


def _describe_architecture(network: Network) -> dict[str, Any]:
    classes = {"_target_": type(network), "encoder": network.encoder_class}
    class_names = {
        key: cls and f"{cls.__module__}.{cls.__qualname__}" for key, cls in classes.items()
    }
    return class_names | network.settings


def _copy_weights(source_network: Network, network: Network, source_name: str) -> None:
    source_architecture, config_architecture = (
        _describe_architecture(source_network),
        _describe_architecture(network),
    )
    for key, value in source_architecture.items():
        require(
            config_architecture.get(key) == value,
            f"{source_name} has network.{key}={value}, "
            f"but the config has {config_architecture.get(key)}",
        )
    try:
        network.load_state_dict(source_network.state_dict())
    except RuntimeError as error:
        raise MarlkitError(f"{source_name} does not match the config's network. {error}") from error


def build_learner(config: DictConfig, env: Env, seed: int, init: str | None = None) -> Learner:
    components = {
        "team": _get_team(config, env),
        "network": build_network(config, env, seed, init, config.device),
        "exploration": build_component(config, "exploration"),
    }
    if "critic" in config:
        components["critic"] = partial(build_component, config, "critic")
    learner: Learner = build_component(config, "learner", **components, seed=seed)
    return learner


@checked
def _get_local_env_count(num_envs: Count) -> int:
    require(
        num_envs >= distributed.get_world_size(),
        f"num_envs={num_envs} is less than the number of processes",
    )
    return distributed.get_shard_size(num_envs)


def _build_training_env(config: DictConfig, stack: ExitStack, is_default_num_envs: bool) -> Env:
    """Build the env. A default `num_envs` is reduced, in `config` too, until its images fit."""
    local_env_count = _get_local_env_count(config.num_envs)
    env = build_env(config, stack, local_env_count)
    max_num_envs = get_max_env_count(*env.teams) * distributed.get_world_size()
    is_resizable = env.num_envs == local_env_count  # a Unity scene determines its own size
    if is_default_num_envs and is_resizable and config.num_envs > max_num_envs:
        env.close()
        config.num_envs = max_num_envs
        return build_env(config, stack, _get_local_env_count(max_num_envs))
    return env


def build_run(
    config: DictConfig,
    run_directory: Path,
    tracker: Tracker | None,
    stack: ExitStack,
    pinned_opponent: tuple[str, str] | None = None,
    is_default_num_envs: bool = False,
) -> Run:
    """Build a run. `stack` closes its envs; see `build_opponent` for `pinned_opponent`."""
    settings = build_run_settings(config)
    env = _build_training_env(config, stack, is_default_num_envs)
    init, opponent_init = (
        (None, None) if list_checkpoints(run_directory) else _get_init_paths(config)
    )
    if init is not None:
        env.disable_statistical_checks()
    learner = build_learner(config, env, settings.seed, init)
    opponent = build_opponent(config, env, settings.seed, pinned_opponent, opponent_init)
    needs_evaluation_env = distributed.is_main_process() and not env.exclusive
    evaluation_env_count = min(8 if env.slow else 128, get_max_env_count(*env.teams))
    evaluation_env = (
        build_env(config, stack, evaluation_env_count) if needs_evaluation_env else None
    )
    if evaluation_env:
        evaluation_env.disable_statistical_checks()
    return Run(run_directory, settings, env, learner, opponent, evaluation_env, tracker)
