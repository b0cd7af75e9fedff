"""Standardising the observations and the state that a critic or a mixer takes as input."""

from typing import Any

from torch import Tensor, nn

from marlkit.data import TeamSpec, TimeStep
from marlkit.networks.normalisation import RunningNormaliser, remove_unsaved_normalisers
from marlkit.networks.sensors import get_vector_mask


class InputNormaliser(nn.Module):
    """Standardises observations by role, and the state. A disabled field passes unchanged."""

    def __init__(self, team: TeamSpec, obs: bool = False, state: bool = False) -> None:
        super().__init__()
        vector_mask = get_vector_mask(team.roles)
        self.obs = RunningNormaliser(team.obs_size, team.role_indices, vector_mask) if obs else None
        self.state = RunningNormaliser(team.state_size) if state and team.state_size else None

    def forward(self, steps: TimeStep) -> tuple[Tensor, Tensor]:
        """Return the observations [T+1, B, N, O] and the state [T+1, B, S]."""
        obs = self.obs(steps.obs) if self.obs else steps.obs
        return obs, self.state(steps.state) if self.state else steps.state

    def update(self, steps: TimeStep) -> None:
        if self.obs:
            self.obs.update(steps.obs, steps.active)
        if self.state:
            self.state.update(steps.state[:, :, None])

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *arguments: Any) -> None:
        remove_unsaved_normalisers(self, ["obs", "state"], state, prefix)
        super()._load_from_state_dict(state, prefix, *arguments)
