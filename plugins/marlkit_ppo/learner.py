"""PPO for teams: IPPO with a critic of each agent's own history, MAPPO with a central critic."""

from collections.abc import Callable
from typing import Any

from marlkit import ActorCritic, Critic, Exploration, Network, TeamSpec, require


class Ppo(ActorCritic):
    """PPO (Schulman et al., arXiv 1707.06347): `ActorCritic` with several clipped epochs."""

    supports_continuous_actions = True
    supports_per_branch_actions = True

    def __init__(
        self,
        team: TeamSpec,
        network: Network,
        exploration: Exploration,
        critic: Callable[..., Critic],
        seed: int = 0,
        epochs: int | None = 2,
        minibatches: int | None = 4,
        clip: float = 0.2,
        **settings: Any,
    ) -> None:
        super().__init__(
            team, network, exploration, critic, seed, epochs, minibatches, clip, **settings
        )
        self.description = f"PPO with the {type(self.critic).__name__} critic."

    def validate_team(self, team: TeamSpec) -> None:
        super().validate_team(team)
        require(
            self.critic.supports_team(team),
            f"The critic {type(self.critic).__name__} does not support the actions of {team}. "
            "Use critic=recurrent_v, critic=central_v or critic=iac_v",
        )
