"""Decodes one sensor's observations from the agents' protobuf messages.

`mlagents_envs` decodes messages one element at a time, which dominates its step time.
"""

import marlkit_unity.schemas  # noqa: F401

# isort: split

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from mlagents_envs.base_env import DimensionProperty, ObservationSpec
from mlagents_envs.communicator_objects.observation_pb2 import ObservationProto
from numpy.typing import NDArray

from marlkit import EntitySensor, ImageSensor, MarlkitError, Sensor
from marlkit_unity.png import PngDecoder

type PackageVersion = tuple[int, ...]

WIRE_FLOAT = np.dtype("<f4")
# The first C# packages that declare images as [C, H, W], and that also send floats in that order.
CHANNELS_FIRST_SHAPE_VERSION, CHANNELS_FIRST_DATA_VERSION = (3, 0, 0), (4, 0, 1)
# The names of Unity's grid and Match-3 sensors. Nothing else distinguishes them from cameras.
UNRENDERED_IMAGE_NAME = re.compile(r"GridSensor|-OneHot$| \((cells|special)\)$")


def parse_package_version(version: str) -> PackageVersion:
    """Return the numbers before any suffix, such as (3, 0, 0) for "3.0.0-exp.1"."""
    return tuple(map(int, re.findall(r"\d+", version)[:3]))


def build_decoder(
    behavior_name: str, sensor_index: int, spec: ObservationSpec, package_version: PackageVersion
) -> SensorDecoder:
    """Return the decoder for a vector, a buffer or an image. Raises for any other sensor."""
    sensor_label = f"sensor '{spec.name}'" if spec.name else f"sensor {sensor_index}"
    location = behavior_name, sensor_label, sensor_index
    match spec.shape:
        case [size]:
            return SensorDecoder(*location, size, size)
        case [max_entities, feature_size] if spec.dimension_property[
            0
        ] == DimensionProperty.VARIABLE_SIZE and all(spec.shape):
            sensor = EntitySensor(max_entities, feature_size)
            return SensorDecoder(*location, sensor, max_entities * feature_size)
        case [_, _, _] if all(spec.shape):
            return ImageDecoder(*location, spec, package_version)
    raise MarlkitError(
        f"The {sensor_label} of {behavior_name} has the unsupported shape {spec.shape}. marlkit "
        "supports vectors, images with three dimensions, and variable-length buffers with two"
    )


class SensorDecoder:
    """Decodes a sensor that sends `size` uncompressed floats."""

    needs_graphics = False

    def __init__(
        self, behavior_name: str, sensor_label: str, sensor_index: int, sensor: Sensor, size: int
    ) -> None:
        self.sensor, self._size = sensor, size
        self._behavior_name, self._label, self._index = behavior_name, sensor_label, sensor_index
        # The wire format is a header followed by the packed floats.
        self._message_size = ObservationProto.FloatData(data=[0.0] * size).ByteSize()
        self._header_size = self._message_size - size * WIRE_FLOAT.itemsize

    def decode_observations(self, infos: Sequence[Any]) -> NDArray[np.float32]:
        """Return float32 [n, size], for n `AgentInfoProto` messages."""
        messages = [info.observations[self._index].float_data.SerializeToString() for info in infos]
        if set(map(len, messages)) != {self._message_size}:
            row = next(i for i, data in enumerate(messages) if len(data) != self._message_size)
            float_count = len(infos[row].observations[self._index].float_data.data)
            raise self._make_error(infos[row], f"{float_count} floats instead of {self._size}")
        packed_floats = b"".join([message[self._header_size :] for message in messages])
        return np.frombuffer(packed_floats, WIRE_FLOAT).reshape(len(infos), self._size)

    def _make_error(self, info: Any, content: str) -> MarlkitError:
        return MarlkitError(
            f"The {self._label} of agent {info.id} of {self._behavior_name} sent {content}"
        )


class ImageDecoder(SensorDecoder):
    """Decodes a camera or a grid to [C, H, W], from PNG files or from floats."""

    def __init__(
        self,
        behavior_name: str,
        sensor_label: str,
        sensor_index: int,
        spec: ObservationSpec,
        package_version: PackageVersion,
    ) -> None:
        if package_version >= CHANNELS_FIRST_SHAPE_VERSION:
            channels, height, width = spec.shape
        else:
            height, width, channels = spec.shape
        sensor = ImageSensor(channels, height, width)
        super().__init__(behavior_name, sensor_label, sensor_index, sensor, math.prod(spec.shape))
        self.needs_graphics = not UNRENDERED_IMAGE_NAME.search(spec.name)
        self._shape = channels, height, width
        self._sends_channels_last = package_version < CHANNELS_FIRST_DATA_VERSION
        self._png_decoder = PngDecoder(sensor)

    def decode_observations(self, infos: Sequence[Any]) -> NDArray[np.float32]:
        images = np.empty((len(infos), *self._shape), np.float32)
        self._png_decoder.begin_batch()
        for info, image in zip(infos, images, strict=True):
            observation = info.observations[self._index]
            if observation.HasField("compressed_data"):
                channel_mapping = observation.compressed_channel_mapping[:]
                try:
                    self._png_decoder.decode_into(
                        image, observation.compressed_data, channel_mapping
                    )
                except ValueError as error:
                    raise self._make_error(info, str(error)) from error
            else:
                wire_view = image.transpose(1, 2, 0) if self._sends_channels_last else image
                wire_view[:] = super().decode_observations([info]).reshape(wire_view.shape)
        return images.reshape(len(infos), self._size)
