"""LSTM and GRU cells on the CPU: one matrix product and one numba kernel for each time step.

`marlkit.networks.recurrent` defines what they compute. Axes: T steps, R rows, W width, H memory.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.autograd.graph import increment_version

from marlkit.runtime.precision import compute_dtype

_MIN_BLOCKED_ROW_COUNT = 256  # with fewer rows, skipping the zeros saves only microseconds


def run_step(cell: nn.RNNBase, inputs: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
    """Without gradients, map `inputs` [R, W] and `memory` [R, H] to outputs and the next memory."""
    keep = torch.ones(1, len(inputs))
    outputs, rows, _ = _run_forward(cell.mode, inputs[None], memory, keep, *_merge_weights(cell))
    return outputs[0], rows[1, :, cell.hidden_size :]


def run_sequence(
    cell: nn.RNNBase, inputs: Tensor, memory: Tensor, first: Tensor
) -> tuple[Tensor, Tensor]:
    """Return outputs [T, R, W], and the detached memory [R, H] before the last step."""
    keep = (~first).float().roll(-1, 0)
    arguments = cell.mode, inputs, memory * ~first[0, :, None], keep, *_merge_weights(cell)
    if torch.is_grad_enabled():
        outputs, rows = _Unroll.apply(*arguments)
    else:
        outputs, rows, _ = _run_forward(*arguments)
    return outputs, rows[(len(inputs) - 1) % len(rows), :, cell.hidden_size :].clone()


def _merge_weights(cell: nn.RNNBase) -> tuple[Tensor, Tensor]:
    """Return one weight [4W, 2W] and bias [4W] that map (input, hidden state) to all the gates."""
    weights: list[Tensor] = list(cell.parameters())
    input_weight, hidden_weight, input_bias, hidden_bias = weights
    if cell.mode == "GRU":  # the candidate's two terms stay separate, as the first and last blocks
        rolled_weights = (weight.roll(cell.hidden_size, 0) for weight in weights[::2])
        input_weight, input_bias = (_insert_zero_block(weight, 3) for weight in rolled_weights)
        hidden_weight, hidden_bias = (_insert_zero_block(weight, 0) for weight in weights[1::2])
    weight = torch.cat([input_weight, hidden_weight], dim=1)
    return weight.to(compute_dtype()), input_bias + hidden_bias


def _insert_zero_block(three_blocks: Tensor, index: int) -> Tensor:
    blocks = list(three_blocks.chunk(3))
    blocks.insert(index, torch.zeros_like(blocks[0]))
    return torch.cat(blocks)


def _list_blocks(mode: str, weight: Tensor, row_count: int) -> list[tuple[slice, slice]]:
    """Return the (gates, features) indices of blocks that cover the nonzero merged `weight`.

    A quarter of a GRU's is zero, and skipping that saves time in a large float32 product. Blocks do
    not share gates. The first has all the features, and the others have one half each.
    """
    if mode == "LSTM" or weight.dtype != torch.float32 or row_count < _MIN_BLOCKED_ROW_COUNT:
        return [(slice(None), slice(None))]
    width = len(weight) // 4
    return [
        (slice(width, 3 * width), slice(None)),
        (slice(width), slice(width)),
        (slice(3 * width, None), slice(width, None)),
    ]


def _to_numpy(tensor: Tensor) -> Any:
    return (tensor.view(torch.int16) if tensor.dtype == torch.bfloat16 else tensor).numpy()


def _run_forward(
    mode: str,
    inputs: Tensor,
    memory: Tensor,
    keep: Tensor,
    weight: Tensor,
    bias: Tensor,
    record: bool = False,
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the outputs, each step's concatenated (input, memory) row, and the gates.

    Unless `record` is true, rows and gates are ring buffers, so that they stay in cache.
    """
    from marlkit.networks.cpu import gates as kernels  # numba is slow to import

    step_count, row_count, width = inputs.shape
    inputs, slot_count = inputs.detach().contiguous(), step_count if record else 1
    rows = inputs.new_empty(slot_count + 1, row_count, width + memory.shape[-1])
    gates = inputs.new_empty(slot_count, row_count, 4 * width)
    outputs = inputs.new_empty(inputs.shape)
    rows[0, :, width:] = memory

    forward_kernel = kernels.run_lstm_forward if mode == "LSTM" else kernels.run_gru_forward
    products = [
        (
            rows[..., : 2 * width][..., features].unbind(),
            weight[block, features].T,
            gates[..., block].unbind(),
        )
        for block, features in _list_blocks(mode, weight, row_count)
    ]
    arrays = map(_to_numpy, (bias.detach(), inputs, rows, gates, keep, outputs))
    bias_array, input_array, row_array, gate_array, keep_array, output_array = arrays
    for time_index in range(step_count):
        index, next_index, slot = (
            time_index % len(rows),
            (time_index + 1) % len(rows),
            time_index % slot_count,
        )
        kernels.copy_inputs(input_array[time_index], row_array[index])
        for merged_rows, block_weight, gate_slots in products:
            torch.mm(merged_rows[index], block_weight, out=gate_slots[slot])
        forward_kernel(
            *(bias_array, gate_array[slot], row_array[index]),
            *(keep_array[time_index], row_array[next_index], output_array[time_index]),
        )
    return outputs, rows, gates


