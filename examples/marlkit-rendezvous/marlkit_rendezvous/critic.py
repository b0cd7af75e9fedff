"""A critic: one value for the team, invariant to the order of its agents."""

from marlkit import Count, Critic, Estimate, Head, Rollout, TeamSpec, checked, hidden_layers


class PooledValue(Critic):
    """V = head(the mean over the active agents of encoder(observation))."""

    @checked
    def __init__(self, team: TeamSpec, memory_size: int, width: Count = 64) -> None:
        super().__init__()
        self.encoder = hidden_layers(team.obs_size, width, ["relu", "relu"])
        self.head = Head(width, 1)

    def forward(self, rollout: Rollout) -> Estimate:
        active = rollout.steps.active[..., None]
        features = self.encoder(rollout.steps.obs) * active
        pooled = features.sum(-2) / active.sum(-2).clamp(min=1)
        value = self.head(pooled).expand_as(rollout.action)
        return Estimate(value=value, baseline=value)
