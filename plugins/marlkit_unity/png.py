"""Decodes a compressed observation: one or more PNG files, concatenated without their lengths."""

import io

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from marlkit import ImageSensor

END_CHUNK = b"\0\0\0\0IEND\xaeB`\x82"
DISCARDED = -1  # in a channel mapping


class PngDecoder:
    """Decodes the observations of one sensor. Raises `ValueError` with what the sensor sent.

    A stacked sensor sends each frame several times, so the previous batch's frames are cached.
    """

    def __init__(self, sensor: ImageSensor) -> None:
        self._sensor = sensor
        self._frames: dict[bytes, NDArray[np.uint8]] = {}
        self._previous_frames = self._frames

    def begin_batch(self) -> None:
        self._previous_frames, self._frames = self._frames, {}

    def decode_into(
        self, image: NDArray[np.float32], data: bytes, channel_mapping: list[int]
    ) -> None:
        """Write `image` [C, H, W], in [0, 1].

        `channel_mapping` has the output channel of each decoded channel, or is empty. Decoded
        channels with the same output channel are averaged.
        """
        *files, remainder = data.split(END_CHUNK)
        if remainder or not files:
            raise ValueError(f"a corrupt PNG: its {len(data)} bytes do not end with an IEND chunk")
        planes = [plane for file in files for plane in self._get_frame(file + END_CHUNK)]
        channel_mapping = channel_mapping or self._build_default_mapping(len(planes))
        output_channels = set(channel_mapping) - {DISCARDED}
        if len(channel_mapping) != len(planes) or output_channels != set(range(len(image))):
            raise ValueError(
                f"PNG files with {len(planes)} channels, which the channel mapping "
                f"{channel_mapping} does not convert to the declared {len(image)}"
            )
        image[:] = 0
        for channel, plane in zip(channel_mapping, planes, strict=True):
            if channel != DISCARDED:
                image[channel] += plane
        plane_counts = [channel_mapping.count(channel) for channel in range(len(image))]
        image /= 255 * np.array(plane_counts, np.float32)[:, None, None]

    def _build_default_mapping(self, plane_count: int) -> list[int]:
        """A single channel is the mean of RGB. Otherwise surplus channels are discarded."""
        channels = self._sensor.channels
        used_channels = [0, 0, 0] if channels == 1 else list(range(channels))
        return (used_channels + [DISCARDED] * plane_count)[:plane_count]

    def _get_frame(self, file: bytes) -> NDArray[np.uint8]:
        frame = self._previous_frames.get(file)
        self._frames[file] = frame = self._decode_frame(file) if frame is None else frame
        return frame

    def _decode_frame(self, file: bytes) -> NDArray[np.uint8]:
        """Return uint8 [channels, H, W]."""
        try:
            Image.open(io.BytesIO(file), formats=["PNG"]).verify()  # decoding skips the checksums
            frame = Image.open(io.BytesIO(file), formats=["PNG"])
            expected_size = self._sensor.width, self._sensor.height
            if frame.size != expected_size or frame.mode not in ("L", "RGB", "RGBA"):
                raise ValueError(
                    f"a PNG in mode {frame.mode} with (width, height) {frame.size}, instead of "
                    f"8-bit channels with {expected_size}"
                )
            return np.ascontiguousarray(np.atleast_3d(np.asarray(frame)).transpose(2, 0, 1))
        except (OSError, SyntaxError, Image.DecompressionBombError) as error:
            raise ValueError(f"a corrupt PNG: {error}") from error
