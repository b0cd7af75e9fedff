"""Hydra's search path, which consists of the plugins' config packages, and config composition."""

import functools
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib.resources import files
from pathlib import Path

from hydra import compose, initialize
from hydra.core.config_search_path import ConfigSearchPath
from hydra.core.global_hydra import GlobalHydra
from hydra.core.plugins import Plugins
from hydra.plugins.search_path_plugin import SearchPathPlugin
from omegaconf import DictConfig

from marlkit.commands.config_source import SCHEME, YamlDirectorySource
from marlkit.commands.overrides import quote_paths
from marlkit.commands.resolvers import register_resolvers
from marlkit.discovery import find_plugins
from marlkit.errors import require

PRIMARY_CONFIG = "config"

_user_config_directory: ContextVar[Path | None] = ContextVar("config_directory", default=None)


@functools.cache
def find_config_directories() -> dict[Path, str]:
    """Map the directory of each config package to the distribution that provides it."""
    return {
        Path(str(files(package))): hookimpl.plugin_name.partition(":")[0]
        for hookimpl in find_plugins().hook.marlkit_config_package.get_hookimpls()
        if (package := str(hookimpl.function() or ""))
    }


def find_choices() -> dict[str, dict[str, Path]]:
    """Map each "group/name" to its YAML file in each distribution that provides it."""
    paths_by_choice: dict[str, dict[str, Path]] = defaultdict(dict)
    for config_directory, distribution in find_config_directories().items():
        for path in config_directory.rglob("*.yaml"):
            paths_by_choice[path.relative_to(config_directory).with_suffix("").as_posix()][
                distribution
            ] = path
    return dict(sorted(paths_by_choice.items()))


class PluginSearchPath(SearchPathPlugin):
    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        for directory, distribution in find_config_directories().items():
            search_path.append(distribution, f"{SCHEME}://{directory}")
        if user_directory := _user_config_directory.get():
            search_path.append("command-line", f"{SCHEME}://{user_directory}")


@functools.cache
def _register_hydra_plugins() -> None:
    for choice_name, providers in find_choices().items():
        require(
            len(providers) == 1,  # Hydra would silently use the first
            f"{' and '.join(providers)} both provide {choice_name}: "
            "rename it in one, or remove one",
        )
    register_resolvers()
    Plugins.instance().register(YamlDirectorySource)
    Plugins.instance().register(PluginSearchPath)


@contextmanager
def configure_hydra(config_directory: Path | None) -> Iterator[None]:
    """Put the plugins' config packages, then `config_directory`, on Hydra's search path."""
    _register_hydra_plugins()
    if config_directory:
        config_directory = config_directory.expanduser().absolute()
        require(config_directory.is_dir(), f"--config-dir {config_directory} is not a directory")
    with _user_config_directory.set(config_directory):
        yield


def compose_config(overrides: list[str], config_directory: Path | None = None) -> DictConfig:
    if GlobalHydra.instance().is_initialized():  # in a training job, which has its search path
        return compose(PRIMARY_CONFIG, quote_paths(overrides))
    with configure_hydra(config_directory), initialize(version_base="1.3"):
        return compose(PRIMARY_CONFIG, quote_paths(overrides))
