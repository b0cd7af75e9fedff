"""Renders an RWARE warehouse from above."""

import numpy as np
from numpy.typing import NDArray

from marlkit_envs.drawing import BLUE, GREEN, GREY, RED, WHITE, YELLOW, make_canvas
from marlkit_envs.rware_grid import OFFSETS, REQUESTED_SHELF, RwareData

CELL_PIXELS = 36


def draw_warehouse(data: RwareData, env: int, caption: str) -> NDArray[np.uint8]:
    """Return RGB [height, width, 3].

    Goals are green, shelves grey, requested shelves yellow, agents blue and loaded agents red.
    """
    height, width = data.is_rack.shape
    image, draw = make_canvas(width, height, CELL_PIXELS, caption)

    def fill_cell(x: int, y: int, margin_pixels: int, colour: tuple[int, int, int]) -> None:
        left_x, top_y, side_pixels = (
            x * CELL_PIXELS + margin_pixels,
            y * CELL_PIXELS + margin_pixels,
            CELL_PIXELS - 2 * margin_pixels,
        )
        draw.rectangle((left_x, top_y, left_x + side_pixels, top_y + side_pixels), colour)

    for x, y in data.goals.tolist():
        fill_cell(x, y, 1, GREEN)
    for y, x in np.argwhere(data.shelves[env]).tolist():
        fill_cell(x, y, 3, YELLOW if data.shelves[env, y, x] == REQUESTED_SHELF else GREY)
    radius = CELL_PIXELS / 3
    for x, y, direction, is_loaded in data.agents[env].tolist():
        centre = (np.array([x, y]) + 0.5) * CELL_PIXELS
        draw.circle(centre.tolist(), radius, RED if is_loaded else BLUE)
        draw.line([*centre.tolist(), *(centre + radius * OFFSETS[direction]).tolist()], WHITE, 3)
    return np.array(image)
