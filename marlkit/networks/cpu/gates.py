"""Numba kernels for the gates of an LSTM and a GRU, and for their gradients.

Each kernel computes one time step for R rows of width W. A row of `gates` has four blocks of W, and
a row of `rows` or `next_rows` holds the input, then the memory. `continuation_mask` is 0 where the
next step starts an episode, and 1 elsewhere. An output is the input plus the new hidden state. A
backward kernel overwrites `gates` with the gradient of their pre-activations. numpy has no
bfloat16, so such arrays are passed as int16.
"""

# numba's extension API has no type hints.
# mypy: allow-untyped-calls, allow-untyped-decorators

from typing import Any

import numba
import numpy as np
from numba import extending, types
from numpy.typing import NDArray

from marlkit.runtime.compilation import enable_disk_cache

Array = NDArray[Any]

# Nothing here allocates, and without numba's runtime an array view costs no reference count.
_JIT_OPTIONS: dict[str, Any] = {
    "error_model": "numpy",
    "fastmath": {"contract"},
    "no_cfunc_wrapper": True,
    "_nrt": False,
}
_jit: Any = numba.njit
intrinsic: Any = extending.intrinsic
compile_inline = _jit(forceinline=True, no_cpython_wrapper=True, **_JIT_OPTIONS)


def compile_kernel(function: Any) -> Any:
    return enable_disk_cache(_jit(nogil=True, **_JIT_OPTIONS)(function))


HALF, ONE = np.float32(0.5), np.float32(1)
# Lambert's continued fraction for tanh, to eleven terms, is within 1e-6 up to _TANH_INPUT_LIMIT.
_TANH_NUMERATOR = tuple(np.float32(c) for c in (1, 2145, 675675, 64324260, 1964187225, 13749310575))
_TANH_DENOMINATOR = tuple(
    np.float32(c) for c in (66, 45045, 7567560, 413513100, 6547290750, 13749310575)
)
_TANH_INPUT_LIMIT = np.float32(7.6)


@intrinsic
def to_float32(typing_context: Any, element_type: Any) -> Any:
    """Convert an array element to float32. A bfloat16 is a float32's upper 16 bits."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if element_type == types.float32:
            return arguments[0]
        bits = builder.zext(arguments[0], context.get_value_type(types.int32))
        return builder.bitcast(
            builder.shl(bits, bits.type(16)), context.get_value_type(types.float32)
        )

    return types.float32(element_type), generate_code


@intrinsic
def to_storage_dtype(typing_context: Any, array: Any, value: Any) -> Any:
    """Convert the float32 `value` to the element type of `array`, rounding to nearest."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if array.dtype == types.float32:
            return arguments[1]
        bits = builder.bitcast(arguments[1], context.get_value_type(types.int32))
        upper_bits = builder.lshr(builder.add(bits, bits.type(0x8000)), bits.type(16))
        return builder.trunc(upper_bits, context.get_value_type(types.int16))

    return array.dtype(array, types.float32), generate_code


@compile_inline
def tanh(x: Any) -> Any:
    x = _TANH_INPUT_LIMIT if x > _TANH_INPUT_LIMIT else x
    x = -_TANH_INPUT_LIMIT if x < -_TANH_INPUT_LIMIT else x
    square, numerator, denominator = x * x, _TANH_NUMERATOR[0], _TANH_DENOMINATOR[0]
    for term in range(1, len(_TANH_NUMERATOR)):
        numerator, denominator = (
            numerator * square + _TANH_NUMERATOR[term],
            denominator * square + _TANH_DENOMINATOR[term],
        )
    return x * numerator / denominator


@compile_inline
def sigmoid(x: Any) -> Any:
    return HALF + HALF * tanh(HALF * x)


@compile_inline
def split_gates(row: Array, width: int) -> tuple[Array, Array, Array, Array]:
    return row[:width], row[width:], row[2 * width :], row[3 * width :]


@compile_kernel
def apply_tanh(values: Array) -> None:
    """tanh in place, over a flat array of float32."""
    for index in range(len(values)):
        values[index] = tanh(values[index])


