"""Reading and writing a run's `config.yaml`, with the trust check for other users' runs."""

import io
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf

from marlkit.commands.overrides import parse_overrides
from marlkit.errors import require
from marlkit.storage import run_directory
from marlkit.storage.atomic_write import write_text
from marlkit.storage.bounded_yaml import read_yaml_text
from marlkit.storage.plugin_components import (
    KeyPath,
    find_component_actions,
    format_setting,
    walk_nodes,
)
from marlkit.storage.trust import is_trusted, record_trusted, require_trust


def write_stored_config(directory: Path, config: DictConfig) -> None:
    """Write `config.yaml` without resolving `config`, and record its content as trusted."""
    text = OmegaConf.to_yaml(config)
    record_trusted(_parse_config(text))
    write_text(directory / run_directory.CONFIG, text)


def _parse_config(text: str) -> Any:
    return OmegaConf.to_container(OmegaConf.load(io.StringIO(text)))


def read_config_data(directory: Path) -> dict[str, Any]:
    """Return the content of `config.yaml` as plain data. It resolves and imports nothing."""
    path = directory / run_directory.CONFIG
    require(path.is_file(), f"{directory} is not a run directory: it has no {run_directory.CONFIG}")
    content = _parse_config(read_yaml_text(path))
    require(isinstance(content, dict) and "env" in content, f"{path} is not a run's config")
    return dict(content)


def load_stored_config(
    directory: Path, keys: Collection[str] | None = None, overrides: Sequence[str] = ()
) -> DictConfig:
    """Return the config of the run in `directory`.

    Args:
        directory: A run directory.
        keys: The top-level keys that the caller uses; None for all. Of an untrusted config, only
            these are checked and returned.
        overrides: `key=value` arguments that the caller applies before it uses the config. The
            values that they replace are not checked.

    Raises:
        UntrustedError: The config is not this user's, and has targets or settings that need trust.
    """
    content = read_config_data(directory)
    if is_trusted(content):
        return DictConfig(content)
    selected_content = {key: value for key, value in content.items() if keys is None or key in keys}
    replaced_paths = list(_find_replaced_paths(overrides))
    for path, node in walk_nodes(selected_content):
        if isinstance(node, dict):  # erase replaced values, so that they are never resolved
            node.update({key: None for key in node if (*path, key) in replaced_paths})
    unsafe_actions: dict[KeyPath, str] = {}
    for path, action in _find_unsafe_actions(selected_content):
        if path not in replaced_paths:
            unsafe_actions.setdefault(path, action)
    require_trust(content, directory / run_directory.CONFIG, list(unsafe_actions.values()))
    return DictConfig(selected_content)


def _find_replaced_paths(overrides: Sequence[str]) -> Iterator[KeyPath]:
    for override in parse_overrides(overrides):
        # A dict is merged into the stored value, so it replaces only the keys that it has.
        for path, node in walk_nodes(override.value(), tuple(override.key_or_group.split("."))):
            if not isinstance(node, dict) and path[-1] != "_target_":
                yield path


def _find_unsafe_actions(content: dict[str, Any]) -> Iterator[tuple[KeyPath, str]]:
    """Yield the path of each value that needs trust, and what using that value would do."""
    for path, node in walk_nodes(content):
        if not isinstance(node, dict | list) and "${" in str(node):
            verb = "read the environment for" if "oc.env" in str(node) else "resolve"
            yield path, f"{verb} {format_setting(path, node)}"
        elif path[-1:] == ("_args_",):
            yield path, f"pass the positional arguments {format_setting(path, node)}"
    for path, node in walk_nodes(content):
        if path and isinstance(node, dict) and "_target_" in node:
            yield from find_component_actions(path, node)
