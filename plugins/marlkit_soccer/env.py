"""The embedded simulator, as a batched env."""

import math
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from marlkit import Count, Env, Policy, TeamSpec, TimeStep, checked, require, require_memory
from marlkit_soccer.critic_state import get_agent_state_size
from marlkit_soccer.drawing import Renderer
from marlkit_soccer.game import Game, GameName, StateKind, load_game
from marlkit_soccer.game_logic import STAT_NAMES
from marlkit_soccer.lanes import LANES
from marlkit_soccer.migration import convert_format_1
from marlkit_soccer.scene import SceneReader
from marlkit_soccer.scripted import ScriptedTeam
from marlkit_soccer.simulator import Simulator
from marlkit_soccer.world import BODY

PRETRAINED = Path(__file__).with_name("unity_soccer.pt")


class Soccer(Env):
    """Unity's soccer games. Team 0 is blue and attacks +x; team 1 is purple.

    `overrides` are nested settings merged into those of `game`, such as `ball={"mass": 2}`.
    """

    has_batched_state = True

    @checked
    def __init__(
        self,
        num_envs: Count,
        game: GameName = "unity_soccer",
        state: StateKind = "full",
        **overrides: Any,
    ) -> None:
        self.num_envs = num_envs
        self.name = game
        self.game = load_game(game, overrides)
        self.max_steps = self.game.max_steps
        self.description = f"{game} in the embedded simulator (env.build=PATH runs a Unity build)"
        self.teams = tuple(_make_team_spec(self.game, team, state) for team in range(2))
        require_memory(self._estimate_memory(), f"num_envs={num_envs}")
        self.simulator = Simulator(self.game, self.teams, num_envs)
        self._is_started = False

    def reset(self, seed: int) -> None:
        self.simulator.reset(seed)
        self._is_started = True

    def observe(self) -> Sequence[TimeStep]:
        return self.simulator.views

    def step(self, actions: Sequence[Tensor]) -> None:
        require(self._is_started, "call reset() before the first step()")
        self.simulator.step(actions)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {
            "world": self.simulator.world.state_dict(),
            "views": [view._asdict() for view in self.simulator.views],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        if "_body_numbers" in state:
            state = convert_format_1(state, self.num_envs)
        if not self._is_started:
            self.reset(seed=0)  # initialises the games that pad the last block
        self.simulator.world.load_state_dict(state["world"])
        for view, saved_view in zip(self.simulator.views, state["views"], strict=True):
            for field_name, field in view._asdict().items():
                field.copy_(saved_view[field_name])

    def scripted_policy(self, team: int) -> Policy | None:
        """The scripted team reads the full state, so return None with `state="observations"`."""
        return ScriptedTeam(self.game, team) if self.teams[team].agent_state_size else None

    def pretrained_policy(self, team: int) -> Path | None:
        is_compatible = self.name == "unity_soccer" and (
            _get_policy_interface(self.game) == _get_policy_interface(load_game("unity_soccer"))
        )
        return PRETRAINED if is_compatible and PRETRAINED.exists() else None

    def render(
        self,
        index: int = 0,
        rays: bool = False,
        credit: Sequence[float] | None = None,
        team: int = 0,
        **options: Any,
    ) -> NDArray[np.uint8]:
        """Draw game `index`, with the `rays` of `team` and a halo for each player's `credit`.

        `credit` ranges from -1 (red) to 1 (green). The score counts the goals since `reset`.
        """
        require(0 <= index < self.num_envs, f"index={index} must be below num_envs={self.num_envs}")
        require(team in (0, 1), f"team={team} must be 0 or 1")
        scene = self._scene_reader.read_scene(self.simulator.world, index, team, rays, credit)
        return self._renderer.draw_scene(scene)

    @cached_property
    def _scene_reader(self) -> SceneReader:
        return SceneReader(self.game)

    @cached_property
    def _renderer(self) -> Renderer:
        return Renderer(self.game)

    def _estimate_memory(self) -> int:
        """Return the size in bytes of the views and the bodies."""
        view_bytes = sum(
            field.nbytes for team in self.teams for field in TimeStep.allocate(team, 1)
        )
        block_bytes = LANES * view_bytes + self.game.num_bodies * BODY.itemsize
        return math.ceil(self.num_envs / LANES) * block_bytes


def _make_team_spec(game: Game, team: int, state: StateKind) -> TeamSpec:
    roles = tuple(game.make_role(entry.role) for entry in game.rosters[team])
    if state == "full":
        return TeamSpec(roles, 0, get_agent_state_size(game), STAT_NAMES)
    state_size = len(roles) * TeamSpec(roles).obs_size
    return TeamSpec(roles, state_size, 0, STAT_NAMES, state_is_obs=True)


def _get_policy_interface(game: Game) -> object:
    """Return the settings that a trained policy depends on: roster, sensors and actions."""
    roles = {entry.role: game.roles[entry.role] for _, entry in game.players}
    return (
        game.rays,
        [(team, entry.role) for team, entry in game.players],
        [(role.sensors, role.tags, role.actions) for role in roles.values()],
    )
