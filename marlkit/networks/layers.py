"""Layers for networks and critics. Hidden layers compute in `compute_dtype()`."""

from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from marlkit.networks.cpu import dense as fast_path
from marlkit.runtime.precision import compute_dtype

Activation = Literal["relu", "elu", "tanh", "linear"]

_ACTIVATIONS: dict[Activation, Callable[[Tensor], Tensor]] = {
    "relu": torch.relu_,
    "elu": functional.elu,
    "tanh": torch.tanh,
    "linear": lambda inputs: inputs,
}


def concatenate_features(*features: Tensor) -> Tensor:
    """Concatenate along the last axis and cast to `compute_dtype()`, with one copy."""
    if len(shapes := {tensor.shape[:-1] for tensor in features}) > 1:  # the copy would broadcast
        raise ValueError(f"Features may differ only in their last axis, but have shapes {shapes}")
    feature_offsets = [0, *accumulate(tensor.shape[-1] for tensor in features)]
    result = features[0].new_empty(
        *features[0].shape[:-1], feature_offsets[-1], dtype=compute_dtype()
    )
    for tensor, (start_index, end_index) in zip(features, pairwise(feature_offsets), strict=True):
        result[..., start_index:end_index] = tensor
    return result


class Dense(nn.Module):
    """A linear layer with orthogonal initialisation and an activation, in `compute_dtype()`."""

    def __init__(
        self, inputs: int, width: int, activation: Activation, gain: float = 2**0.5
    ) -> None:
        super().__init__()
        self.weight = nn.Parameter(nn.init.orthogonal_(torch.empty(width, inputs), gain))
        self.bias = nn.Parameter(torch.zeros(width))
        self.activation = activation

    def forward(self, inputs: Tensor) -> Tensor:
        dtype = compute_dtype()
        inputs, weight, bias = inputs.to(dtype), self.weight.to(dtype), self.bias.to(dtype)
        if fast_path.is_supported(inputs, self.activation):
            return fast_path.apply_dense(inputs, weight, bias, self.activation)
        return _ACTIVATIONS[self.activation](functional.linear(inputs, weight, bias))


class Head(nn.Linear):
    """An output layer that is initialised near zero, and returns float32."""

    def reset_parameters(self) -> None:
        nn.init.orthogonal_(self.weight, gain=0.01)
        nn.init.zeros_(self.bias)

    def forward(self, inputs: Tensor) -> Tensor:
        # Compute the mean output separately from the deviations, which bfloat16 cannot resolve.
        mean_weight = self.weight.mean(0, keepdim=True)
        weight = torch.cat([mean_weight, self.weight - mean_weight]).to(compute_dtype())
        outputs = functional.linear(inputs.to(weight.dtype), weight).float()
        return outputs[..., 1:] + (outputs[..., :1] + self.bias)


def hidden_layers(inputs: int, width: int, activations: Sequence[Activation]) -> nn.Sequential:
    """Build an MLP on `inputs` features, with one layer of `width` units for each activation."""
    return nn.Sequential(
        *(
            Dense(width if layer_index else inputs, width, activation)
            for layer_index, activation in enumerate(activations)
        )
    )
