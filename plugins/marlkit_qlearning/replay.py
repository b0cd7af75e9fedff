"""A ring buffer of past sequences."""

from typing import Any

import torch
from torch import Tensor

from marlkit import Rollout, Stateful, require, require_memory

_DEFAULT_MEGABYTES = 200.0
_MIN_DEFAULT_ROLLOUT_COUNT = 2


class ReplayBuffer(Stateful):
    """Stores each env's column of a rollout as one sequence, with its initial hidden state.

    The buffer allocates at most `megabytes` on `device`, and omits fields unused by Q-learning.
    If `megabytes` is None, it allocates 200 MB, or enough for two rollouts if that is more.
    """

    def __init__(
        self, megabytes: float | None, keep_state: bool, device: torch.device | None = None
    ) -> None:
        if megabytes is not None:
            require_memory(megabytes * 1e6, f"replay_megabytes={megabytes:,.0f}", device)
        self.megabytes = megabytes
        self.keep_state = keep_state
        self.device = device or torch.device("cpu")
        self.fields: list[Tensor] = []  # [capacity, T+1, ...], so that a sequence is contiguous
        self.added_count = 0

    @property
    def capacity(self) -> int:
        return len(self.fields[0]) if self.fields else 0

    def __len__(self) -> int:
        return min(self.added_count, self.capacity)

    def add(self, rollout: Rollout) -> None:
        sequences = [field.transpose(0, 1) for field in self._drop_unused_fields(rollout).tensors()]
        sequence_count = len(sequences[0])
        if not self.fields:
            self._allocate_fields(sequences, _MIN_DEFAULT_ROLLOUT_COUNT * sequence_count)
        start_index = self.added_count % self.capacity
        count_before_wrap = min(sequence_count, self.capacity - start_index)
        for field, new_sequences in zip(self.fields, sequences, strict=True):
            field[start_index : start_index + count_before_wrap] = new_sequences[:count_before_wrap]
            field[: sequence_count - count_before_wrap] = new_sequences[count_before_wrap:]
        self.added_count += sequence_count

    def sample(self, sequence_count: int, generator: torch.Generator) -> Rollout:
        """Return `sequence_count` sequences, sampled uniformly with replacement."""
        sequence_indices = torch.randint(len(self), (sequence_count,), generator=generator)
        sequence_indices = sequence_indices.to(self.device, non_blocking=True)
        fields = [field.index_select(0, sequence_indices).transpose(0, 1) for field in self.fields]
        return Rollout.from_tensors([field.contiguous() for field in fields])

    def _drop_unused_fields(self, rollout: Rollout) -> Rollout:
        steps = rollout.steps._replace(stats=rollout.steps.stats[..., :0])
        if not self.keep_state:
            steps = steps._replace(state=steps.state[..., :0])
        return rollout._replace(
            steps=steps, probs=rollout.probs[..., :0], memory=rollout.memory[:1]
        )

    def _allocate_fields(self, template_fields: list[Tensor], min_default_capacity: int) -> None:
        """Allocate at least as many sequences as `template_fields` has, with the same shapes."""
        min_capacity = len(template_fields[0])
        sequence_bytes = sum(
            field.shape[1:].numel() * field.element_size() for field in template_fields
        )
        capacity = int((self.megabytes or _DEFAULT_MEGABYTES) * 1e6 // sequence_bytes)
        if self.megabytes is None:
            capacity = max(capacity, min_default_capacity)
            require_memory(capacity * sequence_bytes, "The replay buffer", self.device)
        else:
            require(
                capacity >= min_capacity,
                f"replay_megabytes={self.megabytes:g} is smaller than one rollout "
                f"({min_capacity * sequence_bytes / 1e6:.3g} MB). Increase it, or decrease "
                "num_envs or chunk_length",
            )
        self.fields = [
            field.new_empty(capacity, *field.shape[1:], device=self.device)
            for field in template_fields
        ]

    def state_dict(self) -> dict[str, Any]:
        # Clone a partial slice, since torch would save the whole underlying storage.
        sequence_count = len(self)
        filled_fields = [
            field if sequence_count == len(field) else field[:sequence_count].clone()
            for field in self.fields
        ]
        return {"filled": filled_fields, "added": self.added_count, "capacity": self.capacity}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.fields, self.added_count = [], state["added"]
        if filled_fields := state["filled"]:
            self._allocate_fields(filled_fields, state.get("capacity", len(filled_fields[0])))
            for field, saved_field in zip(self.fields, filled_fields, strict=True):
                field[: len(saved_field)] = saved_field
