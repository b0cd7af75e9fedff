"""Rewards and lambda-returns, for every learner."""

from typing import Literal

import torch
from torch import Tensor

from marlkit.data import TimeStep

Rewards = Literal["team", "own"]


def rewards_for(steps: TimeStep, whose: Rewards) -> Tensor:
    """Return the float32 [T, B, N] reward of each transition, from row t to row t+1 of `steps`.

    `whose` is the reward mode: "team" for the team reward, or "own" for individual rewards.
    The team reward is the mean over the active agents. An inactive agent gets the team reward in
    either mode, so that later rewards are credited to its earlier actions.
    """
    reward = steps.reward[1:]
    is_counted = steps.active[:-1] | (reward != 0)
    team_reward = reward.sum(-1, keepdim=True) / is_counted.sum(-1, keepdim=True).clamp(min=1)
    return (
        team_reward.expand_as(reward) if whose == "team" else reward.where(is_counted, team_reward)
    )


def lambda_returns(
    reward: Tensor, value: Tensor, steps: TimeStep, gamma: float, td_lambda: float | Tensor
) -> Tensor:
    """Return TD(lambda) targets [T, B, N], from `reward` [T, B, N] and `value` [T+1, B, N].

        G[t] = r[t] + gamma * ((1 - lambda) * V[t+1] + lambda * G[t+1])

    The bracketed term is V[t+1] at a truncation or the rollout's end, and zero at a termination.
    The target on a `last` row is finite but undefined: mask it. A tensor `td_lambda` [T, B, N] has
    the lambda of each G[t].
    """
    discount = gamma * ~steps.terminated[1:, :, None]
    trace = td_lambda * ~steps.last[1:, :, None]
    offsets = reward + discount * (1 - trace) * value[1:]
    factors = discount * trace
    returns = [value[-1]]
    for offset, factor in zip(offsets.unbind()[::-1], factors.unbind()[::-1], strict=True):
        returns.append(torch.addcmul(offset, factor, returns[-1]))
    return torch.stack(returns[:0:-1])
