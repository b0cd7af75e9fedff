"""Self-play against the current weights and against earlier snapshots."""

import copy
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor

from marlkit import (
    Count,
    Env,
    Fraction,
    Network,
    NetworkPolicy,
    TimeStep,
    checked,
    make_generator,
    require,
)
from marlkit_opponents.frozen import PinnedOpponent, get_strongest_policy_name

type ZeroSumSetting = bool | Literal["auto"]


class SelfPlay(PinnedOpponent):
    """The current weights control both teams in `current_share` of the envs; snapshots in the rest.

    Every `swap_every` steps one snapshot is sampled from the pool, and each env switches to that
    snapshot at its next reset. Few snapshots are therefore active concurrently, and each runs on
    a large batch. A snapshot's key is the step at which it was created.

    With `zero_sum_rewards`, a team trains on half the difference between its reward and the other
    team's. "auto" enables that if the teams are known to be opposed: the env has wins and losses.
    """

    saved = ("generator", "pool", "sampled_key", "env_keys", "next_snapshot", "next_swap")
    previous_keys: ClassVar[dict[str, str]] = {"sampled_key": "drawn", "env_keys": "playing"}

    @checked
    def __init__(
        self,
        env: Env,
        team: int = 1,
        seed: int = 0,
        current_share: Fraction = 0.75,
        pool_size: Count = 10,
        snapshot_every: Count = 500_000,
        swap_every: Count = 500_000,
        yardstick: str | None = None,
        zero_sum_rewards: ZeroSumSetting = False,
    ) -> None:
        require(
            env.teams[0].plays_like(env.teams[-1]),
            f"Self-play needs symmetric teams, not {env.teams[0]} and {env.teams[-1]}",
        )
        super().__init__(env, team, yardstick or get_strongest_policy_name(env, team))
        self.mirrored_envs = round(current_share * env.num_envs)
        self.pool_size = pool_size
        self.snapshot_every = snapshot_every
        self.swap_every = swap_every
        is_opposed = {"win", "loss"} <= set(env.teams[0].stat_names)
        self.zero_sum_rewards = is_opposed if zero_sum_rewards == "auto" else zero_sum_rewards
        rewards_text = " with zero-sum rewards" if self.zero_sum_rewards else ""
        self.description = (
            f"Opponent: self-play{rewards_text}, evaluated against {self.yardstick_name}."
        )

        self.generator = make_generator(seed, "self-play")
        self.snapshots: dict[int, NetworkPolicy] = {}
        self.pool: list[int] = []
        self.sampled_key = 0
        self.env_keys = torch.zeros(env.num_envs - self.mirrored_envs, dtype=torch.int64)
        self.next_snapshot = self.next_swap = 0
        self._active_keys: list[int] = []  # the keys that any env can use in the next rollout

    def refresh(self, network: Network, step: int) -> None:
        self.memory_size = network.memory_size
        keys_in_use = set(self.env_keys.tolist())
        if step >= self.next_snapshot:
            self.next_snapshot = step + self.snapshot_every
            self.snapshots[step] = NetworkPolicy(copy.deepcopy(network))
            self.pool = [*self.pool, step][-self.pool_size :]
            retained_keys = sorted({*self.pool, self.sampled_key, *keys_in_use})
            self.snapshots = {key: self.snapshots[key] for key in retained_keys}
        if step >= self.next_swap:
            self.next_swap = step + self.swap_every
            pool_index = int(torch.randint(len(self.pool), (), generator=self.generator))
            self.sampled_key = self.pool[pool_index]
        self._active_keys = sorted({self.sampled_key, *keys_in_use})

    def __call__(
        self, view: TimeStep, previous_action: Tensor, memory: Tensor
    ) -> tuple[Tensor, Tensor]:
        device = view.first.device
        self.env_keys = self.env_keys.to(device).masked_fill(view.first, self.sampled_key)
        if len(self._active_keys) == 1:
            return self.snapshots[self.sampled_key](view, previous_action, memory)
        network = self.snapshots[self.sampled_key].network
        memory = memory.to(network.device)
        probs = torch.zeros(*view.active.shape, network.team.num_scores, device=device)
        next_memory = torch.zeros_like(memory)
        for key in self._active_keys:
            env_mask, policy = self.env_keys == key, self.snapshots[key]
            if not env_mask.is_cpu:  # indexing by mask would synchronise, so run every row
                new_probs, new_memory = policy(view, previous_action, memory)
                probs = new_probs.where(env_mask[:, None, None], probs)
                next_memory = new_memory.where(env_mask[:, None, None], next_memory)
            elif len(env_indices := env_mask.nonzero()[:, 0]):
                selected_view = TimeStep(*(field.index_select(0, env_indices) for field in view))
                new_probs, new_memory = policy(
                    selected_view, previous_action[env_indices], memory[env_indices]
                )
                probs[env_indices], next_memory[env_indices] = (
                    new_probs,
                    new_memory.to(memory.dtype),
                )
        return probs, next_memory

    def state_dict(self) -> dict[str, Any]:
        snapshots = {
            key: {"weights": policy.network.state_dict()} for key, policy in self.snapshots.items()
        }
        return super().state_dict() | {"snapshots": snapshots}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Call after `refresh`, whose snapshot is the template for the restored networks."""
        template_network = next(iter(self.snapshots.values())).network
        super().load_state_dict(state)
        self.snapshots = {
            key: NetworkPolicy(copy.deepcopy(template_network)) for key in state["snapshots"]
        }
        for key, policy in self.snapshots.items():
            policy.network.load_state_dict(state["snapshots"][key]["weights"])
        self._active_keys = sorted({self.sampled_key, *self.env_keys.tolist()})
