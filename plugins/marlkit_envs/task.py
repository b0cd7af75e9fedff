"""The base class of the built-in tasks: one team, whose `TimeStep` is updated in place."""

from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import Field

from marlkit import Env, Role, TeamSpec, TimeStep, require_memory

# The sum of the agents' returns, which some papers report. The core's `return` is their mean.
TEAM_RETURN = "team_return"

StepLimit = Annotated[int, Field(ge=1, le=10**9)]


def make_agent_roles(num_agents: int, obs_size: int, num_actions: int) -> tuple[Role, ...]:
    """Return one role per agent, so that a shared network receives the agent's ID as input."""
    return tuple(
        Role(f"agent_{agent_index}", (obs_size,), (num_actions,))
        for agent_index in range(num_agents)
    )


class Task(Env):
    """A batch of cooperative games. Its state is `view` and the attributes named in `saved`."""

    def __init__(self, team: TeamSpec, num_envs: int) -> None:
        bytes_per_env = sum(field.nbytes for field in TimeStep.allocate(team, 1))
        require_memory(num_envs * bytes_per_env, f"num_envs={num_envs}")
        self.teams = (team,)
        self.num_envs = num_envs
        self.view = TimeStep.allocate(team, num_envs)

    def observe(self) -> Sequence[TimeStep]:
        return (self.view,)

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "view": self.view._asdict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        for field_name, field in self.view._asdict().items():
            field.copy_(state["view"][field_name])
