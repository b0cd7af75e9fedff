"""The adapter for VMAS, whose scenarios are already batched."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from marlkit import Count, checked, require
from marlkit_envs.adapter import Adapter
from marlkit_envs.batch import ActionBatch, AgentSpec, StepBatch, find_adversaries, get_box_bounds
from marlkit_envs.loading import import_object, require_package, wrap_build_errors
from marlkit_envs.outputs import convert_array
from marlkit_envs.sensors import (
    ImageFormat,
    ImageLayout,
    SensorShape,
    detect_image_format,
    merge_vector_sensors,
)
from marlkit_envs.teams import TeamsSetting
from marlkit_envs.vmas_snapshot import VmasSnapshot


class Vmas(Adapter):
    """A VMAS scenario. conf/env/vmas.yaml describes the parameters."""

    unsafe_settings = ("id", "kwargs")  # another user's run needs --trust to set these

    @checked
    def __init__(
        self,
        num_envs: Count,
        id: str,
        kwargs: dict[str, Any] | None = None,
        max_steps: Count | None = 500,
        teams: TeamsSetting = "auto",
        team_in_state: bool = True,
        continuous_actions: bool = False,
        flatten_observations: bool = False,
        image_layout: ImageLayout = "auto",
        batch_resets: bool = False,
    ) -> None:
        require_package("vmas")
        import vmas

        self.shared_random_state = vmas.simulator.environment.Environment.vmas_random_state
        self.random_state = self.shared_random_state[:]
        with wrap_build_errors(id), self._use_random_state(), warnings.catch_warnings():
            warnings.filterwarnings("error", "Scenario kwargs")  # an unknown keyword
            self.env = vmas.make_env(
                import_object(id)() if ":" in id else id,
                num_envs,
                continuous_actions=continuous_actions,
                terminated_truncated=True,
                max_steps=max_steps,
                seed=0,
                **(kwargs or {}),
            )
            observations = self.env.reset()
        require(self.env.agents, f"env.id={id} has only scripted agents. Change env.kwargs.")
        self.flatten_observations = flatten_observations
        self.image_layout = image_layout
        self.batch_resets = batch_resets
        adversary_names = find_adversaries(self.env)
        self.agents = [
            AgentSpec(
                agent.name,
                merge_vector_sensors(map(self._get_sensor_shape, _list_tensors(observation))),
                branches=() if continuous_actions else (int(space.n),),
                continuous_bounds=tuple(get_box_bounds(space)) if continuous_actions else (),
                is_adversary=agent.name in adversary_names,
            )
            for agent, observation, space in zip(
                self.env.agents, observations, self.env.action_space, strict=True
            )
        ]
        self.max_steps = max_steps
        self.batch = StepBatch.allocate(num_envs, self.agents, state_size=0)
        super().__init__(
            f"VMAS: {id}",
            self.agents,
            teams,
            team_in_state,
            flatten_observations,
            self.reset_batch(seed=0),
        )

    def reset_batch(self, seed: int) -> StepBatch:
        with self._use_random_state():
            self.env.seed(int(np.random.SeedSequence(seed).generate_state(1)[0]))
        self.batch.last[:] = True
        return self.step_batch(ActionBatch.allocate(len(self.batch.last), self.agents))

    def step_batch(self, actions: ActionBatch) -> StepBatch:
        batch = self.batch
        batch.first[:] = batch.last
        with self._use_random_state():
            if batch.first.all():
                self._write_observations(self.env.reset(), batch.first)
            else:  # VMAS steps every env, so those that have ended are reset afterwards
                self._step_envs(actions)
                if batch.first.any():
                    self._reset_envs(batch.first)
        for field in (batch.reward, batch.last, batch.terminated):
            field[batch.first] = 0
        return batch

    def _step_envs(self, actions: ActionBatch) -> None:
        batch, num_envs = self.batch, self.num_envs
        if self.env.continuous_actions:
            agent_actions = [
                torch.tensor(actions.values[:, index, : len(agent.continuous_bounds)]).float()
                for index, agent in enumerate(self.agents)
            ]
        else:
            agent_actions = list(torch.tensor(actions.indices).unbind(1))
        observations, rewards, terminated, truncated, _ = self.env.step(agent_actions)
        self._write_observations(observations, ~batch.first)
        fix_hint = f"Return a tensor of shape [batch_dim], which is [{num_envs}]"
        for index, (agent, reward) in enumerate(zip(self.agents, rewards, strict=True)):
            batch.reward[:, index] = convert_array(
                reward, num_envs, f"{agent.name}'s reward", fix_hint
            )
        batch.terminated[:] = convert_array(terminated, num_envs, "done()", fix_hint)
        batch.last[:] = batch.terminated | truncated.numpy().ravel()

    def _reset_envs(self, env_mask: NDArray[np.bool]) -> None:
        snapshot = VmasSnapshot(self.env)
        if self.batch_resets:
            observations = self.env.reset()
            changed_keys = snapshot.list_shared_changes()
            require(
                not changed_keys,
                f"The scenario's reset changes {sorted(set(changed_keys))}, which all envs share, "
                "so it would alter episodes in progress. Set env.batch_resets=false.",
            )
        else:
            *indices, last_index = np.flatnonzero(env_mask).tolist()
            for index in indices:
                self.env.reset_at(index, return_observations=False)
            observations = self.env.reset_at(last_index)
        self._write_observations(observations, env_mask)
        # Even `reset_at` moves every env's joints, and some scenarios reinitialise whole tensors.
        snapshot.restore_envs(torch.from_numpy(~env_mask))

    def _write_observations(self, observations: list[Any], env_mask: NDArray[np.bool]) -> None:
        for index, (agent, observation) in enumerate(zip(self.agents, observations, strict=True)):
            expected_shape = [len(env_mask), agent.obs_size]
            values = convert_array(
                np.hstack(list(map(self._flatten_tensor, _list_tensors(observation)))),
                expected_shape[0] * expected_shape[1],
                f"{agent.name}'s observation",
                f"Return a tensor of shape [batch_dim, size], which is {expected_shape}",
            )
            self.batch.obs[env_mask, index, : agent.obs_size] = values.reshape(expected_shape)[
                env_mask
            ]

    def _detect_image_format(self, tensor: Tensor) -> ImageFormat | None:
        if self.flatten_observations:
            return None
        has_pixel_range = tensor.dtype == torch.uint8  # VMAS declares no bounds
        return detect_image_format(tuple(tensor.shape[1:]), has_pixel_range, self.image_layout)

    def _get_sensor_shape(self, tensor: Tensor) -> SensorShape:
        image_format = self._detect_image_format(tensor)
        return image_format.sensor_shape if image_format else (tensor.shape[1:].numel(),)

    def _flatten_tensor(self, tensor: Tensor) -> NDArray[Any]:
        """Return [B, size] values from one observation `tensor` [B, ...]."""
        image_format = self._detect_image_format(tensor)
        values = image_format.convert_images(tensor.numpy()) if image_format else tensor.numpy()
        return values.reshape(len(tensor), -1)

    @contextmanager
    def _use_random_state(self) -> Iterator[None]:
        """Swap in this env's random state, since VMAS keeps one for the whole process."""
        previous_state = self.shared_random_state[:]
        self.shared_random_state[:] = self.random_state
        try:
            with torch.inference_mode():
                yield
        finally:
            self.random_state = self.shared_random_state[:]
            self.shared_random_state[:] = previous_state


def _list_tensors(observation: Tensor | dict[str, Any]) -> list[Tensor]:
    if isinstance(observation, dict):
        return [tensor for part in observation.values() for tensor in _list_tensors(part)]
    return [observation]
