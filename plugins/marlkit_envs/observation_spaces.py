"""Converting the elements of a Gymnasium observation space to flat arrays of sensors."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import iterate
from numpy.typing import NDArray

from marlkit import MarlkitError, require
from marlkit_envs.batch import SpaceSettings
from marlkit_envs.outputs import convert_array, make_output_error
from marlkit_envs.sensors import (
    MAX_PIXEL_VALUE,
    ImageFormat,
    SensorShape,
    detect_image_format,
    merge_vector_sensors,
)


class Flattener(NamedTuple):
    flatten: Callable[[Any], NDArray[Any]]  # validates an element, and concatenates its sensors
    sensor_shapes: tuple[SensorShape, ...]


def make_flattener(space: Any, field_name: str, settings: SpaceSettings) -> Flattener:
    """Return the flattener of `space`, whose sensors are in the order of `spaces.flatten`.

    The bounds of a Box are not enforced. `field_name` is a phrase such as "agent_0's observation".
    """
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return _make_composite_flattener(space, field_name, settings)
    if isinstance(space, spaces.Sequence) and space.feature_space.is_np_flattenable:
        return _make_entity_flattener(space, field_name, settings)
    require(
        isinstance(space, spaces.Space) and space.is_np_flattenable,
        f"{field_name} space is {space}, which is not supported. Declare a gymnasium.spaces "
        "space of a fixed size, or a Sequence of one.",
    )
    fix_hint = f"Return an element of the declared space {space}, or correct observation_space"
    flat_size = spaces.flatdim(space)
    if not isinstance(space, spaces.Box | spaces.MultiBinary):
        return Flattener(
            lambda value: _encode_one_hot(space, value, field_name, fix_hint), ((flat_size,),)
        )
    has_pixel_range = isinstance(space, spaces.Box) and bool(
        (space.low == 0).all() and (space.high == MAX_PIXEL_VALUE).all()
    )
    image_format = detect_image_format(space.shape, has_pixel_range, settings.image_layout)
    if image_format and not settings.flatten_observations:
        return _make_image_flattener(image_format, field_name, fix_hint)
    return Flattener(
        lambda value: convert_array(value, flat_size, field_name, fix_hint), ((flat_size,),)
    )


def _encode_one_hot(space: Any, value: Any, field_name: str, fix_hint: str) -> NDArray[Any]:
    element = value
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        array = convert_array(value, np.size(space.start), field_name, fix_hint)
        element = array.astype(space.dtype).reshape(np.shape(space.start))
        if (element.ravel() != array).any():
            raise make_output_error(field_name, value, fix_hint)
    if not space.contains(element):
        raise make_output_error(field_name, value, fix_hint)
    return np.asarray(spaces.flatten(space, element))


def _make_image_flattener(image_format: ImageFormat, field_name: str, fix_hint: str) -> Flattener:
    flat_size = math.prod(image_format.declared_shape)
    squeezed_shape = tuple(size for size in image_format.declared_shape if size != 1)

    def flatten_image(value: Any) -> NDArray[Any]:
        values = convert_array(value, flat_size, field_name, fix_hint)
        if np.squeeze(value).shape not in (squeezed_shape, values.shape):  # transposed axes
            raise make_output_error(field_name, value, fix_hint)
        return image_format.convert_images(values)

    return Flattener(flatten_image, (image_format.sensor_shape,))


def _make_entity_flattener(
    space: spaces.Sequence, field_name: str, settings: SpaceSettings
) -> Flattener:
    """Each entity's row ends with a 1, since a row of zeros denotes an absent entity."""
    flatten_entity, _ = make_flattener(
        space.feature_space,
        f"an entity in {field_name}",
        settings._replace(flatten_observations=True),
    )
    shape = (settings.max_entities, spaces.flatdim(space.feature_space) + 1)
    has_stacked_fields = space.stack and isinstance(space.feature_space, spaces.Dict | spaces.Tuple)

    def flatten_entities(value: Any) -> NDArray[Any]:
        try:
            entities = list(
                iterate(space.stacked_feature_space, value) if has_stacked_fields else value
            )
        except (LookupError, TypeError, ValueError) as error:
            fix_hint = f"Return an element of the declared space {space}"
            raise make_output_error(field_name, value, fix_hint) from error
        if len(entities) > settings.max_entities:
            raise MarlkitError(
                f"{field_name} has {len(entities)} entities, and env.max_entities is "
                f"{settings.max_entities}. Set it to the largest count that the env can return."
            )
        rows = np.zeros(shape, np.float32)
        if entities:
            rows[: len(entities), :-1] = list(map(flatten_entity, entities))
            rows[: len(entities), -1] = 1
        return rows.ravel()

    sensor_shape = (math.prod(shape),) if settings.flatten_observations else shape
    return Flattener(flatten_entities, (sensor_shape,))


def _make_composite_flattener(space: Any, field_name: str, settings: SpaceSettings) -> Flattener:
    subspace_items = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
    flatteners = {
        key: make_flattener(subspace, f"{field_name}[{key!r}]", settings)
        for key, subspace in subspace_items
    }
    require(flatteners, f"{field_name} space is empty. Declare at least one value.")

    def flatten_composite_value(value: Any) -> NDArray[Any]:
        try:
            return np.concatenate([flatten(value[key]) for key, (flatten, _) in flatteners.items()])
        except (LookupError, TypeError) as error:
            fix_hint = (
                f"Return the entries {list(flatteners)} of its space, or correct observation_space"
            )
            raise make_output_error(field_name, value, fix_hint) from error

    sensor_shapes = (shape for _, shapes in flatteners.values() for shape in shapes)
    return Flattener(flatten_composite_value, merge_vector_sensors(sensor_shapes))
