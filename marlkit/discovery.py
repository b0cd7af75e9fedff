"""Finding installed plugins, and the hooks through which they register their components."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import entry_points
from pathlib import Path
from typing import TYPE_CHECKING

import pluggy

from marlkit.errors import warn

if TYPE_CHECKING:
    from marlkit.data import TeamSpec
    from marlkit.interfaces import Policy

GROUP = "marlkit"
hookimpl = pluggy.HookimplMarker(GROUP)
_hookspec = pluggy.HookspecMarker(GROUP)


@dataclass(frozen=True)
class Command:
    """`python -m marlkit NAME ...`. `run` receives the remaining argv, and imports lazily."""

    name: str
    summary: str
    run: Callable[[list[str]], None]


class Hooks:
    """Hooks for a plugin's entry-point module to implement, marked with `@marlkit.hookimpl`."""

    @_hookspec
    def marlkit_config_package(self) -> str | None:
        """Return the importable package that holds the plugin's Hydra config groups."""

    @_hookspec(firstresult=True)
    def marlkit_load_policy(self, path: Path, team: TeamSpec) -> Policy | None:
        """Load a policy for `team` from `path`, or return None for an unrecognised format."""

    @_hookspec
    def marlkit_command(self) -> Command | None:
        """Return a command that the plugin adds."""


def find_plugins() -> pluggy.PluginManager:
    """Load every installed plugin, as "distribution:name". Warn about any that fails."""
    manager = pluggy.PluginManager(GROUP)
    manager.add_hookspecs(Hooks)
    for entry_point in entry_points(group=GROUP):
        distribution_name = entry_point.dist.name if entry_point.dist else entry_point.module
        plugin_name = f"{distribution_name}:{entry_point.name}"
        try:
            manager.register(entry_point.load(), plugin_name)
        except Exception as error:
            warn(f"Skipping the plugin {plugin_name}, which failed to load: {error!r}")
    return manager