@compile_kernel
def copy_inputs(inputs: Array, rows: Array) -> None:
    """Copy each input into the start of its row, so that one product computes all the gates."""
    for row in range(len(inputs)):
        step_input, merged_row = inputs[row], rows[row]
        for unit in range(len(step_input)):
            merged_row[unit] = step_input[unit]


@compile_kernel
def accumulate_gradients(
    d_gates: Array, d_rows: Array, d_outputs: Array, d_inputs: Array, d_bias: Array
) -> None:
    """Sum the gate and skip paths into `d_inputs`, and add the gate gradients to `d_bias`."""
    for row in range(len(d_gates)):
        d_via_gates, d_via_skip, d_input, d_gate = (
            d_rows[row],
            d_outputs[row],
            d_inputs[row],
            d_gates[row],
        )
        for unit in range(len(d_input)):
            d_input[unit] = to_storage_dtype(
                d_inputs, to_float32(d_via_gates[unit]) + to_float32(d_via_skip[unit])
            )
        for unit in range(len(d_bias)):
            d_bias[unit] += to_float32(d_gate[unit])


@compile_kernel
def run_lstm_forward(
    bias: Array,
    gates: Array,
    rows: Array,
    continuation_mask: Array,
    next_rows: Array,
    outputs: Array,
) -> None:
    """c' = f c + i g and h' = o tanh(c'). On exit `gates` holds i, f, g and o."""
    width = outputs.shape[1]
    bias_i, bias_f, bias_g, bias_o = split_gates(bias, width)
    for row in range(len(gates)):
        i, f, g, o = split_gates(gates[row], width)
        step_input, cell, output, mask_value = (
            rows[row],
            rows[row, 2 * width :],
            outputs[row],
            continuation_mask[row],
        )
        _, next_hidden, next_cell, _ = split_gates(next_rows[row], width)
        for unit in range(width):
            i[unit] = to_storage_dtype(gates, sigmoid(to_float32(i[unit]) + bias_i[unit]))
            f[unit] = to_storage_dtype(gates, sigmoid(to_float32(f[unit]) + bias_f[unit]))
        for unit in range(width):
            g[unit] = to_storage_dtype(gates, tanh(to_float32(g[unit]) + bias_g[unit]))
            o[unit] = to_storage_dtype(gates, sigmoid(to_float32(o[unit]) + bias_o[unit]))
        for unit in range(width):
            c = to_float32(f[unit]) * to_float32(cell[unit]) + to_float32(i[unit]) * to_float32(
                g[unit]
            )
            h = to_float32(o[unit]) * tanh(c)
            output[unit] = to_storage_dtype(outputs, to_float32(step_input[unit]) + h)
            next_hidden[unit], next_cell[unit] = (
                to_storage_dtype(next_rows, mask_value * h),
                to_storage_dtype(next_rows, mask_value * c),
            )


@compile_kernel
def run_lstm_backward(
    gates: Array,
    rows: Array,
    continuation_mask: Array,
    d_next_rows: Array,
    d_outputs: Array,
    d_carried_state: Array,
) -> None:
    """`d_carried_state` is the cell state's gradient, which bypasses the weights."""
    width = d_outputs.shape[1]
    for row in range(len(gates)):
        i, f, g, o = split_gates(gates[row], width)
        cell, d_hidden, d_output = (
            rows[row, 2 * width :],
            d_next_rows[row, width:],
            d_outputs[row],
        )
        d_cell, mask_value = d_carried_state[row], continuation_mask[row]
        for unit in range(width):
            cell_tanh = tanh(
                to_float32(f[unit]) * to_float32(cell[unit])
                + to_float32(i[unit]) * to_float32(g[unit])
            )
            d_h, output_gate = (
                to_float32(d_output[unit]) + mask_value * to_float32(d_hidden[unit]),
                to_float32(o[unit]),
            )
            d_cell[unit] = mask_value * d_cell[unit] + d_h * output_gate * (
                ONE - cell_tanh * cell_tanh
            )
            o[unit] = to_storage_dtype(gates, d_h * cell_tanh * output_gate * (ONE - output_gate))
        for unit in range(width):
            d_c, input_gate, forget_gate, candidate = (
                d_cell[unit],
                to_float32(i[unit]),
                to_float32(f[unit]),
                to_float32(g[unit]),
            )
            f[unit] = to_storage_dtype(
                gates, d_c * to_float32(cell[unit]) * forget_gate * (ONE - forget_gate)
            )
            i[unit] = to_storage_dtype(gates, d_c * candidate * input_gate * (ONE - input_gate))
            g[unit] = to_storage_dtype(gates, d_c * input_gate * (ONE - candidate * candidate))
            d_cell[unit] = d_c * forget_gate


