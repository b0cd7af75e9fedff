"""An opponent with a fixed policy."""

from pathlib import Path
from typing import Any

from torch import Tensor

from marlkit import Env, NetworkPolicy, Opponent, TimeStep, open_policy, require


class PinnedOpponent(Opponent):
    """Saves the weights of its evaluation policy, whose source run may later be extended."""

    def __init__(self, env: Env, team: int, policy_name: str) -> None:
        require(len(env.teams) == 2, "This env has one team, so it takes no opponent")
        self.team = team
        self.yardstick_name = policy_name
        self.yardstick = open_policy(policy_name, env, team)

    def state_dict(self) -> dict[str, Any]:
        policy = self.yardstick
        weights = policy.network.state_dict() if isinstance(policy, NetworkPolicy) else None
        return super().state_dict() | {"pinned_weights": {self.yardstick_name: weights}}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        # `yardstick_name` is absent in format 1, and after `resume opponent.policy=...`.
        weights = state.get("pinned_weights", {}).get(self.yardstick_name)
        if weights and isinstance(self.yardstick, NetworkPolicy):
            self.yardstick.network.load_state_dict(weights)


class Frozen(PinnedOpponent):
    """Runs `policy`: `random`, `scripted`, `pretrained`, a run directory, or a policy file."""

    def __init__(self, env: Env, policy: str | Path | None, team: int = 1, seed: int = 0) -> None:
        require(policy is not None, "opponent=frozen needs opponent.policy=PATH")
        super().__init__(env, team, str(policy))
        self.memory_size = self.yardstick.memory_size
        self.description = f"Opponent: {policy}."

    def __call__(
        self, view: TimeStep, previous_action: Tensor, memory: Tensor
    ) -> tuple[Tensor, Tensor]:
        return self.yardstick(view, previous_action, memory)


def get_strongest_policy_name(env: Env, team: int) -> str:
    """Return the name of the strongest fixed policy that `env` provides for `team`."""
    if env.pretrained_policy(team):
        return "pretrained"
    return "scripted" if env.scripted_policy(team) else "random"
