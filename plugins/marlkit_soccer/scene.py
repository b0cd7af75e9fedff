"""Extraction of one game from the simulator, for drawing."""

from collections.abc import Iterator, Sequence

import numpy as np

from marlkit import require
from marlkit_kernels.jit import Array, bind_loop
from marlkit_soccer.drawing import Ray, Scene
from marlkit_soccer.game import TICK, Game
from marlkit_soccer.lanes import LANES
from marlkit_soccer.sensor_tables import make_sensor_tables
from marlkit_soccer.sensors import write_observations
from marlkit_soccer.tables import make_rules_table
from marlkit_soccer.world import BALL, World


class SceneReader:
    def __init__(self, game: Game) -> None:
        self._rules = make_rules_table(game)
        # A ray is drawn up to its hit even if the player's observation omits the distance.
        ray_settings = game.rays.model_copy(update={"distance_needs_tag": False})
        self._game = game.model_copy(update={"rays": ray_settings})
        self._sensor_tables = [make_sensor_tables(self._game, team) for team in range(2)]

    def read_scene(
        self, world: World, index: int, team: int, rays: bool, credit: Sequence[float] | None
    ) -> Scene:
        """Return game `index` of `world`. `rays` and `credit` apply to the players of `team`."""
        block, lane = divmod(index, LANES)
        bodies, match = world.bodies.to_numpy(block), world.matches.to_numpy(block)
        body_positions, body_headings = (
            (bodies[field][..., lane] @ [1, 1j]).tolist() for field in ("position", "heading")
        )
        positions, headings = body_positions[1:], body_headings[1:]
        first_player, team_size = self._game.get_first_player(team), len(self._game.rosters[team])
        team_slice = slice(first_player, first_player + team_size)
        credits = np.zeros(len(positions))
        if credit is not None:
            require(
                len(credit) == team_size, f"credit must have {team_size} values, one per player"
            )
            credits[team_slice] = np.nan_to_num([float(value) for value in credit])
        ray_segments = self._generate_rays(
            bodies, lane, team, positions[team_slice], headings[team_slice]
        )
        return Scene(
            ball=body_positions[BALL],
            positions=positions,
            headings=headings,
            credit=credits.tolist(),
            rays=list(ray_segments) if rays else [],
            score=match["score"][:, lane].astype(int).tolist(),
            seconds=float(match["ticks"][lane]) * TICK,
        )

    def _generate_rays(
        self, bodies: Array, lane: int, team: int, positions: list[complex], headings: list[complex]
    ) -> Iterator[Ray]:
        game, sensor_tables = self._game, self._sensor_tables[team]
        roles = [game.make_role(entry.role) for entry in game.rosters[team]]
        obs = np.zeros((LANES, len(roles), max(role.obs_size for role in roles)), np.float32)
        first = np.ones(LANES, bool)
        bind_loop(write_observations, 1, bodies[None], self._rules, sensor_tables, first, obs)()
        players = zip(roles, obs[lane], positions, headings, strict=True)
        for role, player_obs, position, heading in players:
            role_settings = game.roles[role.name]
            stacks = np.split(player_obs, np.cumsum(role.sensor_sizes))
            for sensor, stack in zip(game.get_sensors(role.name), stacks, strict=False):
                frames = stack.reshape(sensor.stack, -1, role_settings.ray_size)
                angles = np.radians(sensor.angles * len(sensor.heights))
                for angle, (*one_hot, _, distance) in zip(angles, frames[-1], strict=True):
                    ray_length = min(
                        distance * game.rays.length + game.rays.radius, game.rays.length
                    )
                    tag = role_settings.tags[one_hot.index(1)] if 1 in one_hot else None
                    yield Ray(position, position + heading * np.exp(-1j * angle) * ray_length, tag)
