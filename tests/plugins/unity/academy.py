"""The mock player's side channels, as in the C# package's `Academy`."""

import random
import struct
from dataclasses import dataclass, field
from uuid import UUID

ENGINE_CHANNEL = UUID("e951342c-4f7e-11ea-b238-784f4387d1f7")
PARAMETER_CHANNEL = UUID("534c891e-810f-11ea-a9d0-822485860400")
STATISTICS_CHANNEL = UUID("a1d8f7b7-cec8-50f9-b78b-d3e165a78520")
AVERAGE, MOST_RECENT, SUM, HISTOGRAM = range(4)
FLOAT_PARAMETER = 0
UNIFORM, GAUSSIAN, MULTI_RANGE = range(3)
ENGINE_SETTINGS = {  # by message type: the names, and their struct format
    0: (["width", "height"], "<ii"),
    2: (["time_scale"], "<f"),
    3: (["frame_rate"], "<i"),
    4: (["capture_rate"], "<i"),
}


@dataclass
class Academy:
    """The part of Unity's `Academy` that a scene's scripts use."""

    package_version: str = "4.0.0"
    has_graphics: bool = True
    num_areas: int = 0
    settings: dict = field(default_factory=dict)  # the seed, engine settings and constants
    parameters: dict = field(default_factory=dict)  # by name: a function that returns a value
    callbacks: dict = field(default_factory=dict)  # by name; called only for constants sent later
    outgoing: bytes = b""  # side channel messages, sent with the next agent infos

    def get_with_default(self, name, default):
        return self.parameters[name]() if name in self.parameters else default

    def record_statistic(self, name, value, method=AVERAGE):
        body = struct.pack("<i", len(name)) + name.encode() + struct.pack("<fi", value, method)
        self.outgoing += STATISTICS_CHANNEL.bytes_le + struct.pack("<i", len(body)) + body

    def process_side_channels(self, data):
        while data:
            channel_id, (body_size,) = UUID(bytes_le=data[:16]), struct.unpack_from("<i", data, 16)
            body, data = data[20 : 20 + body_size], data[20 + body_size :]
            (header,) = struct.unpack_from("<i", body)
            if channel_id == ENGINE_CHANNEL:
                setting_names, value_format = ENGINE_SETTINGS[header]
                values = struct.unpack(value_format, body[4:])
                self.settings.update(zip(setting_names, values, strict=True))
            elif channel_id == PARAMETER_CHANNEL:
                self._set_parameter(body[4 : 4 + header].decode(), body[4 + header :])

    def _set_parameter(self, name, body):
        if struct.unpack_from("<i", body) == (FLOAT_PARAMETER,):
            (value,) = struct.unpack("<f", body[4:])
            self.settings[name], self.parameters[name] = value, lambda: value
            if name in self.callbacks:
                self.callbacks[name](value)
        else:  # every sampler message starts a new random sequence, and fires no callback
            self.parameters[name] = create_sampler(*struct.unpack_from("<ii", body, 4), body[12:])


def create_sampler(seed, sampler_type, body):
    rng = random.Random(seed)
    if sampler_type == MULTI_RANGE:
        intervals = list(struct.iter_unpack("<ff", body[4:]))
        widths = [upper_bound - lower_bound for lower_bound, upper_bound in intervals]
        return lambda: rng.uniform(*rng.choices(intervals, widths)[0])
    sample_value = {UNIFORM: rng.uniform, GAUSSIAN: rng.gauss}[sampler_type]
    return lambda: sample_value(*struct.unpack("<ff", body))
