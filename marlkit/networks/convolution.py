"""A convolutional encoder whose layers are derived from the image's size."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from marlkit.data import ImageSensor

_FIRST_CHANNEL_COUNT, _CHANNEL_COUNT = 16, 32
_MIN_LAYER_COUNT = 2
_MAX_OUTPUT_SIDE = 10  # longer axes are downsampled
_MIN_CAMERA_SIDE = 40  # from this size, the first layer has stride 4
_STORED_WEIGHT_STD = 0.25


class ScaledWeight(nn.Module):
    """A weight [outputs, ...] that trains at the learning rate of a narrow dense layer.

    Adam moves every weight by about the learning rate. On many non-negative inputs, such as pixels,
    those steps add up, and switch the ReLUs off within a few updates. So the stored weight is
    scaled to He's variance, and each output's mean weight is also divided by the fan-in.
    """

    def __init__(self, *shape: int) -> None:
        super().__init__()
        fan_in = math.prod(shape[1:])
        self.gain = math.sqrt(2 / fan_in) / _STORED_WEIGHT_STD
        self.removed_fraction = 1 - 1 / fan_in
        self.stored = nn.Parameter(_STORED_WEIGHT_STD * torch.randn(shape))

    def forward(self) -> Tensor:
        mean = self.stored.mean(list(range(1, self.stored.dim())), keepdim=True)
        return self.gain * (self.stored - self.removed_fraction * mean)


class Convolution(nn.Module):
    """A convolution and a ReLU, whose stride depends on the input's `sides`: height and width."""

    def __init__(self, channel_count: int, sides: Sequence[int], is_first_layer: bool) -> None:
        super().__init__()
        axis_plans = [_plan_axis(side, is_first_layer) for side in sides]
        kernel_size, self.stride, self.output_sides = zip(*axis_plans, strict=True)
        self.output_count = _FIRST_CHANNEL_COUNT if is_first_layer else _CHANNEL_COUNT
        self.weight = ScaledWeight(self.output_count, channel_count, *kernel_size)
        self.bias = nn.Parameter(torch.zeros(self.output_count))

    def forward(self, images: Tensor) -> Tensor:
        bias = self.weight.gain * self.bias
        return torch.conv2d(images, self.weight(), bias, self.stride).relu_()


class ImageEncoder(nn.Module):
    """Maps images [R, channels, height, width] to features [R, width], with a final layer norm.

    Convolutions downsample each axis to at most 10 cells. An 84 x 84 camera gets 8 x 8 with stride
    4, then 4 x 4 with stride 2. A small board gets two 3 x 3 layers with stride 1.
    """

    def __init__(self, sensor: ImageSensor, width: int) -> None:
        super().__init__()
        self.convolutions = nn.Sequential()
        channel_count, sides = sensor.channels, (sensor.height, sensor.width)
        while len(self.convolutions) < _MIN_LAYER_COUNT or max(sides) > _MAX_OUTPUT_SIDE:
            layer = Convolution(channel_count, sides, is_first_layer=not self.convolutions)
            self.convolutions.append(layer)
            channel_count, sides = layer.output_count, layer.output_sides
        self.weight = ScaledWeight(width, channel_count * math.prod(sides))
        # Nonzero, or the layer norm would discard the image's contrast, and amplify a blank image.
        self.bias = nn.Parameter(_STORED_WEIGHT_STD * torch.randn(width))
        self.norm = nn.LayerNorm(width)

    def forward(self, images: Tensor) -> Tensor:
        feature_maps = self.convolutions(images).flatten(1)
        bias = self.weight.gain * self.bias
        features: Tensor = self.norm(functional.linear(feature_maps, self.weight(), bias))
        return features


def _plan_axis(side: int, is_first_layer: bool) -> tuple[int, int, int]:
    """Return the kernel size, stride and output size for an axis of `side` cells."""
    if side <= _MAX_OUTPUT_SIDE:
        stride, kernel_size = 1, min(side, 3)
    else:
        stride = 4 if is_first_layer and side >= _MIN_CAMERA_SIDE else 2
        # The last window ends on the last cell. Padding would do that too, but is slower on a CPU.
        kernel_size = 2 * stride - (-side % stride)
    return kernel_size, stride, (side - kernel_size) // stride + 1
