"""Top-down rendering of a game, with blue's goal on the left.

Positions on the pitch are complex numbers, x + iz.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from marlkit_soccer.game import Game, Tag

Colour = tuple[int, ...]

WIDTH, HEADER, MARGIN = 640, 44, 14  # pixels
SOLID_GOAL_DEPTH = 1.2
STRIPE_COUNT = 12

BACKGROUND, WHITE, GREY, BALL_PATTERN = (17, 24, 33), (245, 247, 250), (148, 160, 176), (22, 28, 38)
PITCH_COLOURS = (46, 125, 76), (52, 135, 84)
PITCH_LINE, SHADOW = (255, 255, 255, 170), (0, 0, 0, 60)
TEAM_COLOURS = (56, 140, 255), (178, 98, 240)
POSITIVE_CREDIT, NEGATIVE_CREDIT = (150, 255, 90), (255, 60, 50)
RAY_COLOURS: dict[Tag | None, Colour] = {
    "ball": (255, 220, 70, 255),
    "teammate": (130, 200, 255, 200),
    "opponent": (255, 130, 150, 200),
    "own_goal": (255, 255, 255, 130),
    "other_goal": (255, 255, 255, 130),
}
DEFAULT_RAY_COLOUR = (255, 255, 255, 55)


class Ray(NamedTuple):
    start: complex
    end: complex
    tag: Tag | None


class Scene(NamedTuple):
    """The state of one game at one step. Players are in the order of `Game.players`."""

    ball: complex
    positions: Sequence[complex]
    headings: Sequence[complex]
    credit: Sequence[float]
    rays: Sequence[Ray]
    score: Sequence[int]
    seconds: float


class _Canvas:
    """Drawing primitives in pitch coordinates."""

    def __init__(self, image: Image.Image, origin: complex, scale: float) -> None:
        self._draw = ImageDraw.Draw(image, "RGBA")
        self._origin, self._scale = origin, scale

    def draw_polygon(self, positions: Sequence[complex], colour: Colour) -> None:
        self._draw.polygon(self._to_pixels(positions), colour)

    def draw_line(self, positions: Sequence[complex], colour: Colour, width: float) -> None:
        self._draw.line(
            self._to_pixels(positions), colour, self._to_pixel_width(width), joint="curve"
        )

    def draw_disc(self, centre: complex, radius: float, colour: Colour) -> None:
        self._draw.circle(self._to_pixels([centre])[0], radius * self._scale, colour)

    def draw_ring(self, centre: complex, radius: float, colour: Colour, width: float) -> None:
        centre_pixel = self._to_pixels([centre])[0]
        self._draw.circle(
            centre_pixel, radius * self._scale, None, colour, self._to_pixel_width(width)
        )

    def _to_pixel_width(self, width: float) -> int:
        return max(1, round(width * self._scale))

    def _to_pixels(self, positions: Sequence[complex]) -> list[tuple[float, float]]:
        pixels = (self._origin + position.conjugate() * self._scale for position in positions)
        return [(pixel.real, pixel.imag) for pixel in pixels]


class Renderer:
    """Draws the pitch once, and each scene on a copy of that background image."""

    def __init__(self, game: Game) -> None:
        self._game, pitch = game, game.pitch
        self._goal_back = pitch.net_back or pitch.half_length + SOLID_GOAL_DEPTH
        self._scale = (WIDTH / 2 - MARGIN) / self._goal_back
        half_height = round(pitch.half_width * self._scale) + MARGIN
        self._centre = complex(WIDTH / 2, HEADER + half_height)
        self._fonts = {font_size: ImageFont.load_default(font_size) for font_size in (15, 26)}
        self._background = Image.new("RGB", (WIDTH, HEADER + 2 * half_height), BACKGROUND)
        with self._supersample_region(self._background, factor=4) as canvas:
            self._draw_pitch(canvas)
        self._draw_header_text(self._background, -72, "BLUE", 15, TEAM_COLOURS[0], "rm")
        self._draw_header_text(self._background, 72, "PURPLE", 15, TEAM_COLOURS[1], "lm")

    def draw_scene(self, scene: Scene) -> NDArray[np.uint8]:
        image, game = self._background.copy(), self._game
        if scene.rays:
            with self._supersample_region(image, factor=2) as canvas:
                for ray in scene.rays:
                    canvas.draw_line(
                        [ray.start, ray.end], RAY_COLOURS.get(ray.tag, DEFAULT_RAY_COLOUR), 0.06
                    )
        for position, credit in zip(scene.positions, scene.credit, strict=True):
            if credit:
                with self._supersample_region(image, position, game.player.radius + 1.1) as canvas:
                    _draw_halo(canvas, position, game.player.radius, credit)
        players = zip(game.players, scene.positions, scene.headings, strict=True)
        for (team, entry), position, heading in players:
            with self._supersample_region(image, position, 1.7 * game.player.radius) as canvas:
                is_goalie = entry.role == "goalie"
                _draw_player(
                    canvas, position, heading * game.player.radius, TEAM_COLOURS[team], is_goalie
                )
        with self._supersample_region(image, scene.ball, 1.7 * game.ball.radius) as canvas:
            _draw_ball(canvas, scene.ball, game.ball.radius)

        minutes, deciseconds = divmod(round(10 * scene.seconds), 600)
        self._draw_header_text(image, 0, "{} : {}".format(*scene.score), 26, WHITE, "mm")
        self._draw_header_text(
            image, WIDTH / 2 - 76, f"{minutes}:{deciseconds / 10:04.1f}", 15, GREY, "lm"
        )
        return np.array(image)

    @contextmanager
    def _supersample_region(
        self, image: Image.Image, centre: complex = 0, extent: float = WIDTH, factor: int = 4
    ) -> Iterator[_Canvas]:
        """Yield a canvas on a region upscaled by `factor`, then downscale it to anti-alias."""
        centre_pixel, pixel_extent = (
            self._centre + centre.conjugate() * self._scale,
            extent * self._scale,
        )
        corners = np.add.outer(
            [-pixel_extent, pixel_extent + 1], [centre_pixel.real, centre_pixel.imag]
        )
        left, top, right, bottom = map(int, corners.clip(0, image.size).flat)
        patch_size = (factor * (right - left), factor * (bottom - top))
        patch = image.resize(patch_size, Image.Resampling.NEAREST, (left, top, right, bottom))
        yield _Canvas(patch, factor * (self._centre - complex(left, top)), factor * self._scale)
        image.paste(patch.reduce(factor), (left, top))

    def _draw_header_text(
        self,
        image: Image.Image,
        x_offset: float,
        text: str,
        font_size: int,
        colour: Colour,
        anchor: str,
    ) -> None:
        position = (WIDTH / 2 + x_offset, (HEADER + MARGIN) / 2)
        ImageDraw.Draw(image).text(position, text, colour, self._fonts[font_size], anchor)

    def _draw_pitch(self, canvas: _Canvas) -> None:
        pitch = self._game.pitch
        half_length, half_width, post_z = pitch.half_length, pitch.half_width, pitch.goal_half_width
        for stripe_index, left_x in enumerate(
            np.linspace(-half_length, half_length, STRIPE_COUNT, endpoint=False)
        ):
            canvas.draw_polygon(
                _make_rectangle(left_x, half_length, half_width), PITCH_COLOURS[stripe_index % 2]
            )
        canvas.draw_line([half_width * 1j, -half_width * 1j], PITCH_LINE, 0.1)
        canvas.draw_ring(0, 0.36 * half_width, PITCH_LINE, 0.1)
        canvas.draw_disc(0, 0.18, PITCH_LINE)

        for team, goal_direction in enumerate((-1, 1)):
            post = complex(goal_direction * half_length, post_z)
            corner = complex(goal_direction * (half_length - pitch.corner), half_width)
            for reflect in (complex, complex.conjugate):
                outer_corner = complex(goal_direction * (half_length + 0.1), half_width + 0.1)
                canvas.draw_polygon(
                    [reflect(post), reflect(corner), reflect(outer_corner)], BACKGROUND
                )
                canvas.draw_line(
                    [reflect(post), reflect(corner), reflect(-corner.conjugate())], WHITE, 0.14
                )
            wall_x = pitch.blue_goal_wall if team == 0 else None
            goal_corners = _make_rectangle(
                goal_direction * (wall_x or pitch.goal_line),
                goal_direction * self._goal_back,
                post_z,
            )
            colour = GREY if wall_x else TEAM_COLOURS[team]
            canvas.draw_polygon(goal_corners, BACKGROUND)
            canvas.draw_polygon(goal_corners, (*colour, 90))
            canvas.draw_line([*goal_corners, *goal_corners[:2]], colour, 0.14)
            for plane_x in filter(None, map(self._game.zones.get_plane, self._game.zones.planes)):
                for z in np.linspace(-half_width, half_width, 25)[:-1]:
                    dash_start = complex(goal_direction * plane_x, z + half_width / 48)
                    canvas.draw_line(
                        [dash_start, dash_start + 1j * half_width / 24], (*WHITE, 80), 0.07
                    )


def _make_rectangle(x: float, other_x: float, half_width: float) -> list[complex]:
    corners = [(x, 1), (other_x, 1), (other_x, -1), (x, -1)]
    return [complex(corner_x, sign * half_width) for corner_x, sign in corners]


def _draw_halo(canvas: _Canvas, position: complex, radius: float, credit: float) -> None:
    magnitude = min(abs(credit), 1.0)
    colour = (*(POSITIVE_CREDIT if credit > 0 else NEGATIVE_CREDIT), round(85 * magnitude**0.5))
    for radius_fraction in np.linspace(0.4, 1, 5):
        canvas.draw_disc(position, radius + radius_fraction * (0.3 + 0.7 * magnitude), colour)


def _draw_player(
    canvas: _Canvas, position: complex, forward_vector: complex, colour: Colour, is_goalie: bool
) -> None:
    """An arrow shows the heading. A goalie is white with an outline in its team's colour."""
    radius = abs(forward_vector)
    fill_colour, outline_colour = (WHITE, colour) if is_goalie else (colour, WHITE)
    canvas.draw_disc(position + radius * (0.12 - 0.18j), radius, SHADOW)
    canvas.draw_disc(position, radius, outline_colour)
    canvas.draw_disc(position, radius * (0.76 if is_goalie else 0.9), fill_colour)
    canvas.draw_polygon(
        [position + forward_vector * point for point in (0.7, -0.4 + 0.44j, -0.15, -0.4 - 0.44j)],
        outline_colour,
    )


def _draw_ball(canvas: _Canvas, position: complex, radius: float) -> None:
    # The pattern rotates with the position, to simulate rolling.
    rotation = np.exp(0.5j * (position.real + position.imag) / radius)
    pentagon = radius * rotation * np.exp(2j * np.pi * np.arange(5) / 5)
    canvas.draw_disc(position + radius * (0.12 - 0.18j), radius, SHADOW)
    canvas.draw_disc(position, radius, WHITE)
    canvas.draw_polygon(list(position + 0.38 * pentagon), BALL_PATTERN)
    for corner in pentagon:
        canvas.draw_line([position, position + 0.7 * corner], BALL_PATTERN, 0.06 * radius)
        patch_vertices = (0.66, 0.82 + 0.26j, 0.97 + 0.16j, 0.97 - 0.16j, 0.82 - 0.26j)
        canvas.draw_polygon([position + corner * point for point in patch_vertices], BALL_PATTERN)
    canvas.draw_ring(position, radius, BALL_PATTERN, 0.06 * radius)
