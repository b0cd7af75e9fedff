"""The base class of tasks that are written as numba functions of one env."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

from marlkit import MarlkitError, TeamSpec
from marlkit_envs.task import Task
from marlkit_kernels.jit import Array, bind_loop, inlined
from marlkit_kernels.rng import make_rng_states


class StepArrays(NamedTuple):
    """The fields of the task's `TimeStep` as arrays that share its memory, and the step counter."""

    obs: Array
    state: Array
    legal: Array
    active: Array
    reward: Array
    first: Array
    last: Array
    terminated: Array
    stats: Array
    step_count: Array  # int64 [B], steps in this episode, including the one in progress


class EnvFunctions(NamedTuple):
    """A task's rules, as `inlined` functions that read and write only row `env` of each array.

    Args:
        reset: `(env, data, rng)` writes the initial state of an episode to `data`.
        step: `(env, data, actions, rng, out)` applies `actions`, int64 [N]. It writes `out.reward`
            and `out.terminated`, which are zero on entry, and any of `out.stats` after column 0.
        observe: `(env, data, out)` runs after `reset` or `step`. It writes `out.obs` and
            `out.state`, and `out.legal` and `out.active` if they vary.
    """

    reset: Callable[..., None]
    step: Callable[..., None]
    observe: Callable[..., None]


class CompiledTask(Task):
    """A task with a time limit, whose first statistic is the team's return.

    A subclass sets `functions` and `saved_fields`. Its constructor calls `super().__init__`,
    assigns `data` and calls `reset`. `data` is a `NamedTuple` of settings and of contiguous
    arrays, which are modified in place. Every array that is written, scratch buffers included, has
    a row per env.
    """

    functions: ClassVar[EnvFunctions]
    saved_fields: ClassVar[tuple[str, ...]]  # the arrays of `data` that a checkpoint stores
    data: Any

    def __init__(self, team: TeamSpec, num_envs: int, max_steps: int) -> None:
        super().__init__(team, num_envs)
        self.max_steps = max_steps
        self._rng_states = torch.zeros(num_envs, 1, dtype=torch.int64)
        self._step_count = torch.zeros(num_envs, dtype=torch.int64)
        self._actions = torch.zeros(num_envs, team.num_agents, dtype=torch.int64)

    def reset(self, seed: int) -> None:
        self._rng_states.copy_(torch.from_numpy(make_rng_states(seed, self.num_envs)))
        self.view.last.fill_(True)
        self._advance_envs()

    def step(self, actions: Sequence[Tensor]) -> None:
        # Kernels do not check array bounds.
        team_actions, expected_shape = actions[0].numpy(), tuple(self._actions.shape)
        num_actions = self.teams[0].num_actions
        if (
            team_actions.shape != expected_shape
            or team_actions.min() < 0
            or team_actions.max() >= num_actions
        ):
            raise MarlkitError(
                f"actions must have shape {expected_shape} and values from 0 to {num_actions - 1}"
            )
        self._actions.numpy()[:] = team_actions
        self._advance_envs()

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | self._get_saved_tensors()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if "streams" in state:  # format 1
            rng_states = state["streams"].view(torch.int64)
            state = state | {"rng_states": rng_states, "step_count": state["clock"]}
        super().load_state_dict(state)
        for field_name, tensor in self._get_saved_tensors().items():
            tensor.copy_(state[field_name])

    def _get_saved_tensors(self) -> dict[str, Tensor]:
        """Return tensors that share memory with the arrays that the kernel modifies."""
        field_tensors = {
            field_name: torch.as_tensor(getattr(self.data, field_name))
            for field_name in self.saved_fields
        }
        return field_tensors | {"rng_states": self._rng_states, "step_count": self._step_count}

    @functools.cached_property
    def _advance_envs(self) -> Callable[[], None]:
        out = StepArrays._make((*self.view, self._step_count))
        arguments = self.data, self._actions, self._rng_states, self.max_steps, out
        return bind_loop(_make_advance_function(self.functions), self.num_envs, *arguments)


@functools.cache
def _make_advance_function(functions: EnvFunctions) -> Callable[..., None]:
    reset, step, observe = functions

    @inlined
    def advance_env(
        env: int, data: Any, actions: Array, rng_states: Array, max_steps: int, out: StepArrays
    ) -> None:
        """Reset the env if its previous row was `last`, otherwise step it."""
        num_agents = actions.shape[1]
        for agent in range(num_agents):
            out.reward[env, agent] = 0
        out.terminated[env] = False
        out.first[env] = out.last[env]
        if out.first[env]:
            out.step_count[env] = 0
            for column in range(out.stats.shape[1]):
                out.stats[env, column] = 0
            reset(env, data, rng_states[env])
        else:
            out.step_count[env] += 1
            step(env, data, actions[env], rng_states[env], out)
            team_reward = np.float32(0)
            for agent in range(num_agents):
                team_reward += out.reward[env, agent]
            out.stats[env, 0] += team_reward
        out.last[env] = out.terminated[env] or out.step_count[env] == max_steps
        observe(env, data, out)

    return advance_env
