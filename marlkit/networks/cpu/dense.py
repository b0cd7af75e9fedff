"""Dense layers on the CPU, with oneDNN's fused kernel."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from marlkit.networks.cpu.switches import is_enabled
from marlkit.runtime.precision import has_onednn

# Each maps the gradient of an activation's outputs, and those outputs, to its inputs' gradient.
_ACTIVATION_BACKWARD: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "relu": partial(torch.ops.aten.threshold_backward.default, threshold=0),
    "tanh": torch.ops.aten.tanh_backward.default,
}


def is_supported(inputs: Tensor, activation: str) -> bool:
    has_kernel = activation in _ACTIVATION_BACKWARD and has_onednn(inputs.dtype)
    return inputs.is_cpu and has_kernel and is_enabled("dense")


def apply_dense(inputs: Tensor, weight: Tensor, bias: Tensor, activation: str) -> Tensor:
    """Return activation(inputs @ weight.T + bias), if `is_supported(inputs, activation)`."""
    outputs: Tensor = _FusedDense.apply(inputs, weight, bias, activation)
    return outputs


class _FusedDense(torch.autograd.Function):
    """oneDNN fuses the product, the bias and the activation, but defines no backward pass."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor, activation: str) -> Tensor:
        # With AVX2 and float32, oneDNN's tanh is nine times slower than the numba kernel.
        uses_tanh_kernel = activation == "tanh" and weight.dtype == torch.float32
        outputs: Tensor = torch.ops.mkldnn._linear_pointwise.default(
            inputs, weight, bias, "none" if uses_tanh_kernel else activation, [], ""
        )
        if uses_tanh_kernel:
            from marlkit.networks.cpu.gates import apply_tanh  # numba is slow to import

            apply_tanh(outputs.view(-1).numpy())
        ctx.activation_backward = _ACTIVATION_BACKWARD[activation]
        ctx.save_for_backward(inputs, weight, outputs)
        return outputs

    @staticmethod
    def backward(ctx: Any, d_outputs: Tensor) -> tuple[Tensor | None, ...]:
        inputs, weight, outputs = ctx.saved_tensors
        d_product = ctx.activation_backward(d_outputs, outputs)
        d_rows = d_product.reshape(-1, len(weight))
        d_inputs = d_product @ weight if ctx.needs_input_grad[0] else None
        # Transposed, the product's rows have the layer's aligned width, which is faster.
        d_weight = (inputs.reshape(len(d_rows), -1).T @ d_rows).T
        return d_inputs, d_weight, d_rows.sum(0), None
