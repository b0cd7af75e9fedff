"""PettingZoo and Gymnasium envs wrapped in the common interface that a `Shard` calls."""

import inspect
import random
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence, Set
from contextlib import contextmanager
from typing import Any

from gymnasium import spaces

from marlkit import require
from marlkit_envs.batch import SpaceSettings
from marlkit_envs.outputs import (
    MASK_KEY,
    AgentDict,
    check_agent_keys,
    check_step_result,
    convert_flags,
    convert_scalars,
    index_by_agent,
    split_reset_result,
)
from marlkit_envs.spaces import SpaceAdapter, make_space_adapters

# The constructor arguments in which lbforaging and rware take their step limits.
STEP_LIMIT_KEYS = ("max_episode_steps", "max_steps")


# Observations, rewards in the order of `possible_agents`, the terminated agents, the truncated
# agents, and infos.
type Transition = tuple[AgentDict, list[float], set[Any], set[Any], AgentDict]


class Source(ABC):
    """One env of another library."""

    env: Any
    possible_agents: list[Any]
    space_adapters: list[SpaceAdapter]  # in the order of `possible_agents`
    declared_spaces: list[Any]  # the env's own observation and action space objects
    max_steps: int | None  # the episode length limit that the env declares

    @abstractmethod
    def reset(self, seed: int | None) -> tuple[AgentDict, AgentDict]:
        """Return the observations and infos."""

    @abstractmethod
    def step(self, actions: AgentDict) -> Transition:
        """Apply the active agents' `actions`."""

    def get_agents(self) -> Sequence[Any] | None:
        """Return the agents in the episode, or None if the env does not list them."""
        return None

    def get_state(self) -> Any:
        """Return the global state, or None if the env has none."""
        return None

    def seed_spaces(self, seed: int) -> None:
        """Seed the generators that the env uses if it calls `sample` on one of its spaces."""
        generator = random.Random(f"spaces {seed}")
        for space in self.declared_spaces:
            if isinstance(space, spaces.Space):
                space.seed(generator.getrandbits(31))

    @contextmanager
    def override_agents(self, agents: Collection[Any]) -> Iterator[None]:
        """Temporarily set the env's `agents` attribute, if that is empty."""
        attributes = getattr(getattr(self.env, "unwrapped", self.env), "__dict__", {})
        if "agents" not in attributes or attributes["agents"]:
            yield
            return
        empty_agents = attributes["agents"]
        attributes["agents"] = [agent for agent in self.possible_agents if agent in agents]
        try:
            yield
        finally:
            attributes["agents"] = empty_agents

    def _index_reset_result(self, observations: Any, infos: Any) -> tuple[AgentDict, AgentDict]:
        agents = self.possible_agents
        observations = index_by_agent("the observations", observations, agents, frozenset())
        return observations, _index_infos(infos, agents, set(self.get_agents() or agents))


class PettingZooSource(Source):
    def __init__(self, env: Any, env_id: str, settings: SpaceSettings) -> None:
        require(
            not hasattr(env, "agent_iter"), f"env.id={env_id} is turn-based: use its parallel_env"
        )
        self.env = env
        self.possible_agents = list(getattr(env, "possible_agents", ()))
        require(self.possible_agents, f"env.id={env_id} must list its agents in possible_agents")
        agent_spaces = {
            agent: [
                self._get_space(attribute_name, agent)
                for attribute_name in ("observation_space", "action_space")
            ]
            for agent in self.possible_agents
        }
        self.space_adapters = make_space_adapters(agent_spaces, settings)
        self.declared_spaces = [
            space for space_pair in agent_spaces.values() for space in space_pair
        ]
        max_cycles = getattr(getattr(env, "unwrapped", env), "max_cycles", None)
        self.max_steps = max_cycles if isinstance(max_cycles, int) else None
        parameters = inspect.signature(env.reset).parameters.values()
        self.accepts_seed = any(
            parameter.name == "seed" or parameter.kind is parameter.VAR_KEYWORD
            for parameter in parameters
        )

    def _get_space(self, attribute_name: str, agent: Any) -> Any:
        """Accept a method, a mapping keyed by agent, or one space for all agents."""
        declared_space = getattr(self.env, attribute_name, None)
        if declared_space is None:
            declared_space = getattr(self.env, f"{attribute_name}s", None)
        if callable(declared_space):
            return declared_space(agent)
        return (
            declared_space[agent]
            if isinstance(declared_space, Mapping) and agent in declared_space
            else declared_space
        )

    def reset(self, seed: int | None) -> tuple[AgentDict, AgentDict]:
        result = self.env.reset(seed=seed) if self.accepts_seed else self.env.reset()
        observations, infos = split_reset_result(result)
        return self._index_reset_result(observations, infos)

    def step(self, actions: AgentDict) -> Transition:
        result = check_step_result(self.env.step(dict(actions)))  # the env may modify its argument
        return _convert_transition(result, self.possible_agents, actions.keys())

    def get_agents(self) -> Sequence[Any] | None:
        return getattr(self.env, "agents", None)

    def get_state(self) -> Any:
        # PettingZoo's template assigns to `self.state`, which shadows the method for wrappers.
        unwrapped_env = getattr(self.env, "unwrapped", self.env)
        if not callable(getattr(unwrapped_env, "state", getattr(self.env, "state", None))):
            return None
        return self.env.state()


