"""The soccer games as a PettingZoo `ParallelEnv`, for other frameworks to train on."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray

from marlkit import MarlkitError, checked, require
from marlkit_soccer.env import Soccer
from marlkit_soccer.game import TICK, GameName

try:
    from gymnasium import spaces
    from pettingzoo import ParallelEnv
except ImportError as error:
    raise MarlkitError(
        "marlkit_soccer.pettingzoo requires PettingZoo: pip install 'marlkit[pettingzoo]'"
    ) from error

Observations = dict[str, NDArray[np.float32]]
Infos = dict[str, dict[str, Any]]


class ParallelSoccer(ParallelEnv):  # type: ignore[misc]
    """One game, whose agents are `blue_0`, `blue_1`, ... `purple_0`, ...

    `overrides` are settings as for `Soccer`. An action is one integer, with branches flattened.
    """

    metadata: dict[str, Any]

    @checked
    def __init__(
        self,
        game: GameName = "unity_soccer",
        render_mode: Literal["rgb_array"] | None = None,
        **overrides: Any,
    ) -> None:
        self._env = env = Soccer(num_envs=1, game=game, **overrides)
        self._seed_rng = np.random.default_rng()
        self._slots = {
            f"{colour}_{slot}": (team, slot, role)
            for team, colour in enumerate(("blue", "purple"))
            for slot, role in enumerate(env.teams[team].roles)
        }
        self.render_mode = render_mode
        fps = round(1 / (TICK * env.game.ticks_per_step))
        self.metadata = {"name": game, "render_modes": ["rgb_array"], "render_fps": fps}
        self.possible_agents = list(self._slots)
        self.agents: list[str] = []
        roles = {agent: role for agent, (_, _, role) in self._slots.items()}
        self.observation_spaces = {
            agent: spaces.Box(0, 1, (role.obs_size,)) for agent, role in roles.items()
        }
        self.action_spaces: dict[str, spaces.Space[Any]] = {
            agent: spaces.Discrete(role.num_actions) for agent, role in roles.items()
        }
        self.state_space = spaces.Box(-np.inf, np.inf, (env.teams[0].state_size,))

    def observation_space(self, agent: str) -> spaces.Space[Any]:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> spaces.Space[Any]:
        return self.action_spaces[agent]

    def reset(
        self, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observations, Infos]:
        if seed is not None:
            self._seed_rng = np.random.default_rng(seed)
        self._env.reset(int(self._seed_rng.integers(2**63)))
        self.agents = list(self.possible_agents)
        return self._get_observations(), {agent: {} for agent in self.agents}

    def step(
        self, actions: Mapping[str, int]
    ) -> tuple[Observations, dict[str, float], dict[str, bool], dict[str, bool], Infos]:
        require(self.agents, "No episode is in progress: call reset()")
        team_actions = [np.zeros((1, team.num_agents), np.int64) for team in self._env.teams]
        for agent, (team, slot, _) in self._slots.items():
            require(agent in actions, f"actions has no entry for {agent}")
            team_actions[team][0, slot] = actions[agent]
        self._env.step([torch.from_numpy(action_array) for action_array in team_actions])

        views, agents = self._env.observe(), self.agents
        last, terminated = bool(views[0].last), bool(views[0].terminated)
        rewards = [reward for view in views for reward in view.reward[0].tolist()]
        if last:
            self.agents = []
        return (
            self._get_observations(),
            dict(zip(agents, rewards, strict=True)),
            dict.fromkeys(agents, terminated),
            dict.fromkeys(agents, last and not terminated),
            {agent: {} for agent in agents},
        )

    def state(self) -> NDArray[np.float32]:
        """Return the blue team's critic state."""
        return self._env.observe()[0].state[0].numpy().copy()

    def render(self) -> NDArray[np.uint8] | None:
        return self._env.render() if self.render_mode else None

    def _get_observations(self) -> Observations:
        obs = [view.obs[0].numpy() for view in self._env.observe()]
        return {
            agent: obs[team][slot, : role.obs_size].copy()
            for agent, (team, slot, role) in self._slots.items()
        }


parallel_env = ParallelSoccer
