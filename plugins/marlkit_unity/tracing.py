"""Converts a torch module to an ONNX model with `torch.onnx`."""

import copy
import io
import warnings
from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any

import onnx
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from marlkit import Dense, Head, require, seeded

BATCH = "batch"
_ACTIVATIONS = {"relu": nn.ReLU, "elu": nn.ELU, "tanh": nn.Tanh, "linear": nn.Identity}
_VALUE_READ_METHODS = {"__bool__", "__float__", "__index__", "__int__", "item", "tolist", "numpy"}


def trace_module(
    module: nn.Module, input_shapes: Mapping[str, Sequence[int]], opset: int
) -> onnx.ModelProto:
    """Trace `module`, which maps a dict of float32 tensors [batch, *shape] to a dict of tensors."""
    module = _replace_layers(copy.deepcopy(module)).eval()
    inputs = {input_name: torch.ones(2, *shape) for input_name, shape in input_shapes.items()}
    model_buffer = io.BytesIO()
    # Sampling must not advance the caller's global generator.
    # The tracer warns about every shape assertion. `verify_model` checks other batch sizes.
    # With gradients enabled, `Recurrent` uses plain torch instead of its CPU kernel.
    with seeded(0, "export"), warnings.catch_warnings(action="ignore"), torch.enable_grad():
        with _ValueReadGuard():
            outputs = module(inputs)
        torch.onnx.export(
            # With trainable parameters, torch avoids its fused attention kernels, which ONNX lacks.
            _TraceWrapper(module, list(inputs)).requires_grad_().eval(),
            tuple(inputs.values()),
            model_buffer,  # type: ignore[arg-type]
            input_names=list(inputs),
            output_names=list(outputs),
            dynamic_axes={input_name: {0: BATCH} for input_name in inputs},
            opset_version=opset,
            dynamo=False,  # the other exporter supports only later opsets
        )
    model: onnx.ModelProto = onnx.ModelProto.FromString(model_buffer.getvalue())
    for graph_output in model.graph.output:  # replace the symbolic sizes that the exporter left
        axes = graph_output.type.tensor_type.shape.dim
        for axis, size in zip(axes[1:], outputs[graph_output.name].shape[1:], strict=True):
            axis.dim_value = size
        if axes[0].dim_param:
            axes[0].dim_param = BATCH
    return model


def make_linear(weight: Tensor, bias: Tensor) -> nn.Linear:
    layer = nn.Linear(1, 1, device="meta")
    layer.weight, layer.bias = nn.Parameter(weight), nn.Parameter(bias)
    return layer


def split_columns(x: Tensor, sizes: Sequence[int]) -> list[Tensor]:
    """Split the last axis of `x` with slices, because older Unity runtimes lack Split."""
    if len(sizes) == 1:
        return [x]
    return [x[..., start:end] for start, end in pairwise(accumulate(sizes, initial=0))]


def _replace_layers(module: nn.Module) -> nn.Module:
    """Replace marlkit's layers, whose CPU kernels cannot be traced, with plain torch layers."""
    if type(module) in (Dense, Head):
        layer: Any = module
        activation = _ACTIVATIONS[getattr(layer, "activation", "linear")]()
        return nn.Sequential(make_linear(layer.weight, layer.bias), activation)
    for child_name, child in module.named_children():
        setattr(module, child_name, _replace_layers(child))
    return module


class _TraceWrapper(nn.Module):
    def __init__(self, module: nn.Module, input_names: list[str]) -> None:
        super().__init__()
        self.module, self.input_names = module, input_names

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        with _Substitutions():
            return tuple(self.module(dict(zip(self.input_names, inputs, strict=True))).values())


def _chunk_columns(x: Tensor, count: int) -> list[Tensor]:
    return split_columns(x, [int(x.shape[-1]) // count] * count)


def _run_lstm_cell(x: Tensor, state: Sequence[Tensor], *weights: Tensor) -> tuple[Tensor, Tensor]:
    (h, c), (weight_x, weight_h, bias_x, bias_h) = state, weights
    gates = functional.linear(x, weight_x, bias_x) + functional.linear(h, weight_h, bias_h)
    input_gate, forget_gate, candidate, output_gate = _chunk_columns(gates, 4)
    c = forget_gate.sigmoid() * c + input_gate.sigmoid() * candidate.tanh()
    return output_gate.sigmoid() * c.tanh(), c


def _run_gru_cell(x: Tensor, h: Tensor, *weights: Tensor) -> Tensor:
    weight_x, weight_h, bias_x, bias_h = weights
    reset_x, update_x, candidate_x = _chunk_columns(functional.linear(x, weight_x, bias_x), 3)
    reset_h, update_h, candidate_h = _chunk_columns(functional.linear(h, weight_h, bias_h), 3)
    candidate = (candidate_x + (reset_x + reset_h).sigmoid() * candidate_h).tanh()
    return candidate + (update_x + update_h).sigmoid() * (h - candidate)


class _Substitutions(TorchFunctionMode):
    """Replaces the torch functions whose own export Unity cannot run, or runs incorrectly."""

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        match None if kwargs else getattr(func, "__name__", ""), args:
            case "lstm_cell", _:  # not every backend has LSTM, and none has GRU
                return _run_lstm_cell(*args)
            case "gru_cell", _:
                return _run_gru_cell(*args)
            # These two would export as Split: see `split_columns`.
            case "chunk", [x, count, -1] if x.shape[-1] % count == 0:
                return _chunk_columns(x, count)
            case "unbind", [x]:
                return tuple(x[index] for index in range(x.shape[0]))
            case "to", [x, torch.dtype() as dtype] if x.dtype == dtype:
                return x  # a Cast would hide that a layer's weights are constants
            case "unflatten", [x, axis, sizes]:  # its export makes the batch size a constant
                axis %= x.ndim
                return x.reshape(*x.shape[:axis], *sizes, *x.shape[axis + 1 :])
        return func(*args, **kwargs or {})


class _ValueReadGuard(TorchFunctionMode):
    """Raises if a tensor's value is read into Python, because a trace records it as a constant."""

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        function_name = getattr(func, "__name__", "")
        require(
            function_name not in _VALUE_READ_METHODS,
            f"it reads a tensor's value in Python (Tensor.{function_name})",
        )
        return func(*args, **kwargs or {})
