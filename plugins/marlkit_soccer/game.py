"""A game as validated data. The built-in games are the files `conf/env/NAME.yaml`."""

import reprlib
from collections.abc import Mapping
from importlib.resources import files
from typing import Annotated, Any, Literal, Self

import yaml
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from marlkit import Fraction, MarlkitError, NonNegative, Positive, Role, require

GameName = Literal["unity_soccer", "soccer_twos", "strikers_vs_goalie"]
StateKind = Literal["full", "observations"]
Move = Literal["nothing", "forward", "back", "left", "right", "turn_left", "turn_right"]
Branch = Annotated[tuple[Move, ...], Field(min_length=1)]
Tag = Literal["ball", "own_goal", "other_goal", "wall", "teammate", "opponent"]

TICK = 0.02  # seconds: Unity's fixed time step

MAX_TEAM_SIZE = 50
MAX_ACTIONS = 1024  # per role: the product of its branch sizes
MAX_OBS_SIZE = 100_000  # per role


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


class Pitch(Section):
    half_length: Positive
    half_width: Positive
    corner: NonNegative
    ramp_width: NonNegative
    ramp_push: NonNegative
    goal_half_width: Positive
    goal_line: Positive
    net_back: Positive | None
    blue_goal_wall: Positive | None


class Zones(Section):
    enabled: bool
    block_rays: bool
    planes: dict[str, Positive | None]

    def get_plane(self, role: str) -> float | None:
        return self.planes.get(role) if self.enabled else None


class Scatter(Section):
    x: NonNegative
    z: NonNegative
    sphere: NonNegative
    yaw: NonNegative = 0


class Body(Section):
    radius: Positive
    mass: Positive
    drag: Annotated[float, Field(ge=0, le=1 / TICK)]
    floor_friction: NonNegative
    scatter: Scatter


class Ball(Body):
    angular_drag: Annotated[float, Field(ge=0, le=1 / TICK)]
    below_players: float


class Player(Body):
    push: Positive
    turn: NonNegative
    kick: NonNegative


class Material(Section):
    bounce: Fraction
    friction: NonNegative


class Contacts(Section):
    substeps: Annotated[int, Field(ge=1, le=100)]
    ball_wall: Material
    ball_player: Material
    player_wall: Material
    player_player: Material


class Sensor(Section):
    angles: Annotated[tuple[float, ...], Field(min_length=1, max_length=1000)]
    heights: Annotated[tuple[float, ...], Field(min_length=1, max_length=16)]
    stack: Annotated[int, Field(ge=1, le=100)]


class Rays(Section):
    length: Positive
    radius: NonNegative
    distance_needs_tag: bool
    sensors: dict[str, Sensor]


class Rewards(Section):
    score: float
    concede: float
    step: float
    time_cost: float = 0


class RoleSettings(Section):
    actions: Annotated[tuple[Branch, ...], Field(min_length=1, max_length=16)]
    forward: NonNegative
    sideways: NonNegative
    always_kicks: bool = False
    sensors: Annotated[tuple[str, ...], Field(min_length=1, max_length=16)]
    tags: tuple[Tag, ...]
    rewards: Rewards

    @property
    def ray_size(self) -> int:
        """The number of values per ray: a one-hot of the tags, a miss flag and a distance."""
        return len(self.tags) + 2


class RosterEntry(Section):
    role: str
    x: float
    z: float = 0


class Roster(Section):
    blue: Annotated[tuple[RosterEntry, ...], Field(min_length=1, max_length=MAX_TEAM_SIZE)]
    purple: Annotated[tuple[RosterEntry, ...], Field(min_length=1, max_length=MAX_TEAM_SIZE)]


