"""An env: agents on a ring must meet."""

from collections.abc import Sequence

import torch
from torch import Tensor

from marlkit import Count, Env, Role, TeamSpec, TimeStep, checked


class Rendezvous(Env):
    """Agents move left, stay or move right. Each observes the occupied cells, relative to its own.

    Every agent receives reward 1 when all occupy the same cell, which terminates the episode.
    """

    saved = ("position", "step_count", "generator")  # all mutable state, for checkpoints

    @checked
    def __init__(
        self, num_envs: Count, agents: Count = 3, cells: Count = 9, max_steps: Count = 10
    ) -> None:
        walker = Role("walker", sensors=(cells,), branches=(3,))
        self.teams = (TeamSpec((walker,) * agents, agent_state_size=cells, stat_names=("met",)),)
        self.num_envs = num_envs
        self.cells = cells
        self.max_steps = max_steps
        self.generator = torch.Generator()
        self.reset(seed=0)

    def reset(self, seed: int) -> None:
        self.generator.manual_seed(seed)
        self.position = self._sample_positions()
        self.step_count = torch.zeros(self.num_envs, dtype=torch.int64)

    def step(self, actions: Sequence[Tensor]) -> None:
        ended = self._have_agents_met() | (
            self.step_count == self.max_steps
        )  # these envs reset and ignore `actions`
        moved = (self.position + actions[0] - 1) % self.cells
        self.position = torch.where(ended[:, None], self._sample_positions(), moved)
        self.step_count = torch.where(ended, 0, self.step_count + 1)

    def observe(self) -> Sequence[TimeStep]:
        view = TimeStep.allocate(self.teams[0], self.num_envs)
        offsets = (self.position[:, None, :] - self.position[:, :, None]) % self.cells  # [B, N, N]
        view.obs.scatter_(-1, offsets, 1.0)
        view.state[:] = view.obs.flatten(1)
        met = self._have_agents_met()
        view.reward[:] = view.stats[:] = met[:, None]
        view.first[:] = self.step_count == 0
        view.terminated[:] = met
        view.last[:] = met | (self.step_count == self.max_steps)
        return (view,)

    def _have_agents_met(self) -> Tensor:
        return (self.position == self.position[:, :1]).all(-1) & (self.step_count > 0)

    def _sample_positions(self) -> Tensor:
        shape = (self.num_envs, self.teams[0].num_agents)
        return torch.randint(self.cells, shape, generator=self.generator)
