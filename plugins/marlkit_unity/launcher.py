"""Connects to players: instances of a build, which it launches, or the Editor."""

import math
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path

from marlkit import warn
from marlkit_unity.connection import Connection
from marlkit_unity.parameters import Value
from marlkit_unity.player import Player, SceneSettings

HEADLESS_ARGUMENTS = ("-nographics", "-batchmode")
MIN_TIME_SCALE, MAX_EDITOR_TIME_SCALE = 1.0, 100.0  # Unity clamps to these
# A fixed frame time makes physics independent of the machine's speed, as in Unity's trainer.
FAST_ENGINE_SETTINGS = {"target_frame_rate": -1, "capture_frame_rate": 60}
REAL_TIME_ENGINE_SETTINGS = {"target_frame_rate": 60, "capture_frame_rate": 0}
SMALL_WINDOW_SETTINGS = {"width": 84, "height": 84}  # does not affect the camera sensors


class Display(Enum):
    HEADLESS = auto()
    SMALL_WINDOW = auto()  # cameras need a graphics device
    FULL_WINDOW = auto()


@dataclass
class Launcher:
    """Owns the connections and processes that it opens, until `close`."""

    executable: Path | None  # None for the Editor
    arguments: Sequence[str]
    host: str
    port: int
    timeout: float
    real_time: bool
    requested_time_scale: float
    scene_settings: SceneSettings
    resources: ExitStack = field(default_factory=ExitStack)

    @property
    def time_scale(self) -> float:
        max_time_scale = math.inf if self.executable else MAX_EDITOR_TIME_SCALE
        return min(max(self.requested_time_scale, MIN_TIME_SCALE), max_time_scale)

    def connect_players(
        self, seeds: Sequence[int], display: Display, parameters: Mapping[str, Value]
    ) -> list[Player]:
        """Launch one player per seed. All are launched before the first handshake is awaited."""
        frame_settings = REAL_TIME_ENGINE_SETTINGS if self.real_time else FAST_ENGINE_SETTINGS
        engine_settings = {**frame_settings, "time_scale": self.time_scale}
        if self.executable and display == Display.SMALL_WINDOW:
            engine_settings |= SMALL_WINDOW_SETTINGS
        connections = [self._open_connection(display) for _ in seeds]
        return [
            Player(connection, seed, self.scene_settings, engine_settings, parameters)
            for connection, seed in zip(connections, seeds, strict=True)
        ]

    def close(self) -> None:
        self.resources.close()

    def _open_connection(self, display: Display) -> Connection:
        connection = Connection(self.host, 0 if self.executable else self.port, self.timeout)
        self.resources.callback(connection.close)
        if self.executable:
            mode_arguments = HEADLESS_ARGUMENTS if display == Display.HEADLESS else ()
            connection.launch(self.executable, [*mode_arguments, *self.arguments])
        else:
            warn(f"Listening on port {connection.port}: press Play in the Unity Editor.")
        return connection
