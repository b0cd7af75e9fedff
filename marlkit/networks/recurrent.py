"""An LSTM or GRU layer with a skip connection, whose hidden state is an argument.

Axes: T steps, R rows, W width, H memory.
"""

from typing import Literal

import torch
from torch import Tensor, nn

from marlkit.networks.cpu import recurrent as fast_path
from marlkit.networks.cpu.switches import is_enabled
from marlkit.runtime.precision import compute_dtype

Cell = Literal["lstm", "gru"]


class Recurrent(nn.Module):
    """Outputs its input plus the cell's hidden state. An LSTM's memory is (hidden, cell state)."""

    def __init__(self, cell: Cell, width: int) -> None:
        super().__init__()
        self.cell = cell
        self.width = width
        self.weights = nn.LSTM(width, width) if cell == "lstm" else nn.GRU(width, width)
        self.memory_size = 2 * width if cell == "lstm" else width

    def step(self, inputs: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        """Map `inputs` [R, W] and `memory` [R, H] to outputs [R, W] and the next memory."""
        inputs = inputs.to(compute_dtype())
        if inputs.is_cpu and not torch.is_grad_enabled() and is_enabled("recurrent"):
            return fast_path.run_step(self.weights, inputs, memory)
        weights = [weight.to(inputs.dtype) for weight in self.weights.parameters()]
        memory = memory.to(inputs.dtype)
        if self.cell == "lstm":
            memory = torch.cat(torch.lstm_cell(inputs, memory.chunk(2, -1), *weights), dim=-1)
        else:
            memory = torch.gru_cell(inputs, memory, *weights)
        return inputs + memory[:, : self.width], memory

    def forward(self, inputs: Tensor, memory: Tensor, first: Tensor) -> tuple[Tensor, Tensor]:
        """Run over `inputs` [T, R, W] from `memory` [R, H], zeroing it where `first` [T, R].

        Returns outputs [T, R, W], and the detached memory before the last step. Consecutive
        rollouts share that row, so it is the next rollout's initial memory.
        """
        inputs = inputs.to(compute_dtype())
        # The fast path computes no gradient for the initial memory.
        if inputs.is_cpu and not memory.requires_grad and is_enabled("recurrent"):
            return fast_path.run_sequence(self.weights, inputs, memory, first)
        outputs = []
        for row, is_first in zip(inputs, first, strict=True):
            previous_memory = memory * ~is_first[:, None]
            output, memory = self.step(row, previous_memory)
            outputs.append(output)
        return torch.stack(outputs), previous_memory.detach()