class Game(Section):
    """All settings of a game. The built-in games' YAML files document each one."""

    max_steps: Annotated[int, Field(ge=1, le=100_000)]
    ticks_per_step: Annotated[int, Field(ge=1, le=100)]
    roster: Roster
    roles: dict[str, RoleSettings]
    pitch: Pitch
    zones: Zones
    ball: Ball
    player: Player
    contacts: Contacts
    rays: Rays

    @property
    def rosters(self) -> tuple[tuple[RosterEntry, ...], tuple[RosterEntry, ...]]:
        return self.roster.blue, self.roster.purple

    @property
    def players(self) -> list[tuple[int, RosterEntry]]:
        """Each player's team index and roster entry: blue's slots, then purple's."""
        return [(team, entry) for team, roster in enumerate(self.rosters) for entry in roster]

    @property
    def num_bodies(self) -> int:
        return 1 + len(self.players)

    def get_first_player(self, team: int) -> int:
        return team * len(self.roster.blue)

    def get_sensors(self, role: str) -> list[Sensor]:
        return [self.rays.sensors[sensor_name] for sensor_name in self.roles[role].sensors]

    def make_role(self, role_name: str) -> Role:
        role_settings = self.roles[role_name]
        sensor_sizes = tuple(
            len(sensor.angles) * len(sensor.heights) * sensor.stack * role_settings.ray_size
            for sensor in self.get_sensors(role_name)
        )
        return Role(role_name, sensor_sizes, tuple(map(len, role_settings.actions)))

    @model_validator(mode="after")
    def _check_references(self) -> Self:
        for role_name in [*(entry.role for _, entry in self.players), *self.zones.planes]:
            require(
                role_name in self.roles,
                f"no role '{role_name}' among roles: {', '.join(self.roles)}",
            )
        for role_name, role_settings in self.roles.items():
            require(
                len(set(role_settings.tags)) == len(role_settings.tags),
                f"roles.{role_name}.tags contains a duplicate",
            )
            for sensor_name in role_settings.sensors:
                is_defined = sensor_name in self.rays.sensors
                require(
                    is_defined,
                    f"roles.{role_name}.sensors: no sensor '{sensor_name}' in rays.sensors",
                )
        return self

    @model_validator(mode="after")
    def _check_role_sizes(self) -> Self:
        for role in map(self.make_role, self.roles):
            require(
                role.num_actions <= MAX_ACTIONS,
                f"roles.{role.name}.actions has {role.num_actions} combinations, and the limit is "
                f"{MAX_ACTIONS}",
            )
            require(
                role.obs_size <= MAX_OBS_SIZE,
                f"roles.{role.name}.sensors gives {role.obs_size} observation values, and the "
                f"limit is {MAX_OBS_SIZE}. Decrease angles, heights or stack.",
            )
        return self

    @model_validator(mode="after")
    def _check_geometry(self) -> Self:
        pitch, max_radius = self.pitch, max(self.ball.radius, self.player.radius)
        require(
            max_radius < pitch.goal_half_width < pitch.half_width,
            "pitch.goal_half_width must be between the largest body radius and pitch.half_width",
        )
        require(
            pitch.corner + 2 * max_radius < pitch.half_length,
            "pitch.half_length must exceed pitch.corner plus the largest body diameter",
        )
        if pitch.net_back is None:
            require(
                2 * max_radius < pitch.goal_line <= pitch.half_length,
                "with pitch.net_back=null, pitch.goal_line must be between the largest body "
                "diameter and pitch.half_length",
            )
        else:
            require(
                max(pitch.half_length, pitch.goal_line + self.ball.radius) < pitch.net_back,
                "pitch.net_back must exceed pitch.half_length, and "
                "pitch.goal_line plus ball.radius",
            )
        require(
            2 * max_radius < (pitch.blue_goal_wall or pitch.half_length) <= pitch.half_length,
            "pitch.blue_goal_wall must be between the largest body diameter and pitch.half_length",
        )
        scatter = self.ball.scatter
        require(
            scatter.x + scatter.sphere + self.ball.radius < pitch.goal_line,
            "ball.scatter.x + ball.scatter.sphere + ball.radius must be less than pitch.goal_line",
        )
        for _, entry in self.players:
            require(
                abs(entry.x) < pitch.half_length and abs(entry.z) < pitch.half_width,
                f"roster: the {entry.role} at x={entry.x}, z={entry.z} is outside the pitch",
            )
            if plane_x := self.zones.get_plane(entry.role):
                zone_length = pitch.goal_line - plane_x if abs(entry.x) > plane_x else 2 * plane_x
                require(
                    zone_length > 2 * self.player.radius,
                    f"zones.planes.{entry.role}={plane_x} makes a zone shorter than a player",
                )
        return self


def load_game(game_name: GameName, overrides: Mapping[str, Any] | None = None) -> Game:
    """Return the built-in game `game_name`, with the nested `overrides` merged in."""
    default_settings = {
        key: value for key, value in _read_settings(game_name).items() if key in Game.model_fields
    }
    try:
        return Game(**_merge_settings(default_settings, overrides or {}))
    except ValidationError as error:
        raise MarlkitError(_format_error(game_name, error)) from error


def _format_error(game_name: str, error: ValidationError) -> str:
    first_error = error.errors()[0]
    setting_name, value = ".".join(map(str, first_error["loc"])), first_error["input"]
    match first_error["type"]:
        case "extra_forbidden":
            return f"{game_name} has no setting '{setting_name}'"
        case "missing":
            return f"{game_name} needs the setting '{setting_name}'"
        case "too_long":
            max_length = first_error["ctx"]["max_length"]
            return f"{setting_name} has {len(value)} items, and the limit is {max_length}"
        case _:
            return (
                f"{setting_name}={reprlib.repr(value)}: {first_error['msg'].removeprefix('Input ')}"
            )


def _read_settings(game_name: str) -> dict[str, Any]:
    """Read a game's file and merge it with the files in its `defaults` list, as Hydra does."""
    file_settings = yaml.safe_load(
        (files("marlkit_conf") / "env" / f"{game_name}.yaml").read_text("utf-8")
    )
    settings: dict[str, Any] = {}
    for source_name in file_settings.get("defaults", ["_self_"]):
        settings = _merge_settings(
            settings, file_settings if source_name == "_self_" else _read_settings(source_name)
        )
    return settings


def _merge_settings(base_settings: Any, overrides: Any) -> Any:
    if not (isinstance(base_settings, Mapping) and isinstance(overrides, Mapping)):
        return overrides
    return {
        **base_settings,
        **{key: _merge_settings(base_settings.get(key), value) for key, value in overrides.items()},
    }
