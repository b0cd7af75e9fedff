"""Encodes observations as the C# package's sensors do."""

import marlkit_unity.schemas  # noqa: F401

# isort: split

import functools
import io

import numpy as np
from mlagents_envs.communicator_objects.agent_info_pb2 import AgentInfoProto
from mlagents_envs.communicator_objects.observation_pb2 import PNG, ObservationProto
from PIL import Image

NO_PROPERTY, TRANSLATION_EQUIVARIANT, VARIABLE_SIZE = 1, 2, 4


def serialise_sensor(name, observation):
    """Return an `AgentInfoProto` field, given an `ObservationProto` or a vector's values."""
    if isinstance(observation, ObservationProto):
        info = AgentInfoProto(observations=[observation])
        info.observations[0].name = name
        return info.SerializeToString()
    prefix, suffix = get_vector_delimiters(name, len(observation))
    return prefix + np.asarray(observation, "<f4").tobytes() + suffix


@functools.cache
def get_vector_delimiters(name, size):
    """Return the bytes before and after a vector's floats, which are slow to assign singly."""
    placeholder = np.full(size, np.pi, "<f4")
    message = serialise_sensor(name, make_float_observation(placeholder))
    return message.split(placeholder.tobytes()) if size else (message, b"")


def make_float_observation(values, **fields):
    float_data = {"data": values.ravel().tolist()}
    return ObservationProto(**{"shape": values.shape, "float_data": float_data} | fields)


def make_buffer_observation(rows):
    return make_float_observation(rows, dimension_properties=[VARIABLE_SIZE, NO_PROPERTY])


def encode_png(planes):
    """Encode uint8 `planes` [up to 3, H, W] as an RGB file. Unused channels are zeros."""
    pixels = np.zeros((*planes.shape[1:], 3), np.uint8)
    pixels[..., : len(planes)] = planes.transpose(1, 2, 0)
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG")
    return file.getvalue()


def make_image_observation(image, package_version="4.0.0", compressed=True, stack_size=1):
    """Encode uint8 `image` [C, H, W], which holds `stack_size` frames, in that package's layout."""
    version = tuple(map(int, package_version.partition("-")[0].split(".")))
    shape = image.shape
    properties = [NO_PROPERTY, TRANSLATION_EQUIVARIANT, TRANSLATION_EQUIVARIANT]
    if version < (3, 0, 0):
        shape, properties = (*shape[1:], shape[0]), properties[::-1]
    fields = {"shape": shape, "dimension_properties": properties}
    if not compressed:
        wire_image = image if version >= (4, 0, 1) else image.transpose(1, 2, 0)
        return make_float_observation(wire_image / 255, **fields)
    files, channel_mapping = [], []
    for channels in np.split(np.arange(len(image)), stack_size):
        if len(channels) == 1:  # grayscale is sent as RGB
            channels = channels.repeat(3)
        files += [encode_png(image[channels[i : i + 3]]) for i in range(0, len(channels), 3)]
        channel_mapping += [*channels.tolist(), *[-1] * (-len(channels) % 3)]
    return ObservationProto(
        compression_type=PNG,
        compressed_data=b"".join(files),
        compressed_channel_mapping=channel_mapping if stack_size > 1 else [],
        **fields,
    )
