"""Accumulating the returns and lengths of episodes."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from marlkit.data import TeamSpec, TimeStep
from marlkit.state import Stateful

Columns = dict[str, NDArray[np.float64]]


class EpisodeStatistics(Stateful):
    """Tracks one team's episodes in the first `num_envs` envs of the rows that it receives.

    Evaluation calls `add` for each row and `pop_completed` for per-episode values. Training calls
    `sum_completed` for each rollout, which has static shapes and reads nothing on the host.
    """

    saved = ("returns", "lengths")

    def __init__(self, team: TeamSpec, num_envs: int) -> None:
        self.returns = torch.zeros(num_envs, team.num_agents, dtype=torch.float64)
        self.lengths = torch.zeros(num_envs, dtype=torch.float64)
        self.stat_names = team.stat_names
        self.slots_by_role = team.slots_by_role if len(team.slots_by_role) > 1 else {}
        self._completed: list[Tensor] = []

    def add(self, view: TimeStep) -> None:
        """Accumulate one row [B, ...] on the CPU, and record the episodes that end on it."""
        statistics_table, last = self._accumulate_rows(view.map(lambda field: field[None]))
        if last.any():
            self._completed.append(statistics_table[last])

    def pop_completed(self) -> Columns:
        """Return each statistic for each episode that `add` has recorded since the last call."""
        column_count = 1 + self.returns.shape[1] + len(self.stat_names)
        statistics_table = torch.cat([self.returns.new_empty(0, column_count), *self._completed])
        self._completed = []
        return {
            name: column.numpy() for name, column in self._name_columns(statistics_table).items()
        }

    def sum_completed(self, steps: TimeStep) -> tuple[dict[str, Tensor], Tensor]:
        """Accumulate rows [T, B, ...]. Return sums over the episodes that end, and their count."""
        statistics_table, last = self._accumulate_rows(steps)
        sums = statistics_table.where(last[..., None], 0.0).sum((0, 1))
        return self._name_columns(sums), last.count_nonzero()

    def _accumulate_rows(self, steps: TimeStep) -> tuple[Tensor, Tensor]:
        """Return each row's length, agent returns and env statistics so far, and `last` [T, B]."""
        env_count = len(self.lengths)
        first, last = steps.first[:, :env_count], steps.last[:, :env_count]
        dtype = torch.float32 if last.is_mps else torch.float64  # MPS has no float64
        running_totals = torch.cat([self.lengths[:, None], self.returns], dim=1).to(
            last.device, dtype
        )
        increments = torch.cat([~first[..., None], steps.reward[:, :env_count]], dim=-1).to(dtype)
        cumulative_rows = []
        for increment, continuation_mask in zip(
            increments, (~last[..., None]).to(dtype), strict=True
        ):
            cumulative_rows.append(running_totals + increment)
            running_totals = cumulative_rows[-1] * continuation_mask
        self.lengths, self.returns = running_totals[:, 0], running_totals[:, 1:]
        return torch.cat([torch.stack(cumulative_rows), steps.stats[:, :env_count]], dim=-1), last

    def _name_columns(self, statistics_table: Tensor) -> dict[str, Tensor]:
        length, *columns = statistics_table.unbind(-1)
        returns, stats = columns[: self.returns.shape[1]], columns[self.returns.shape[1] :]
        return {
            "return": torch.stack(returns).mean(0),
            "length": length,
            **dict(zip(self.stat_names, stats, strict=True)),
            **{
                f"return/{role.name}": torch.stack([returns[slot] for slot in slots]).mean(0)
                for role, slots in self.slots_by_role.items()
            },
        }
