"""Recognising images in observations. Workers import this module, so it must not import torch."""

import itertools
import math
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

type ImageLayout = Literal["auto", "channels_first", "channels_last"]
# (size,) for a vector, (max_entities, feature_size), or (channels, height, width).
type SensorShape = tuple[int, ...]

MAX_PIXEL_VALUE = 255


class ImageFormat(NamedTuple):
    """How an env stores an image or a grid. Axes before the last three are stacked frames."""

    declared_shape: tuple[int, ...]  # of three or more axes
    is_channels_last: bool
    has_pixel_range: bool  # whether values are in [0, 255]

    @property
    def sensor_shape(self) -> SensorShape:
        shape = self.declared_shape
        height, width = shape[-3:-1] if self.is_channels_last else shape[-2:]
        return math.prod(shape) // (height * width), height, width

    def convert_images(self, values: NDArray[Any]) -> NDArray[Any]:
        """Return one or more images as a flat array, channels first and with pixels in [0, 1]."""
        images = values.reshape(-1, *self.declared_shape[-3:])
        values = (images.transpose(0, 3, 1, 2) if self.is_channels_last else images).ravel()
        return values / np.float32(MAX_PIXEL_VALUE) if self.has_pixel_range else values


def detect_image_format(
    shape: tuple[int, ...], has_pixel_range: bool, layout: ImageLayout
) -> ImageFormat | None:
    """Return the format of an array of `shape`, or None if it is a vector.

    Two axes are a greyscale image only with `has_pixel_range`, since they may be a feature table.
    """
    if len(shape) == 2 and has_pixel_range:
        shape, layout = (1, *shape), "channels_first"
    if len(shape) < 3 or 0 in shape:
        return None
    first_size, middle_size, last_size = shape[-3:]
    if layout != "auto":
        is_channels_last = layout == "channels_last"
    elif middle_size in (first_size, last_size):  # a square image
        is_channels_last = first_size == middle_size
    else:
        is_channels_last = last_size <= first_size
    image_format = ImageFormat(shape, is_channels_last, has_pixel_range)
    return image_format if min(image_format.sensor_shape[1:]) > 1 else None


def merge_vector_sensors(shapes: Iterable[SensorShape]) -> tuple[SensorShape, ...]:
    """Replace each run of adjacent vectors with one vector."""
    merged_shapes: list[SensorShape] = []
    for axis_count, group in itertools.groupby(shapes, len):
        adjacent_shapes = list(group)
        vector_shape = (sum(map(math.prod, adjacent_shapes)),)
        merged_shapes += [vector_shape] if axis_count == 1 else adjacent_shapes
    return tuple(merged_shapes)