class GymnasiumSource(Source):
    """An agent for each entry of matching Tuple or Dict spaces, and otherwise a single agent."""

    def __init__(self, env: Any, settings: SpaceSettings) -> None:
        self.env = env
        observation_spaces = _split_space(env.observation_space)
        action_spaces = _split_space(env.action_space)
        self.is_single_agent = not action_spaces or set(action_spaces) != set(observation_spaces)
        if self.is_single_agent:
            observation_spaces = {"agent_0": env.observation_space}
            action_spaces = {"agent_0": env.action_space}
        self.possible_agents = list(action_spaces)
        self.space_adapters = make_space_adapters(
            {agent: (observation_spaces[agent], space) for agent, space in action_spaces.items()},
            settings,
        )
        self.declared_spaces = [*observation_spaces.values(), *action_spaces.values()]
        self.takes_dict = isinstance(env.action_space, Mapping)
        env_kwargs = env.unwrapped.spec.kwargs
        self.step_limit = next(filter(None, map(env_kwargs.get, STEP_LIMIT_KEYS)), None)
        self.max_steps = env.spec.max_episode_steps or self.step_limit
        self.step_count = 0

    def reset(self, seed: int | None) -> tuple[AgentDict, AgentDict]:
        self.step_count = 0
        observations, infos = split_reset_result(self.env.reset(seed=seed))
        if self.is_single_agent:
            observations, infos = [observations], [infos]
        return self._index_reset_result(observations, infos)

    def step(self, actions: AgentDict) -> Transition:
        self.step_count += 1
        result = check_step_result(self.env.step(self._join_actions(actions)))
        if self.is_single_agent:
            result = [[result[0]], *result[1:4], [result[4]]]
        transition = _convert_transition(result, self.possible_agents, actions.keys())
        if self.step_count != self.step_limit:
            return transition
        observations, rewards, *_, infos = transition  # lbforaging and rware report a termination
        return observations, rewards, set(), set(actions), infos

    def _join_actions(self, actions: AgentDict) -> Any:
        """Return an element of the env's action space. A finished agent takes its default."""
        if len(actions) < len(self.space_adapters):
            default_actions = {
                adapter.agent: adapter.make_default_action() for adapter in self.space_adapters
            }
            actions = {**default_actions, **actions}
        if self.is_single_agent:
            return actions["agent_0"]
        return actions if self.takes_dict else tuple(actions.values())


def _split_space(space: Any) -> dict[Any, Any]:
    if isinstance(space, spaces.Tuple | list | tuple):
        return {f"agent_{index}": subspace for index, subspace in enumerate(space)}
    return dict(space) if isinstance(space, Mapping) else {}


def _convert_transition(
    result: Sequence[Any], agents: list[Any], active_agents: Set[Any]
) -> Transition:
    """`active_agents` are those that acted on this step."""
    observations, rewards, terminations, truncations, infos = result
    terminated_agents = convert_flags("termination", terminations, agents, active_agents)
    remaining_agents = active_agents - terminated_agents if terminated_agents else active_agents
    return (
        index_by_agent("the observations", observations, agents, remaining_agents),
        convert_scalars("reward", rewards, agents, active_agents),
        terminated_agents,
        convert_flags("truncation", truncations, agents, active_agents),
        _index_infos(infos, agents, remaining_agents),
    )


def _index_infos(infos: Any, agents: list[Any], active_agents: Set[Any]) -> AgentDict:
    """Accept an info for each agent, or one info whose action mask has an entry for each agent."""
    if not isinstance(infos, dict):
        return dict(zip(agents, infos, strict=False)) if isinstance(infos, Sequence) else {}
    if not infos:
        return infos
    if infos.get(MASK_KEY) is not None:
        masks = index_by_agent(f"infos['{MASK_KEY}']", infos[MASK_KEY], agents, active_agents)
        return {agent: {MASK_KEY: mask} for agent, mask in masks.items()}
    # Only masks are read, so any other entry may have any key.
    if mask_infos := {
        key: info for key, info in infos.items() if isinstance(info, dict) and MASK_KEY in info
    }:
        check_agent_keys("the infos", mask_infos, agents, active_agents)
    return infos
