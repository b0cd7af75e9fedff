"""torch implementations of the ONNX operators used by ML-Agents' and marlkit's exports.

Each takes the node's inputs by position and its attributes by name. Later opsets changed some
attributes to inputs, so an integer list may also be a tensor.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from onnx import TensorProto
from torch import Tensor

from marlkit import compute_dtype, has_onednn, require

Integers = Tensor | Sequence[int]
DTYPES = {
    TensorProto.BOOL: torch.bool,
    TensorProto.DOUBLE: torch.float64,
    TensorProto.FLOAT: torch.float32,
    TensorProto.INT32: torch.int32,
    TensorProto.INT64: torch.int64,
}


class Linear:
    """A linear layer with constant weights [out, in], optionally followed by SiLU."""

    def __init__(self, weight: Tensor, bias: Tensor, silu: bool) -> None:
        self.weight, self.bias, self.silu = weight, bias, silu
        self._kernels: dict[torch.dtype, Callable[[Tensor], Tensor]] = {}

    def __call__(self, x: Tensor) -> Tensor:
        dtype = compute_dtype()
        if dtype not in self._kernels:
            self._kernels[dtype] = self._build_kernel(dtype)
        return self._kernels[dtype](x.to(dtype))

    def _build_kernel(self, dtype: torch.dtype) -> Callable[[Tensor], Tensor]:
        weight, bias = self.weight.to(dtype), self.bias.to(dtype)
        if not has_onednn(dtype):
            activation = torch.nn.SiLU() if self.silu else torch.nn.Identity()
            return lambda x: activation(torch.nn.functional.linear(x, weight, bias))
        # oneDNN uses prepacked weights, and fuses SiLU into the matrix product.
        packed_weight = torch.ops.mkldnn._reorder_linear_weight(weight)
        fused_linear = torch.ops.mkldnn._linear_pointwise.default
        return lambda x: fused_linear(
            x, packed_weight, bias, "swish" if self.silu else "none", [], ""
        )


def _to_integers(values: Integers) -> list[int]:
    return values.tolist() if isinstance(values, Tensor) else list(values)


def _run_lstm(
    x: Tensor, w: Tensor, r: Tensor, b: Tensor, _: None, h: Tensor, c: Tensor, hidden_size: int
) -> tuple[Tensor, Tensor, Tensor]:
    require(len(x) == len(w) == 1, "its LSTM must be unidirectional with sequence length 1")
    dtype = compute_dtype()
    # Legacy files pass the state batch-first, which violates the ONNX specification.
    h, c = h.reshape(-1, hidden_size), c.reshape(-1, hidden_size)
    gates = torch.addmm(b.view(2, -1).sum(0).to(dtype), x[0].to(dtype), w[0].T.to(dtype))
    gates = gates.addmm_(h.to(dtype), r[0].T.to(dtype)).float()
    input_gate, output_gate, forget_gate, candidate = gates.chunk(4, dim=1)
    c = forget_gate.sigmoid() * c + input_gate.sigmoid() * candidate.tanh()
    h = output_gate.sigmoid() * c.tanh()
    return h[None, None], h[None], c[None]


def _run_gemm(a: Tensor, b: Tensor, c: Tensor | float = 0.0, **attributes: float) -> Tensor:
    a, b = (a.T if attributes.get("transA") else a), (b.T if attributes.get("transB") else b)
    return attributes.get("alpha", 1.0) * a.float() @ b.float() + attributes.get("beta", 1.0) * c


def _get_padding(pads: Sequence[int]) -> list[int]:
    """Convert `pads`, which lists every axis's start and then every axis's end, to torch's form."""
    padding = pads[: len(pads) // 2]
    require(padding == pads[len(pads) // 2 :], f"its asymmetric padding {pads} is unsupported")
    return list(padding)


def _run_convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    kernel_shape: Sequence[int] = (),
    strides: Sequence[int] = (1,),
    pads: Sequence[int] = (0, 0),
    dilations: Sequence[int] = (1,),
    group: int = 1,
) -> Tensor:
    if x.ndim == 4:  # oneDNN convolves a camera's image about twice as fast in this layout
        x = x.contiguous(memory_format=torch.channels_last)
    padding = _get_padding(pads)
    return torch.convolution(
        x.float(), weight, bias, strides, padding, dilations, False, [0], group
    )


def _run_max_pool(
    x: Tensor,
    kernel_shape: Sequence[int],
    strides: Sequence[int] = (1,),
    pads: Sequence[int] = (0, 0),
    dilations: Sequence[int] = (1,),
    ceil_mode: int = 0,
) -> Tensor:
    # Unity's runtime does not support these two attributes either.
    require(
        len(kernel_shape) == 2 and set(dilations) == {1} and not ceil_mode,
        "its MaxPool must be two-dimensional, without dilations or ceil_mode",
    )
    return torch.max_pool2d(x, list(kernel_shape), list(strides), _get_padding(pads))


def _slice_tensor(
    x: Tensor,
    starts: Integers,
    ends: Integers,
    axes: Integers | None = None,
    steps: Integers | None = None,
) -> Tensor:
    index = [slice(None)] * x.ndim
    for i, axis in enumerate(range(len(starts)) if axes is None else _to_integers(axes)):
        index[axis] = slice(int(starts[i]), int(ends[i]), 1 if steps is None else int(steps[i]))
    return x[tuple(index)]


def _reshape_tensor(x: Tensor, shape: Tensor, allowzero: int = 0) -> Tensor:
    return x.reshape([size or x.shape[axis] for axis, size in enumerate(shape.tolist())])


def _split_tensor(x: Tensor, split: Integers, axis: int = 0) -> tuple[Tensor, ...]:
    return tuple(torch.split(x, _to_integers(split), axis))


def _squeeze_tensor(x: Tensor, axes: Integers | None = None) -> Tensor:
    return x.squeeze() if axes is None else x.squeeze(_to_integers(axes))


def _make_reduction(reduce: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def operator(x: Tensor, axes: Integers | None = None, keepdims: int = 1) -> Tensor:
        return reduce(x, None if axes is None else _to_integers(axes), bool(keepdims))

    return operator


def _divide_tensors(a: Tensor, b: Tensor) -> Tensor:
    return torch.div(a, b, rounding_mode=None if a.is_floating_point() else "trunc")


def _fill_constant(shape: Tensor, value: Tensor | None = None) -> Tensor:
    return (torch.zeros(1) if value is None else value).reshape(()).expand(shape.tolist())


OPERATORS: dict[str, Callable[..., Any]] = {
    "Abs": torch.abs,
    "Add": torch.add,
    "And": torch.logical_and,
    "ArgMax": lambda x, axis=0, keepdims=1, select_last_index=0: x.argmax(axis, bool(keepdims)),
    "Cast": lambda x, to: x.to(DTYPES[to]),
    "Clip": torch.clamp,
    "Concat": lambda *tensors, axis: torch.cat(tensors, axis) if tensors[1:] else tensors[0],
    "Constant": lambda value: value,
    "ConstantOfShape": _fill_constant,
    "Conv": _run_convolution,
    "Div": _divide_tensors,
    "Elu": torch.nn.functional.elu,
    "Equal": torch.eq,
    "Erf": torch.erf,
    "Exp": torch.exp,
    "Expand": lambda x, shape: x.expand(torch.broadcast_shapes(x.shape, shape.tolist())),
    "Flatten": lambda x, axis=1: x.reshape(x.shape[:axis].numel(), -1),
    "Gather": lambda x, indices, axis=0: x[(slice(None),) * (axis % x.ndim) + (indices,)],
    "Gemm": _run_gemm,
    "Greater": torch.gt,
    "Identity": lambda x: x,
    "LSTM": _run_lstm,
    "LeakyRelu": lambda x, alpha=0.01: torch.nn.functional.leaky_relu(x, alpha),
    "Less": torch.lt,
    "Log": torch.log,
    "LogSoftmax": lambda x, axis=-1: x.float().log_softmax(axis),
    "MatMul": lambda a, b: a.float() @ b.float(),
    "Max": lambda *tensors: functools.reduce(torch.maximum, tensors),
    "MaxPool": _run_max_pool,
    "Min": lambda *tensors: functools.reduce(torch.minimum, tensors),
    "Mod": lambda a, b, fmod=0: torch.fmod(a, b) if fmod else torch.remainder(a, b),
    "Mul": torch.mul,
    "Neg": torch.neg,
    "Not": torch.logical_not,
    "Or": torch.logical_or,
    "Pow": torch.pow,
    "Reciprocal": torch.reciprocal,
    "ReduceMax": _make_reduction(lambda x, axes, keepdims: x.amax(axes or (), keepdims)),
    "ReduceMean": _make_reduction(torch.mean),
    "ReduceSum": _make_reduction(torch.sum),
    "Relu": torch.relu,
    "Reshape": _reshape_tensor,
    "Shape": lambda x: torch.tensor(x.shape),
    "Sigmoid": torch.sigmoid,
    "Slice": _slice_tensor,
    "Softmax": lambda x, axis=-1: x.float().softmax(axis),
    "Softplus": torch.nn.functional.softplus,
    "Split": _split_tensor,
    "Sqrt": torch.sqrt,
    "Squeeze": _squeeze_tensor,
    "Sub": torch.sub,
    "Tanh": torch.tanh,
    "Tile": lambda x, repeats: x.repeat(repeats.tolist()),
    "Transpose": lambda x, perm: x.permute(perm),
    "Unsqueeze": lambda x, axes: functools.reduce(torch.unsqueeze, sorted(_to_integers(axes)), x),
    "Where": torch.where,
}
