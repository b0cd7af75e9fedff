"""Renders a SMAX battle from above, with north at the top."""

import numpy as np
from numpy.typing import NDArray
from PIL import ImageFont

from marlkit_envs.drawing import BACKGROUND, BLUE, GREEN, RED, WHITE, make_canvas
from marlkit_envs.smax_units import (
    ATTACK,
    MAP_SIZE,
    MAX_HEALTH,
    RADIUS,
    UNIT_SYMBOLS,
    SmaxData,
    decode_target,
)

PIXELS_PER_MAP_UNIT = 20
GRID_CELL_SIZE = 4  # map units


def draw_battle(data: SmaxData, env: int, caption: str) -> NDArray[np.uint8]:
    """Return RGB [height, width, 3]: the live units, their health and a line to each target."""
    cell_count = int(MAP_SIZE) // GRID_CELL_SIZE
    image, draw = make_canvas(cell_count, cell_count, GRID_CELL_SIZE * PIXELS_PER_MAP_UNIT, caption)
    centres = [
        (x * PIXELS_PER_MAP_UNIT, (float(MAP_SIZE) - y) * PIXELS_PER_MAP_UNIT)
        for x, y in data.position[env].tolist()
    ]
    colours = {
        unit: BLUE if unit < data.ally_count else RED
        for unit in np.flatnonzero(data.health[env]).tolist()
    }
    for unit, colour in colours.items():
        action = int(data.action[env, unit])
        if action >= ATTACK:
            target = decode_target.py_func(unit, action, data.ally_count)  # type: ignore[attr-defined]
            draw.line([centres[unit], centres[target]], colour)
    font = ImageFont.load_default(12)
    for unit, colour in colours.items():
        unit_type = data.unit_type[env, unit]
        (x, y), radius = centres[unit], float(RADIUS[unit_type]) * PIXELS_PER_MAP_UNIT
        draw.circle((x, y), radius, colour)
        draw.text((x, y), UNIT_SYMBOLS[unit_type], WHITE, font, "mm")
        left_x, top_y = x - radius, y - radius - 4
        health_bar_width = 2 * radius * float(data.health[env, unit] / MAX_HEALTH[unit_type])
        draw.rectangle((left_x, top_y, x + radius, top_y + 2), BACKGROUND)
        draw.rectangle((left_x, top_y, left_x + health_bar_width, top_y + 2), GREEN)
    return np.array(image)