class _Unroll(torch.autograd.Function):
    """Backpropagation through time, to the inputs and the weights but not the initial memory."""

    @staticmethod
    def forward(
        ctx: Any, mode: str, inputs: Tensor, memory: Tensor, keep: Tensor, *weights: Tensor
    ) -> tuple[Tensor, Tensor]:
        weight, bias = weights
        outputs, rows, gates = _run_forward(mode, inputs, memory, keep, weight, bias, record=True)
        ctx.mode = mode
        ctx.save_for_backward(rows, gates, keep, weight)
        ctx.mark_non_differentiable(rows)
        ctx.set_materialize_grads(False)
        return outputs, rows

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_outputs: Tensor, _: None) -> tuple[Tensor | None, ...]:
        from marlkit.networks.cpu import gates as kernels

        rows, gates, keep, weight = ctx.saved_tensors
        step_count, row_count, width = d_outputs.shape
        increment_version(gates)  # `gates` is overwritten, so a second backward pass must fail
        d_merged, d_inputs = gates.new_zeros(row_count, 2 * width), gates.new_empty(d_outputs.shape)
        d_bias, carry = torch.zeros(4 * width), torch.zeros(row_count, width).numpy()

        backward_kernel = (
            kernels.run_lstm_backward if ctx.mode == "LSTM" else kernels.run_gru_backward
        )
        arrays = list(map(_to_numpy, (gates, rows, keep, d_outputs.contiguous(), d_inputs)))
        d_row, d_bias_array = _to_numpy(d_merged), d_bias.numpy()
        blocks = _list_blocks(ctx.mode, weight, row_count)
        products = [
            (gates[..., block].unbind(), weight[block, features], d_merged[:, features])
            for block, features in blocks
        ]
        for time_index in reversed(range(step_count)):
            step_gates, row, step_keep, d_output, d_input = (array[time_index] for array in arrays)
            backward_kernel(step_gates, row, step_keep, d_row, d_output, carry)
            for block_index, (d_gates, block_weight, d_features) in enumerate(products):
                d_features.addmm_(d_gates[time_index], block_weight, beta=min(block_index, 1))
            kernels.accumulate_gradients(step_gates, d_row, d_output, d_input, d_bias_array)

        flat_gates, flat_rows = gates.flatten(0, 1), rows[:-1, :, : 2 * width].flatten(0, 1)
        d_weight = torch.zeros_like(weight)
        for block, features in blocks:
            torch.mm(flat_gates[:, block].T, flat_rows[:, features], out=d_weight[block, features])
        return None, d_inputs, None, None, d_weight, d_bias
