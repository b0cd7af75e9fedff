"""A Unity build, or the Editor, as a marlkit env."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from operator import itemgetter
from pathlib import Path
from typing import Annotated
from weakref import finalize

import numpy as np
from pydantic import Field
from torch import Tensor

from marlkit import Count, Env, MarlkitError, Metrics, Positive, TimeStep, checked, require
from marlkit_unity.connection import PlayerExitError
from marlkit_unity.curriculum import LessonSchedule
from marlkit_unity.fields import Fields
from marlkit_unity.launcher import Display, Launcher
from marlkit_unity.layout import Layout, survey_scene
from marlkit_unity.parameters import Parameters
from marlkit_unity.player import Player, SceneSettings
from marlkit_unity.process import find_executable
from marlkit_unity.scene_statistics import SceneStatistics

Port = Annotated[int, Field(ge=1, le=65535)]
AreaCount = Annotated[Count, Field(le=4096)]
EDITOR, EDITOR_PORT = "editor", 5004


class UnityEnv(Env):
    """Each field of each player is one env, so the scene determines `num_envs`.

    A scene receives its seed once, during the handshake, and may ignore a reset command. `reset`
    therefore relaunches a build. For the Editor, it only sends the reset command.

    Args:
        build: The build's executable or directory, or "editor".
        players: The number of instances of the build that run concurrently.
        window: Show Unity's window, in real time unless `time_scale` is set.
        time_scale: The ratio of simulated to real time. Defaults to 20, or 1 with `window`.
        parameters: The scene's Environment Parameters: constants, samplers or curricula.
        arguments: Additional command-line arguments for the build.
        fields: The number of fields in a scene whose agents have no groups.
        max_sensors: Keep only each agent's first `max_sensors` observations.
        survey_steps: The number of decisions observed at start-up to discover all agents.
        timeout: Seconds to wait for Unity. Defaults to 60 for a build, 600 for the Editor.
        host: The address to listen on. The protocol has no authentication.
        port: The port to which the Editor connects. Builds use free ports.
        num_areas: The number of areas that the scene's Training Area Replicator creates, if any.
        ignored_behaviors: The Behavior Names whose agents are neither observed nor controlled.
        graphics: Whether a build gets a graphics device. By default, only if it has a camera.
    """

    restorable = False
    slow = True
    unsafe_settings = ("build", "arguments", "host", "port", "players")

    @checked
    def __init__(
        self,
        num_envs: Count,
        build: str | Path | None = None,
        players: Count = 1,
        window: bool = False,
        time_scale: Positive | None = None,
        parameters: Parameters | None = None,
        arguments: Sequence[str | int | float] = (),
        fields: Count | None = None,
        max_sensors: Count | None = None,
        survey_steps: Count = 20,
        timeout: Positive | None = None,
        host: str = "127.0.0.1",
        port: Port = EDITOR_PORT,
        num_areas: AreaCount = 1,
        ignored_behaviors: Sequence[str] = (),
        graphics: bool | None = None,
    ) -> None:
        require(build, "Specify a Unity build with env.build=PATH, or use env.build=editor")
        self.exclusive = build == EDITOR
        require(players == 1 or not self.exclusive, f"players={players}: there is only one Editor")
        self.curriculum: LessonSchedule = LessonSchedule(parameters or {})
        self._launcher = Launcher(
            executable=None if self.exclusive else find_executable(Path(str(build))),
            arguments=list(map(str, arguments)),
            host=host,
            port=port,
            timeout=timeout or (600 if self.exclusive else 60),
            real_time=window,
            requested_time_scale=time_scale or (1 if window else 20),
            scene_settings=SceneSettings(num_areas, max_sensors, ignored_behaviors),
        )
        finalize(self, self._launcher.close)
        self._players: list[Player] = []
        try:
            self._layout, needs_graphics = self._survey_scene(survey_steps, fields, graphics)
        except BaseException:
            self.close()
            raise
        if not self.exclusive:
            self.close()
        self._display = Display.SMALL_WINDOW if needs_graphics else Display.HEADLESS
        if window:
            self._display = Display.FULL_WINDOW

        field_count = self._layout.field_count
        self.teams = tuple(team.spec for team in self._layout.teams)
        self.num_envs = players * field_count
        self._env_slices = [slice(i * field_count, (i + 1) * field_count) for i in range(players)]
        self._views = []
        for team in self.teams:
            view = TimeStep.allocate(team, self.num_envs)
            self._views.append(view._replace(state=view.obs.flatten(1)[:, : team.state_size]))
        self._statistics = SceneStatistics()
        self.description = self._build_description()

    def reset(self, seed: int) -> None:
        seeds = np.random.default_rng(seed).integers(2**31, size=len(self._env_slices)).tolist()
        parameters = self.curriculum.get_values()
        if self.exclusive:
            self._players[0].restart_parameters(parameters, seeds[0])
        else:
            self.close()
            self._threads = self._launcher.resources.enter_context(ThreadPoolExecutor(len(seeds)))
            self._players = self._launcher.connect_players(seeds, self._display, parameters)
        self._fields = [
            Fields(player, self._layout, [view.map(itemgetter(env_slice)) for view in self._views])
            for player, env_slice in zip(self._players, self._env_slices, strict=True)
        ]
        self._statistics = SceneStatistics()
        self._collect_statistics()

    def observe(self) -> Sequence[TimeStep]:
        return self._views

    def step(self, actions: Sequence[Tensor]) -> None:
        parameters = self.curriculum.get_values()
        for player in self._players:
            player.update_parameters(parameters)
        team_actions = [
            [part.numpy() for part in team.split_action(action)]
            for team, action in zip(self.teams, actions, strict=True)
        ]
        player_actions = [
            [(discrete[env_slice], continuous[env_slice]) for discrete, continuous in team_actions]
            for env_slice in self._env_slices
        ]
        map_function = self._threads.map if len(self._players) > 1 else map
        list(map_function(Fields.step, self._fields, player_actions))
        self._collect_statistics()

    def pop_metrics(self) -> Metrics:
        return self._statistics.pop_metrics() | self.curriculum.get_metrics()

    def close(self) -> None:
        self._launcher.close()

    def _collect_statistics(self) -> None:
        for player in self._players:
            self._statistics.add_values(player.pop_statistics())

    def _survey_scene(
        self, survey_steps: int, fields: int | None, graphics: bool | None
    ) -> tuple[Layout, bool]:
        """Return the scene's layout, and whether its players need a graphics device.

        Only a running build reveals its sensors. Without a graphics device, a camera either sends
        blank images, which suffice for the survey, or crashes the player.
        """
        display = Display.SMALL_WINDOW if graphics else Display.HEADLESS
        try:
            self._players = self._launcher.connect_players(
                [0], display, self.curriculum.get_values()
            )
            layout = survey_scene(self._players[0], survey_steps, fields)
        except PlayerExitError as headless_error:
            if graphics is not None:
                raise
            self.close()
            try:
                return self._survey_scene(survey_steps, fields, graphics=True)
            except MarlkitError as error:
                message = f"{headless_error}\nA second launch, with graphics, failed too: {error}"
                raise MarlkitError(message) from error
        player = self._players[0]
        player.pop_statistics()  # the survey's actions are not the policy's
        return layout, player.needs_graphics if graphics is None else graphics

    def _build_description(self) -> str:
        launcher = self._launcher
        source_text = (
            f"Unity build {launcher.executable}" if launcher.executable else "Unity Editor"
        )
        if launcher.executable and self._display == Display.SMALL_WINDOW:
            source_text += " with graphics"
        is_clamped = launcher.time_scale != launcher.requested_time_scale
        clamp_note = f" (clamped from {launcher.requested_time_scale:g})" if is_clamped else ""
        teams_text = "; ".join(f"team {index}: {team}" for index, team in enumerate(self.teams))
        rewards_text = (
            "individual and group rewards" if self._layout.grouped else "individual rewards"
        )
        return (
            f"{source_text}, time scale {launcher.time_scale:g}{clamp_note}, "
            f"{len(self._env_slices)} x {self._layout.field_count} fields; "
            f"{teams_text}; the scene's action masks, {rewards_text}"
        )
