"""The configuration of one team's ray sensors, as the record arrays that kernels read."""

import math
from typing import Any, NamedTuple

import numpy as np

from marlkit_kernels.jit import Array
from marlkit_soccer.game import Game, RoleSettings, Tag
from marlkit_soccer.memory import allocate_scratch
from marlkit_soccer.tables import make_records


class SensorTables(NamedTuple):
    sensors: Array  # a record per sensor of each player
    rays: Array  # a record per angle of each sensor
    discs: Array  # [height of each sensor, body]: the body's cross-section at that height
    planes: Array  # the x coordinates of the zone planes that block rays
    scratch: Array


def make_sensor_tables(game: Game, team: int) -> SensorTables:
    sensors: list[dict[str, Any]] = []
    rays: list[dict[str, float]] = []
    discs: list[dict[str, float]] = []
    for slot, entry in enumerate(game.rosters[team]):
        role, start_column = game.roles[entry.role], 0
        for sensor in game.get_sensors(entry.role):
            frame_size = len(sensor.heights) * len(sensor.angles) * role.ray_size
            layout = {
                "slot": slot,
                "body": 1 + game.get_first_player(team) + slot,
                "start": start_column,
                "stop": (start_column := start_column + frame_size * sensor.stack),
                "frame_size": frame_size,
                "stack": sensor.stack,
                "first_angle": len(rays),
                "num_angles": len(sensor.angles),
                "first_height": len(discs) // game.num_bodies,
                "num_heights": len(sensor.heights),
            }
            rays += [
                {"right": math.sin(angle), "forward": math.cos(angle)}
                for angle in map(math.radians, sensor.angles)
            ]
            sensors.append(layout | _make_ray_settings(game, team, role))
            for height in sensor.heights:
                discs += _make_discs(game, team, role, height)
    planes = [game.zones.get_plane(role) for role in game.zones.planes if game.zones.block_rays]
    return SensorTables(
        make_records(sensors),
        make_records(rays),
        make_records(discs).reshape(-1, game.num_bodies),
        np.array([x for plane in planes if plane for x in (-plane, plane)], np.float32),
        allocate_scratch(max(sensor["frame_size"] for sensor in sensors)),
    )


def _get_tag_column(role: RoleSettings, tag: Tag | None) -> float:
    """Return the one-hot column of `tag`. An unlisted tag gets an index past the miss flag."""
    return float(role.tags.index(tag) if tag in role.tags else len(role.tags) + 1)


def _make_ray_settings(game: Game, team: int, role: RoleSettings) -> dict[str, Any]:
    """Return the ray's dimensions, and the one-hot columns of a miss and of static geometry."""
    goal_tags: list[Tag] = [
        "own_goal" if defending_team == team else "other_goal" for defending_team in range(2)
    ]
    if game.pitch.blue_goal_wall:
        goal_tags[0] = "wall"
    return {
        "length": game.rays.length,
        "radius": game.rays.radius,
        "distance_needs_tag": game.rays.distance_needs_tag,
        "ray_size": role.ray_size,
        "miss": float(len(role.tags)),
        "untagged": _get_tag_column(role, None),
        "wall": _get_tag_column(role, "wall"),
        "goals": [_get_tag_column(role, tag) for tag in goal_tags],
    }


def _make_discs(game: Game, team: int, role: RoleSettings, height: float) -> list[dict[str, float]]:
    """Return each body's cross-section at `height`, inflated by the ray's radius.

    The squared radius is negative if the ray passes above or below the body.
    """

    def make_disc(tag: Tag, radius: float, vertical_offset: float) -> dict[str, float]:
        squared_radius = (radius + game.rays.radius) ** 2 - vertical_offset**2
        return {"column": _get_tag_column(role, tag), "squared_radius": squared_radius}

    return [make_disc("ball", game.ball.radius, height + game.ball.below_players)] + [
        make_disc("teammate" if player_team == team else "opponent", game.player.radius, height)
        for player_team, _ in game.players
    ]
