"""Rewards that sum to zero over two teams."""

from torch import Tensor

from marlkit.data import TimeStep
from marlkit.functional.returns import rewards_for


def compute_zero_sum_rewards(steps: TimeStep, opponent_steps: TimeStep) -> Tensor:
    """Return rewards [T, B, N] for rows 1 to T: half of each agent's minus the other team's.

    An agent that the team reward does not count keeps a reward of zero, unless that is true of the
    whole team. Only `reward` and `active` of the arguments are read.
    """
    reward = steps.reward[1:]
    is_counted = steps.active[:-1] | (reward != 0)
    is_counted |= ~is_counted.any(-1, keepdim=True)
    opponent_team_reward = rewards_for(opponent_steps, "team")[..., :1]
    return ((reward - opponent_team_reward) / 2).where(is_counted, 0.0)
