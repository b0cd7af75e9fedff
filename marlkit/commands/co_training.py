"""The config of a co-trained opponent: the run's components, changed by `opponent.overrides`.

A new run expands that into `opponent.learner`, `opponent.critic`, `opponent.network` and
`opponent.exploration`, which its stored config keeps.
"""

import re
from collections.abc import Collection
from typing import Any

from omegaconf import DictConfig, OmegaConf, open_dict

from marlkit.commands.configs import compose_config
from marlkit.commands.interpolation import resolve_interpolations
from marlkit.commands.overrides import apply_overrides, parse_key
from marlkit.errors import require

TEAM_GROUPS = ("learner", "critic", "network", "exploration")
CO_TRAINING_KEYS = ("overrides", "init")  # of `opponent`; they are not constructor arguments

_LEARNER_SUBGROUPS = ("critic", "exploration")  # which a learner's YAML file selects
_OVERRIDE_SEPARATOR = re.compile(r"\s+(?=[+~]*[\w.]+=)")


def is_co_training(config: DictConfig) -> bool:
    node = config.get("opponent")
    return isinstance(node, DictConfig) and node.keys() >= set(CO_TRAINING_KEYS)


def expand_opponent_config(config: DictConfig) -> DictConfig:
    """Return a newly composed `config`, with a co-trained opponent's components added."""
    if not is_co_training(config):
        return config
    for group in TEAM_GROUPS:
        require(
            group not in config.opponent,
            f'Change opponent.{group} through opponent.overrides="{group}.KEY=VALUE ..."',
        )
    arguments = _split_overrides(config.opponent)
    choices = [argument for argument in arguments if parse_key(argument) in TEAM_GROUPS]
    replaced_groups = list(map(parse_key, choices))
    if "learner" in replaced_groups:
        replaced_groups += _LEARNER_SUBGROUPS
    team_config = config.copy()
    if choices:
        _copy_groups(compose_config(choices), team_config, replaced_groups)
    apply_overrides(team_config, [argument for argument in arguments if argument not in choices])
    config = config.copy()
    # Resolve first, so that a reference such as `${learner.gamma}` is to this team's setting.
    _copy_groups(resolve_interpolations(team_config), config.opponent, TEAM_GROUPS)
    return config


def make_opponent_team_config(config: DictConfig) -> DictConfig:
    """Return a copy of an expanded `config` whose components and `team` are the opponent's."""
    team_config = config.copy()
    _copy_groups(config.opponent, team_config, TEAM_GROUPS)
    team_config.team = 1 - config.team
    return team_config


def _copy_groups(source: DictConfig, destination: DictConfig, groups: Collection[str]) -> None:
    """Copy `groups` without resolving them, and delete those that `source` lacks."""
    source_nodes: Any = OmegaConf.to_container(source)
    with open_dict(destination):
        for group in groups:
            destination.pop(group, None)
            if group in source_nodes:
                destination[group] = source_nodes[group]


def _split_overrides(opponent_node: DictConfig) -> list[str]:
    settings: Any = OmegaConf.to_container(opponent_node)  # `oc.env` stays unresolved
    value = settings["overrides"] or []
    arguments = [
        argument
        for text in (value if isinstance(value, list) else [value])
        for argument in _OVERRIDE_SEPARATOR.split(str(text).strip())
    ]
    for argument in arguments:
        require(
            "=" in argument and parse_key(argument).partition(".")[0] in TEAM_GROUPS,
            f"opponent.overrides has '{argument}'. It takes key=value pairs, separated by spaces, "
            f"for these groups and their settings: {', '.join(TEAM_GROUPS)}",
        )
    return arguments
