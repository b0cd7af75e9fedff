"""The colours and the captioned image that the SMAX and RWARE renderers share."""

from PIL import Image, ImageDraw, ImageFont

BACKGROUND, FLOOR, GRID_LINE = (17, 24, 33), (32, 42, 55), (46, 58, 74)
WHITE, GREY = (245, 247, 250), (110, 122, 138)
BLUE, RED, GREEN, YELLOW = (56, 140, 255), (240, 84, 84), (90, 210, 120), (255, 205, 70)
CAPTION_HEIGHT = 32  # pixels


def make_canvas(
    column_count: int, row_count: int, cell_pixels: int, caption: str
) -> tuple[Image.Image, ImageDraw.ImageDraw]:
    """Return an image of an empty grid with its origin at the top left and `caption` below it."""
    width, height = column_count * cell_pixels, row_count * cell_pixels
    image = Image.new("RGB", (width, height + CAPTION_HEIGHT), BACKGROUND)
    draw = ImageDraw.Draw(image)
    draw.rectangle((0, 0, width, height), FLOOR)
    for x in range(0, width, cell_pixels):
        draw.line((x, 0, x, height), GRID_LINE)
    for y in range(0, height, cell_pixels):
        draw.line((0, y, width, y), GRID_LINE)
    draw.text((10, height + CAPTION_HEIGHT / 2), caption, WHITE, ImageFont.load_default(15), "lm")
    return image, draw
