"""Stepping Python envs into arrays. Workers import this module, so it must not import torch."""

import importlib
import random
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from marlkit import MarlkitError
from marlkit_envs.batch import (
    ActionBatch,
    AgentSpec,
    ShardSettings,
    StepBatch,
    find_adversaries,
    require_equal_specs,
)
from marlkit_envs.factories import EnvFactory
from marlkit_envs.global_rng import GlobalRngState, preserve_global_rng
from marlkit_envs.outputs import (
    MASK_KEY,
    STATE_FIX,
    AgentDict,
    convert_state,
    has_legal_action,
    make_output_error,
)
from marlkit_envs.sources import Source


class Shard:
    """The envs at `env_indices` of a batch, stepped sequentially.

    Every env receives the same calls and its own global generators, so that its results are
    independent of the sharding.
    """

    def __init__(
        self,
        factory: EnvFactory,
        env_indices: Sequence[int],
        settings: ShardSettings,
    ) -> None:
        self.settings = settings
        self.torch = importlib.import_module("torch") if factory.uses_torch else None
        self.rng_states = [GlobalRngState(index, self.torch) for index in env_indices]
        self.step_counts = [0] * len(env_indices)
        self.seed_generators = [random.Random(index) for index in env_indices]
        self.sources: list[Source] = []
        try:
            with preserve_global_rng(self.torch):
                for rng_state in self.rng_states:
                    with rng_state:
                        self.sources.append(factory.make_source(settings.spaces))
                        self.sources[-1].reset(seed=0)
                        state_size = _get_state_size(self.sources[-1], settings)
            agents = require_equal_specs(
                [[adapter.spec for adapter in source.space_adapters] for source in self.sources]
            )
            self.batch = StepBatch.allocate(len(env_indices), agents, state_size)
            self.unrestricted_masks = self.batch.legal[0].copy()
            self.obs_views = [  # by env and agent, without the padding
                [obs[: agent.obs_size] for obs, agent in zip(env_obs, agents, strict=True)]
                for env_obs in self.batch.obs
            ]
        except BaseException:
            self.close()
            raise

    def get_agent_specs(self) -> list[AgentSpec]:
        source = self.sources[0]
        adversary_names = find_adversaries(getattr(source.env, "unwrapped", source.env))
        return [
            adapter.spec._replace(is_adversary=adapter.agent in adversary_names)
            for adapter in source.space_adapters
        ]

    def get_max_steps(self) -> int | None:
        """Return an upper bound on the episode length, if one is known."""
        return self.settings.max_steps or self.sources[0].max_steps

    def reset(self, seeds: NDArray[np.uint32]) -> StepBatch:
        self._clear_batch(first=True)
        with preserve_global_rng(self.torch):
            for index, seed in enumerate(seeds.tolist()):
                self.seed_generators[index].seed(seed)
                self.sources[index].seed_spaces(seed)
                self.rng_states[index] = GlobalRngState(seed, self.torch)
                with self.rng_states[index]:
                    self._reset_env(index, seed)
        return self.batch

    def step(self, actions: ActionBatch) -> StepBatch:
        batch = self.batch
        env_entries = zip(
            batch.last.tolist(),
            batch.active.tolist(),
            actions.indices.tolist(),
            actions.values.tolist(),
            strict=True,
        )
        self._clear_batch(first=batch.last)
        with preserve_global_rng(self.torch):
            for index, (is_first, active_flags, indices, values) in enumerate(env_entries):
                with self.rng_states[index]:
                    if is_first:
                        self._reset_env(index, self._sample_episode_seed(index))
                    else:
                        self._step_env(index, active_flags, indices, values)
        return batch

    def render(self, index: int) -> NDArray[np.uint8] | None:
        env = self.sources[index].env
        with preserve_global_rng(self.torch), GlobalRngState(0, self.torch):
            return env.render() if getattr(env, "render_mode", None) == "rgb_array" else None

    def close(self) -> None:
        while self.sources:
            if close_env := getattr(self.sources.pop().env, "close", None):
                close_env()

    def _clear_batch(self, first: bool | NDArray[np.bool]) -> None:
        """Set the flags and masks to their common values, so that each env writes only changes."""
        batch = self.batch
        batch.first[:] = first
        batch.last[:] = batch.terminated[:] = False
        batch.active[:] = True
        batch.legal[:] = self.unrestricted_masks

    def _sample_episode_seed(self, index: int) -> int | None:
        """Return a seed if `seed_episodes`. With seed=None, an env may use OS entropy."""
        return self.seed_generators[index].getrandbits(31) if self.settings.seed_episodes else None

    def _reset_env(self, index: int, seed: int | None) -> None:
        source, batch = self.sources[index], self.batch
        observations, infos = source.reset(seed)
        agents = source.get_agents()
        agents = source.possible_agents if agents is None else list(agents)
        if not agents or not set(agents) <= set(source.possible_agents):
            fix_hint = f"Set it to one or more of possible_agents, {source.possible_agents}"
            raise make_output_error("its `agents` after reset()", agents, fix_hint)
        self.step_counts[index] = 0
        batch.reward[index] = 0
        self._write_observations(index, observations, infos, agents, is_last=False)

    def _step_env(
        self,
        index: int,
        active_flags: list[bool],
        action_indices: list[list[int]],
        action_values: list[list[float]],
    ) -> None:
        source, batch = self.sources[index], self.batch
        actions = {
            adapter.agent: adapter.decode_action(action_indices[slot], action_values[slot])
            for slot, adapter in enumerate(source.space_adapters)
            if active_flags[slot]
        }
        observations, rewards, terminated, truncated, infos = source.step(actions)
        self.step_counts[index] += 1

        agents = source.get_agents()
        active_agents = set(actions if agents is None else agents)
        if agents is not None and not actions.keys() >= active_agents:
            active_agents &= {*actions, *observations}  # a new agent needs an observation
        if terminated or truncated:
            active_agents -= terminated | truncated
        is_last = not active_agents or self.step_counts[index] == self.settings.max_steps
        if is_last:  # truncated agents stay active, so that their values bootstrap from this row
            active_agents |= (truncated - terminated).intersection(actions)
            batch.last[index], batch.terminated[index] = True, not active_agents
        batch.reward[index] = rewards
        self._write_observations(index, observations, infos, active_agents, is_last)

    def _write_observations(
        self,
        index: int,
        observations: AgentDict,
        infos: AgentDict,
        active_agents: Collection[Any],
        is_last: bool,
    ) -> None:
        """Write env `index`'s observations, masks and state, after `_clear_batch`."""
        source, batch = self.sources[index], self.batch
        for agent_index, adapter in enumerate(source.space_adapters):
            agent = adapter.agent
            is_active = agent in active_agents
            observation = observations.get(agent)
            if observation is not None:
                self.obs_views[index][agent_index][...] = adapter.flatten_observation(observation)
            elif not is_active:
                batch.obs[index, agent_index] = 0
            elif not is_last:  # on a last row, the previous observation is kept
                fix_hint = "Return an observation for every agent that has not finished"
                raise make_output_error(f"{agent}'s observation", None, fix_hint)

            if not is_active:  # one fixed action, so that the critics' input is constant
                batch.active[index, agent_index] = batch.legal[index, agent_index] = False
                batch.legal[index, agent_index, adapter.spec.head_offsets] = True
            elif (mask := adapter.get_action_mask(observation, infos.get(agent))) is not None:
                if has_legal_action(adapter.spec, mask):
                    batch.legal[index, agent_index, : mask.size] = mask
                elif not is_last:
                    raise MarlkitError(
                        f"{agent}'s {MASK_KEY} forbids every action. Allow one in each branch, "
                        "such as a no-op, or terminate the agent."
                    )
        if batch.state.size:
            self._write_state(index, active_agents, is_last)

    def _write_state(self, index: int, active_agents: Collection[Any], is_last: bool) -> None:
        source, batch = self.sources[index], self.batch
        state_size = batch.state.shape[1]
        if not is_last:
            batch.state[index] = convert_state(source.get_state(), state_size)
            return
        try:
            # A truncation empties `agents`, but values bootstrap from a state that includes them.
            with source.override_agents(active_agents):
                batch.state[index] = convert_state(source.get_state(), state_size)
        except Exception as error:
            if batch.terminated[index]:  # a terminal state is never used
                return
            if isinstance(error, MarlkitError):
                raise
            raise MarlkitError(
                f"The env's state() raised {error!r} after a truncation. {STATE_FIX}."
            ) from error


def _get_state_size(source: Source, settings: ShardSettings) -> int:
    """Return the number of elements of the env's `state()`, or 0 if that is not used."""
    try:
        state = source.get_state() if settings.use_state else None
    except NotImplementedError, AttributeError:  # the latter from an env with no `metadata`
        return 0
    # Critics take the state as a vector, which is impractical for the pixels of a rendered frame.
    is_frame = isinstance(state, np.ndarray) and state.ndim >= 3 and state.dtype == np.uint8
    if state is None or (is_frame and not settings.spaces.flatten_observations):
        return 0
    return convert_state(state).size
