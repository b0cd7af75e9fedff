"""Opening a policy by name or path."""

from pathlib import Path

from marlkit.acting.policies import NetworkPolicy, RandomPolicy
from marlkit.data import TeamSpec
from marlkit.discovery import find_plugins
from marlkit.errors import MarlkitError, require
from marlkit.interfaces import Env, Policy
from marlkit.storage import checkpoints
from marlkit.storage.network_loading import NetworkSource, load_network


def open_policy(source: str | Path, env: Env, team: int) -> Policy:
    """Return a policy for the team of `env` with index `team`.

    `source` is `random`, `scripted`, `pretrained`, a run directory, a checkpoint, or a file or
    directory that a plugin can load.
    """
    if source == "random":
        return RandomPolicy()
    if source == "scripted":
        scripted_policy = env.scripted_policy(team)
        if scripted_policy is None:
            raise MarlkitError("This env has no scripted team")
        return scripted_policy
    path = env.pretrained_policy(team) if source == "pretrained" else Path(source).expanduser()
    if path is None:
        raise MarlkitError("No pretrained team is compatible with this env")
    return open_policy_file(path, env.teams[team], team_index=team)


def open_policy_file(
    path: Path, team: TeamSpec, network: NetworkSource | None = None, team_index: int | None = None
) -> Policy:
    """Open `path` through a plugin, or as a checkpoint with the arguments of `load_network`."""
    require(path.exists(), f"There is no policy at {path}")
    if not (path / checkpoints.DIRECTORY).is_dir():
        imported_policy: Policy | None = find_plugins().hook.marlkit_load_policy(
            path=path, team=team
        )
        if imported_policy is not None:
            return imported_policy
    loaded_network = load_network(path, network, team_index)
    require(
        loaded_network.team.plays_like(team),
        f"{path} was trained for {loaded_network.team}, but the team is {team}",
    )
    return NetworkPolicy(loaded_network)
