"""The components that installed plugins provide, which an untrusted run may name."""

import functools
import pkgutil
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from importlib.resources import files
from pathlib import Path
from typing import Any

import yaml

from marlkit.discovery import find_plugins
from marlkit.errors import MarlkitError
from marlkit.storage.bounded_yaml import read_yaml_text

type KeyPath = tuple[Any, ...]


def walk_nodes(node: Any, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    """Yield `(path, node)` for `node` and every value nested in its dicts and lists."""
    yield path, node
    if isinstance(node, dict | list | tuple):
        for key, child in node.items() if isinstance(node, dict) else enumerate(node):
            yield from walk_nodes(child, (*path, key))


@functools.cache
def find_plugin_components() -> dict[tuple[str, str], list[dict[str, Any]]]:
    """Map `(key, target)` to each `key: {_target_: target, ...}` node in the plugins' YAML files.

    Targets outside marlkit and the plugins' packages, such as `torch.load`, are omitted: they are
    safe only with the arguments that the plugin gives them.
    """
    plugin_manager = find_plugins()
    config_packages = set(plugin_manager.hook.marlkit_config_package())
    module_names = [
        "marlkit",
        *config_packages,
        *map(plugin_manager.get_canonical_name, plugin_manager.get_plugins()),
    ]
    package_names = {module_name.partition(".")[0] for module_name in module_names}
    components = defaultdict(list)
    for config_package in config_packages:
        for file in Path(str(files(config_package))).rglob("*.yaml"):
            with suppress(MarlkitError, yaml.YAMLError):  # reported when the file is selected
                content = yaml.safe_load(read_yaml_text(file))
                for path, node in walk_nodes(content, (file.parent.name,)):
                    target = str(node.get("_target_")) if isinstance(node, dict) else ""
                    if target.partition(".")[0] in package_names:
                        components[path[-1], target].append(node)
    return dict(components)


def find_component_actions(path: KeyPath, node: dict[str, Any]) -> Iterator[tuple[KeyPath, str]]:
    """Yield `(key path, action)` for each value that needs trust in `node`, which has a `_target_`.

    That is the target, unless it is a plugin's component. In that case it is each value under the
    component's `unsafe_settings` that is neither unset nor in the plugin's own YAML.
    """
    target = str(node["_target_"])
    plugin_nodes = find_plugin_components().get((path[-1], target))
    if plugin_nodes is None:
        target_path = (*path, "_target_")
        yield target_path, f"import and call {format_setting(target_path, target)}"
        return
    plugin_values = [item for plugin_node in plugin_nodes for item in walk_nodes(plugin_node, path)]
    unsafe_settings = getattr(pkgutil.resolve_name(target), "unsafe_settings", ())
    for setting in (*unsafe_settings, "_args_") if unsafe_settings else ():
        setting_path = (*path, *setting.split("."))
        for value_path, value in walk_nodes(node, path):
            is_leaf = not (value and isinstance(value, dict | list))
            is_unset = value_path == setting_path and value in (None, [], {})
            needs_trust = is_leaf and not is_unset and (value_path, value) not in plugin_values
            if needs_trust and value_path[: len(setting_path)] == setting_path:
                yield value_path, f"run {target} with {format_setting(value_path, value)}"


def format_setting(path: KeyPath, value: object) -> str:
    return f"{'.'.join(map(str, path))}={value}"
