"""Rebuilding the network that a checkpoint contains, including a custom one."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import yaml

from marlkit.data import TeamSpec
from marlkit.errors import MarlkitError, require
from marlkit.networks.agent import Network
from marlkit.networks.recipes import Recipe, load_recipe
from marlkit.runtime.seeding import seeded
from marlkit.storage import checkpoints, run_directory
from marlkit.storage.bounded_yaml import read_yaml_text
from marlkit.storage.plugin_components import find_component_actions, walk_nodes
from marlkit.storage.trust import require_trust

# A network to load the weights into, or a constructor that takes `team`.
NetworkSource = Network | Callable[..., Network]

_BUILT_IN_TARGETS = (
    "marlkit.Network",
    "marlkit.networks.Network",
    "marlkit.networks.agent.Network",
)


def load_network(
    path: str | Path, network: NetworkSource | None = None, team_index: int | None = None
) -> Network:
    """Return the network in a checkpoint, or in a run directory's latest checkpoint.

    A custom network is rebuilt from the constructor call that the checkpoint records, if this user
    trained it or an installed plugin provides it. Otherwise pass `network`, or use `trust_all`.
    `team_index` selects a team of a co-trained run; the default is the run's `team`.
    """
    path = Path(path).expanduser()
    network_data = checkpoints.read_network(path, team_index)
    team = TeamSpec.from_plain(network_data["team"])
    if not isinstance(network, Network):
        with seeded(0, "custom network"):  # leaves the caller's global generator unchanged
            network = network(team=team) if network else _rebuild_network(path, network_data, team)
    try:
        network.load_state_dict(network_data["weights"])
    except RuntimeError as error:
        error_summary = " ".join(str(error).split()[:60])
        raise MarlkitError(
            f"The weights in {path} do not match {type(network).__name__}. {error_summary}"
        ) from error
    network.greedy = network_data["greedy"]
    return network


def _rebuild_network(path: Path, network_data: dict[str, Any], team: TeamSpec) -> Network:
    recipe = network_data["recipe"] if "recipe" in network_data else _read_format_1_recipe(path)
    if recipe is None:
        require("encoder" not in network_data["settings"], f"{path} has an encoder but no recipe")
        return Network(team, **network_data["settings"])
    require_trust(recipe, path, _list_untrusted_actions(recipe))
    try:
        network: Network = load_recipe(recipe, team)()
        require(isinstance(network, Network), f"{recipe['_target_']} does not build a Network")
    except (MarlkitError, TypeError) as error:
        raise MarlkitError(
            f"{path} contains a custom network that cannot be rebuilt: {error}. Make its class "
            "importable as it was in training, or in Python pass network=CONSTRUCTOR to load_policy"
        ) from error
    network.set_recipe(recipe)
    return network


def _list_untrusted_actions(recipe: Recipe) -> list[str]:
    """Describe each target or unsafe setting in `recipe` that no installed plugin provides."""
    return [
        action
        for key_path, node in walk_nodes(recipe, ("network",))
        if isinstance(node, dict) and "_target_" in node
        if node["_target_"] not in _BUILT_IN_TARGETS
        for _, action in find_component_actions(key_path, node)
    ]


def _read_format_1_recipe(path: Path) -> Recipe | None:
    """Format 1 records no class, so read a subclass from the config of the enclosing run."""
    directory = path.parent.parent if path.parent.name == checkpoints.DIRECTORY else path
    config_path = directory / run_directory.CONFIG
    config = yaml.safe_load(read_yaml_text(config_path)) if config_path.is_file() else None
    node = config.get("network") if isinstance(config, dict) else None
    if not isinstance(node, dict) or node.get("_target_") in _BUILT_IN_TARGETS:
        return None
    return node | {"team": {"_team_": True}, "seed": 0}
