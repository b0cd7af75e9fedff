"""The factory that selects the embedded simulator or a Unity build."""

from pathlib import Path
from typing import Any

from marlkit import Count, Env, checked
from marlkit_soccer.game import GameName, StateKind, load_game


@checked
def soccer(
    num_envs: Count,
    game: GameName,
    state: StateKind = "full",
    build: str | Path | None = None,
    unity: dict[str, Any] | None = None,
    **overrides: Any,
) -> Env:
    """Make the simulator, or the Unity bridge if `build` is a path or "editor".

    A build that fails to start is an error, and never falls back to the simulator.
    """
    if build is None:
        from marlkit_soccer.env import Soccer

        return Soccer(num_envs=num_envs, game=game, state=state, **overrides)

    from marlkit_unity.env import UnityEnv

    load_game(game, overrides)  # validates the keys, although a build does not use them
    return UnityEnv(num_envs=num_envs, build=build, **(unity or {}))


# Settings that another user's stored config may not set without --trust.
soccer.unsafe_settings = ("build", "unity")  # type: ignore[attr-defined]
