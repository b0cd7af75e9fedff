"""Target networks: delayed copies that keep bootstrapped regression targets stable."""

import copy
from typing import ClassVar

import torch
from torch import nn

from marlkit.state import Stateful
from marlkit.validation import Count, Fraction


class TargetNetwork[M: nn.Module](Stateful):
    """A copy of `source` that moves the fraction `rate` towards it, every `interval` updates."""

    saved = ("module", "update_count")
    previous_keys: ClassVar[dict[str, str]] = {"update_count": "updates"}

    def __init__(self, source: M, interval: Count, rate: Fraction) -> None:
        self.source = source
        self.module = copy.deepcopy(source).requires_grad_(False).eval()
        self.interval = interval
        self.rate = rate
        self.update_count = 0

    @torch.no_grad()
    def update_weights(self) -> None:
        """Call after each gradient step on `source`. Buffers are copied, not interpolated."""
        self.update_count += 1
        if self.update_count % self.interval == 0:
            weights, source_weights = self.module.parameters(), self.source.parameters()
            for weight, source_weight in zip(weights, source_weights, strict=True):
                weight.lerp_(source_weight, self.rate)
            self.copy_buffers()

    def copy_buffers(self) -> None:
        """Copy the buffers of `source`, such as its normalisation statistics."""
        for buffer, source_buffer in zip(self.module.buffers(), self.source.buffers(), strict=True):
            buffer.copy_(source_buffer)
