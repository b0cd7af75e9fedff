"""A trained policy for use in the caller's env loop."""

from pathlib import Path

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from marlkit.acting.actor import Actor
from marlkit.acting.loading import open_policy_file
from marlkit.acting.policies import DeterministicPolicy, NetworkPolicy
from marlkit.data import TeamSpec, TimeStep
from marlkit.errors import require
from marlkit.interfaces import Policy
from marlkit.runtime.seeding import make_generator
from marlkit.storage.network_loading import NetworkSource, load_network


class Player:
    """Runs a trained team in the caller's env loop, and stores its hidden state."""

    def __init__(self, policy: Policy, team: TeamSpec, seed: int = 0) -> None:
        self.policy = policy
        self.team = team
        self._generator = make_generator(seed, "player")
        self._actor: Actor | None = None

    def reset(self) -> None:
        """Clear the hidden state of every env."""
        self._actor = None

    def act(
        self, obs: ArrayLike, legal: ArrayLike | None = None, first: ArrayLike | None = None
    ) -> Tensor:
        """Return the actions [N, ...] for `obs` [N, O], or [B, N, ...] for a batch [B, N, O].

        They have the format of `Env.step`: an int64 index for each agent, one for each branch, or
        float32 values that begin with the continuous actions.

        `legal` is a bool mask [..., N, A], and bool `first` [B] marks the start of an episode.
        """
        observations = torch.as_tensor(obs, dtype=torch.float32)
        expected_shape = (self.team.num_agents, self.team.obs_size)
        require(
            observations.shape[-2:] == expected_shape,
            f"Observations must end in {expected_shape}, not {(*observations.shape,)}",
        )
        obs_batch = observations.reshape(-1, *expected_shape)
        view = TimeStep.allocate(self.team, len(obs_batch))._replace(obs=obs_batch)
        if legal is not None:
            view.legal.logical_and_(torch.as_tensor(legal))
        if first is not None:
            view.first.copy_(torch.as_tensor(first))
        self._actor = self._actor or Actor(self.policy, self.team, len(obs_batch), self._generator)
        require(
            len(obs_batch) == len(self._actor.action), "Call reset() before changing the batch size"
        )
        self._actor.select_actions(view)
        action = self._actor.action
        return action.reshape(observations.shape[:-1] + action.shape[2:]).clone()


def load_policy(
    path: str | Path,
    team: TeamSpec | None = None,
    seed: int = 0,
    network: NetworkSource | None = None,
    deterministic: bool = False,
    team_index: int | None = None,
) -> Player:
    """Load the team in a run directory or checkpoint. Files of other formats also need `team`.

    `network` is a custom network, or its constructor, to use instead of the recorded one. With
    `deterministic`, each agent selects its most probable action, and the mean of a continuous one.
    `team_index` selects a team of a co-trained run; the default is the run's `team`.
    """
    policy: Policy
    if team is None:
        loaded_network = load_network(path, network, team_index)
        policy, team = NetworkPolicy(loaded_network), loaded_network.team
    else:
        policy = open_policy_file(Path(path).expanduser(), team, network, team_index)
    return Player(DeterministicPolicy(policy, team) if deterministic else policy, team, seed)
