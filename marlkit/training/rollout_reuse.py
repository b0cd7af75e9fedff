"""Reusing recent rollouts, with the corrections of GPAE (Kim et al., arXiv 2603.02654)."""

import math
from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from marlkit.data import Rollout
from marlkit.functional.actions import ActionDistribution
from marlkit.runtime.devices import require_memory

_MAX_WEIGHT = 2.0  # bounds the variance that one improbable action adds to the policy gradient


class Correction(NamedTuple):
    """The importance weights of a rollout from an earlier policy. Both are float32 [T, B, N].

    With rho = pi(u) / pi_behaviour(u) for one agent, and rho_team its teammates' product:
    """

    weight: Tensor  # min(rho, 2), which multiplies the agent's policy gradient
    trace: Tensor  # min(1, rho * min(max_teammate_ratio, rho_team)), which multiplies lambda


def correct_rollout(
    rollout: Rollout, policy: ActionDistribution, max_teammate_ratio: float
) -> tuple[Rollout, Correction]:
    """Return `rollout` with `policy` [T+1, B, N] as its behaviour policy, and weights to match.

    Counterfactual baselines and the clipped ratio are then relative to `policy`.
    """
    actions = rollout.action, rollout.continuous_action
    behaviour_policy = ActionDistribution.from_rollout(policy.team, rollout)
    log_ratio = policy.compute_log_prob(*actions) - behaviour_policy.compute_log_prob(*actions)
    log_ratio = log_ratio[:-1].where(rollout.acted, 0.0)
    teammate_log_ratio = log_ratio.sum(-1, keepdim=True) - log_ratio
    log_trace = log_ratio + teammate_log_ratio.clamp(max=math.log(max_teammate_ratio))
    correction = Correction(log_ratio.exp().clamp(max=_MAX_WEIGHT), log_trace.clamp(max=0).exp())
    continuous = rollout.continuous and rollout.continuous._replace(
        mean=policy.mean, std=policy.std
    )
    return rollout._replace(probs=policy.probs, continuous=continuous), correction


class RolloutHistory:
    """The latest `capacity` rollouts, each with the critic's hidden state before its row 0."""

    def __init__(self, capacity: int, device: torch.device) -> None:
        self.capacity = capacity
        self.device = device
        self._entries: deque[list[Tensor]] = deque(maxlen=capacity)

    def add(self, rollout: Rollout, critic_state: Tensor) -> None:
        tensors = [critic_state, *rollout.tensors()]
        if self.capacity and not self._entries:
            byte_count = self.capacity * sum(tensor.nbytes for tensor in tensors)
            require_memory(byte_count, f"reused_rollouts={self.capacity}", self.device)
        self._entries.append(tensors)

    def __iter__(self) -> Iterator[tuple[Rollout, Tensor]]:
        for critic_state, *tensors in self._entries:
            yield Rollout.from_tensors(tensors), critic_state

    def state_dict(self) -> dict[str, Any]:
        return {"entries": list(self._entries)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        entries = ([tensor.to(self.device) for tensor in entry] for entry in state["entries"])
        self._entries = deque(entries, maxlen=self.capacity)