@compile_kernel
def run_gru_forward(
    bias: Array,
    gates: Array,
    rows: Array,
    continuation_mask: Array,
    next_rows: Array,
    outputs: Array,
) -> None:
    """n = tanh(x + r m) and h' = n + z (h - n), with x from the input and m from the memory.

    `gates` holds x, r, z and m on entry, and n, r, z and m on exit.
    """
    width = outputs.shape[1]
    bias_x, bias_r, bias_z, bias_m = split_gates(bias, width)
    for row in range(len(gates)):
        n, r, z, m = split_gates(gates[row], width)
        hidden, next_hidden = rows[row, width:], next_rows[row, width:]
        step_input, output, mask_value = rows[row], outputs[row], continuation_mask[row]
        for unit in range(width):
            r[unit] = to_storage_dtype(gates, sigmoid(to_float32(r[unit]) + bias_r[unit]))
            z[unit] = to_storage_dtype(gates, sigmoid(to_float32(z[unit]) + bias_z[unit]))
            m[unit] = to_storage_dtype(gates, to_float32(m[unit]) + bias_m[unit])
        for unit in range(width):
            candidate = tanh(
                to_float32(n[unit]) + bias_x[unit] + to_float32(r[unit]) * to_float32(m[unit])
            )
            h = candidate + to_float32(z[unit]) * (to_float32(hidden[unit]) - candidate)
            n[unit], output[unit] = (
                to_storage_dtype(gates, candidate),
                to_storage_dtype(outputs, to_float32(step_input[unit]) + h),
            )
            next_hidden[unit] = to_storage_dtype(next_rows, mask_value * h)


@compile_kernel
def run_gru_backward(
    gates: Array,
    rows: Array,
    continuation_mask: Array,
    d_next_rows: Array,
    d_outputs: Array,
    d_carried_state: Array,
) -> None:
    """`d_carried_state` is the term of the memory's gradient that bypasses the weights."""
    width = d_outputs.shape[1]
    for row in range(len(gates)):
        n, r, z, m = split_gates(gates[row], width)
        hidden, d_hidden, d_output = rows[row, width:], d_next_rows[row, width:], d_outputs[row]
        d_h, mask_value = d_carried_state[row], continuation_mask[row]
        for unit in range(width):
            d_h[unit] = to_float32(d_output[unit]) + mask_value * (
                to_float32(d_hidden[unit]) + d_h[unit]
            )
        for unit in range(width):
            reset_gate, update_gate, candidate = (
                to_float32(r[unit]),
                to_float32(z[unit]),
                to_float32(n[unit]),
            )
            d_candidate = d_h[unit] * (ONE - update_gate) * (ONE - candidate * candidate)
            hidden_minus_candidate = to_float32(hidden[unit]) - candidate
            z[unit] = to_storage_dtype(
                gates, d_h[unit] * hidden_minus_candidate * update_gate * (ONE - update_gate)
            )
            r[unit] = to_storage_dtype(
                gates, d_candidate * to_float32(m[unit]) * reset_gate * (ONE - reset_gate)
            )
            n[unit], m[unit] = (
                to_storage_dtype(gates, d_candidate),
                to_storage_dtype(gates, d_candidate * reset_gate),
            )
            d_h[unit] *= update_gate
