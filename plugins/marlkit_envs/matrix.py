"""Two-player games with known optimal policies."""

from collections.abc import Sequence
from typing import ClassVar, Literal

import torch
from torch import Tensor

from marlkit import Count, TeamSpec, checked
from marlkit_envs.task import StepLimit, Task, make_agent_roles

TERMINAL_STAGE = -1  # follows a game's last stage


class MatrixGame(Task):
    """A game of stages, each with a payoff matrix that maps the joint action to a shared reward.

    The climbing and penalty games (Claus and Boutilier) repeat one stage until the time limit. In
    the two-step game (the QMIX paper) the first player's first action selects the second stage.
    Both players observe a one-hot of the stage.
    """

    saved = ("stage", "step_count")
    previous_keys: ClassVar = {"step_count": "clock"}

    @checked
    def __init__(
        self,
        num_envs: Count,
        game: Literal["climbing", "penalty", "two_step"] = "climbing",
        penalty: float = -100.0,
        max_steps: StepLimit = 25,
    ) -> None:
        payoffs: dict[str, list[list[list[float]]]] = {
            "climbing": [[[11, -30, 0], [-30, 7, 0], [0, 6, 5]]],
            "penalty": [[[penalty, 0, 10], [0, 2, 0], [10, 0, penalty]]],
            "two_step": [[[0, 0], [0, 0]], [[7, 7], [7, 7]], [[0, 1], [1, 8]]],
        }
        self.payoff = torch.tensor(payoffs[game], dtype=torch.float32)  # [stage, action, action]
        num_stages, num_actions, _ = self.payoff.shape
        self.next_stage = torch.zeros(
            num_stages, num_actions, dtype=torch.int64
        )  # by player 0's action
        if game == "two_step":
            self.next_stage = torch.tensor(
                [[1, 2], [TERMINAL_STAGE, TERMINAL_STAGE], [TERMINAL_STAGE, TERMINAL_STAGE]]
            )

        team = TeamSpec(make_agent_roles(2, num_stages, num_actions), shared_state_size=num_stages)
        super().__init__(team, num_envs)
        self.description = f"The {game} matrix game"
        self.max_steps = max_steps
        self.reset(seed=0)

    def reset(self, seed: int) -> None:
        self.stage = torch.zeros(self.num_envs, dtype=torch.int64)
        self.step_count = torch.zeros_like(self.stage)
        self._update_view(reward=torch.zeros(self.num_envs))

    def step(self, actions: Sequence[Tensor]) -> None:
        row_action, column_action = actions[0].unbind(-1)
        is_in_progress = ~self.view.last
        reward = self.payoff[self.stage, row_action, column_action].where(is_in_progress, 0)
        self.stage = self.next_stage[self.stage, row_action] * is_in_progress
        self.step_count = (self.step_count + 1) * is_in_progress
        self._update_view(reward)

    def _update_view(self, reward: Tensor) -> None:
        view = self.view
        view.state.copy_(self.stage[:, None] == torch.arange(len(self.payoff)))
        view.obs.copy_(view.state[:, None])
        view.reward.copy_(reward[:, None])
        view.first.copy_(self.step_count == 0)
        view.terminated.copy_(self.stage == TERMINAL_STAGE)
        view.last.copy_(view.terminated | (self.step_count == self.max_steps))
