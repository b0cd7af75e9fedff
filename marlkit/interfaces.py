"""The interfaces that plugins implement. `marlkit.testing` checks an implementation against them.

Axes: T steps in a rollout, B envs, N agent slots in a team, A discrete actions, C continuous
actions, H hidden state.

A component whose settings name code, programs or addresses lists their keys in a class attribute
`unsafe_settings`, so that opening an untrusted run does not act on them.
"""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from marlkit.data import Rollout, TeamSpec, TimeStep
from marlkit.errors import require
from marlkit.metrics import UpdateMetrics
from marlkit.runtime.precision import autocast, use_precision
from marlkit.state import Rebuildable, Stateful, states_equal

if TYPE_CHECKING:
    from marlkit.networks.agent import Network
    from marlkit.optim.optimiser import Optimiser

Metrics = dict[str, float]

DEFAULT_BUDGET = 10_000_000  # steps; applies to a component that is used outside a run


class Policy(ABC):
    """Maps a team's view to action probabilities: a network, a script or an imported model.

    It holds no episode state and draws no random numbers. The caller stores the hidden state
    (`memory`), zeroes it on `first`, and samples the action.
    """

    memory_size = 0  # H

    @abstractmethod
    def __call__(
        self, view: TimeStep, previous_action: Tensor, memory: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return float32 probabilities [B, N, A], zero where illegal, and the next `memory`.

        `previous_action` is int64 [B, N], NO_ACTION on `first`, and `memory` is [B, N, H].

        Unless `team.has_joint_actions`, `previous_action` has the format of `Env.step`. With
        `per_branch`, each branch is sampled in proportion to its own columns. With continuous
        actions the result is [B, N, A + 2C]: the probabilities, then a Gaussian's mean and standard
        deviation. If it omits those, the continuous actions are uniform in [-1, 1].
        """


def _set_opponent_specs(teams: Sequence[TeamSpec]) -> tuple[TeamSpec, ...]:
    team_obs_sizes = [team.num_agents * team.obs_size for team in teams]
    return tuple(
        replace(
            team,
            opponent_obs_size=sum(team_obs_sizes) - team_obs_sizes[index],
            opponent_roles=teams[index - 1].roles if len(teams) == 2 else (),
        )
        for index, team in enumerate(teams)
    )


class Curriculum(Stateful, ABC):
    """Changes an env's task as training progresses. Checkpoints save its state.

    Unless `is_active`, the env presents the final task, so that all evaluations are comparable.
    """

    is_active = False  # true while the training loop runs

    @abstractmethod
    def update(self, progress: float, mean_return: float, episode_count: int) -> bool:
        """Record a rollout of all processes, and return whether training must reset the env.

        `progress` is the used fraction of the budget. `mean_return` is the learning team's, over
        the `episode_count` episodes that ended in the rollout, and 0 if there are none.
        """


class Env(Stateful, ABC):
    """A batch of games for one or two teams. Built as `Env(num_envs=..., **settings)`.

    After a `last` row, the next step ignores that env's actions and returns a `first` row. All
    teams share `first`, `last` and `terminated`.
    """

    num_envs: int  # may differ from the argument, if the game determines it
    description = ""  # printed at the start of a run
    max_steps: int | None = None  # the longest episode, if known; evaluation truncates no earlier
    restorable = True  # false if `state_dict` cannot capture episodes in progress
    has_batched_state = False  # true if `state_dict` is all tensors [B, ...], one row for each game
    slow = False  # true if steps are expensive, so that default budgets should be small
    exclusive = False  # true if only one instance can run, so that evaluation must reuse it
    curriculum: Curriculum | None = None  # updated after each training rollout

    @property
    def teams(self) -> tuple[TeamSpec, ...]:
        """One spec for each team. The constructor must assign it."""
        return self._teams

    @teams.setter
    def teams(self, teams: Sequence[TeamSpec]) -> None:
        self._teams = _set_opponent_specs(teams)

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if isinstance(teams := vars(cls).get("teams"), tuple | list):  # shadows the property
            type.__setattr__(cls, "teams", _set_opponent_specs(teams))

    @abstractmethod
    def reset(self, seed: int) -> None:
        """Start an episode in every env. `seed` determines all later randomness."""

    @abstractmethod
    def observe(self) -> Sequence[TimeStep]:
        """Return each team's current view, on the CPU. The next `step` may overwrite it."""

    @abstractmethod
    def step(self, actions: Sequence[Tensor]) -> None:
        """Apply one action tensor for each team: int64 [B, N] if `team.has_joint_actions`.

        With `per_branch` it is int64 [B, N, D]. With continuous actions it is float32
        [B, N, C + k], which `team.split_action` separates; k is 0 if there are no branches.
        """

    def pop_metrics(self) -> Metrics:
        """Return env-wide metrics accumulated since the previous call, for training to log."""
        return {}

    def disable_statistical_checks(self) -> None:
        """Stop any check that assumes untrained policies. Called before a trained policy acts."""

    def close(self) -> None:
        """Release processes and sockets. Idempotent."""

    def scripted_policy(self, team: int) -> Policy | None:
        """Return a rule-based policy for the team with index `team`, if the env has one."""
        return None

    def pretrained_policy(self, team: int) -> Path | None:
        """Return the path of a policy file for `team`, if the env includes one."""
        return None

    def render(self, index: int = 0, **options: Any) -> NDArray[np.uint8] | None:
        """Return an RGB frame [height, width, 3] of env `index`, or None if it cannot render.

        Unknown `options` are ignored.
        """
        return None


class Exploration(ABC):
    """Maps a network's scores to the behaviour policy that training samples from.

    It is a pure function of its arguments: it has no counter and draws no random numbers.
    """

    differentiable = True  # whether a policy gradient can be computed through it
    budget: float = DEFAULT_BUDGET  # the run's total steps, which the trainer sets

    @abstractmethod
    def __call__(self, scores: Tensor, legal: Tensor, step: int) -> Tensor:
        """Map float32 `scores` [..., A] to probabilities [..., A] at env step `step`.

        The result is zero where bool `legal` [..., A] is false, and finite even on a row with no
        legal action.
        """

    def metrics(self, step: int) -> Metrics:
        """Return values to log, such as epsilon."""
        return {}


class Estimate(NamedTuple):
    """Critic outputs for each time step and agent, both float32 [T+1, B, N]."""

    value: Tensor  # Q(s, u) if the critic `sees_actions`, otherwise V(s)
    baseline: Tensor  # must not depend on the agent's own action


class Critic(nn.Module, ABC):
    """The value function of an actor-critic learner.

    Built as `Critic(team=..., memory_size=..., **settings)`, where `memory_size` is the size of the
    actor's hidden state. In bf16 it runs under autocast, and its outputs are cast to float32.
    """

    sees_actions = False  # whether `Estimate.value` is Q(s, u) rather than V(s)
    uses_opponent_obs = False  # whether it reads `rollout.opponent_obs`
    supports_per_branch_actions = False  # whether it accepts `rollout.action` [T+1, B, N, D]
    hidden_state_size = 0  # of a recurrent critic, which overrides `unroll`

    @abstractmethod
    def forward(self, rollout: Rollout) -> Estimate:
        """Evaluate every row of `rollout`. A row must not depend on later rows or other envs."""

    def unroll(self, rollout: Rollout, hidden_state: Tensor) -> tuple[Estimate, Tensor]:
        """Evaluate `rollout` from `hidden_state`, float32 [B, hidden_state_size], before row 0.

        Also returns the hidden state before row T, which the learner saves for the next rollout.
        """
        return self(rollout), hidden_state

    def supports_team(self, team: TeamSpec) -> bool:
        """Whether it accepts the actions of `team`. A Q critic must enumerate them."""
        if self.sees_actions:
            return team.has_joint_actions
        return self.supports_per_branch_actions or not team.per_branch

    def update_normalisation(self, rollout: Rollout) -> None:
        """Update the input statistics, if any. The learner calls this once per rollout."""

    def __call__(self, rollout: Rollout) -> Estimate:
        with autocast(rollout.action.device):
            estimate: Estimate = super().__call__(rollout)
        if not isinstance(estimate, Estimate):  # `check_critic` reports it
            return estimate
        return estimate._replace(value=estimate.value.float(), baseline=estimate.baseline.float())

    def loss(self, estimate: Estimate, returns: Tensor) -> Tensor:
        """Return the loss [T, B, N] against `returns` [T, B, N], for the learner to average."""
        return (estimate.value[:-1] - returns).square()


class Mixer(nn.Module, ABC):
    """Combines the agents' Q values into the value that a Q-learner regresses on returns.

    Built as `Mixer(team=..., **settings)`. It always runs in float32. Each agent acts greedily on
    its own Q values, so the output should be maximal where every agent's is.
    """

    joint = True  # whether it returns one value for the team, rather than one for each agent
    needs_state = True  # if false, replay drops the state, and `steps.state` has size 0

    def __init__(self, team: TeamSpec) -> None:
        super().__init__()

    @abstractmethod
    def forward(self, q_values: Tensor, action: Tensor, steps: TimeStep) -> Tensor:
        """Return the value of `action`: float32 [T+1, B, 1], or [T+1, B, N] unless `joint`.

        Args:
            q_values: float32 [T+1, B, N, A], for every action, illegal ones included.
            action: int64 [T+1, B, N], the recorded actions, or the greedy ones for a target.
            steps: The same rows, with `state`, `obs`, `legal` and `active`.
        """

    def update_normalisation(self, steps: TimeStep) -> None:
        """Update the input statistics, if any. The learner calls this once per rollout."""

    def __call__(self, q_values: Tensor, action: Tensor, steps: TimeStep) -> Tensor:
        with use_precision("fp32"):  # bfloat16 cannot resolve the differences between Q values
            value: Tensor = super().__call__(q_values, action, steps)
        return value


class Learner(Rebuildable, Stateful, ABC):
    """Updates a network from rollouts, and owns its critics, optimisers, targets and replay.

    Built as `Learner(team=..., network=..., exploration=..., seed=..., **settings)`. `network` is
    already on its device, and the learner moves its other modules there.
    """

    network: Network
    exploration: Exploration
    description = ""  # printed at the start of a run
    budget: float = DEFAULT_BUDGET  # the run's total steps, which the trainer sets
    has_slow_env = False  # the env's `slow`, which the trainer sets: reusing data is then cheap
    uses_opponent_obs = False  # whether rollouts should include `opponent_obs`
    supports_continuous_actions = False  # whether it trains on `rollout.continuous`
    supports_per_branch_actions = False  # whether it accepts a team with `per_branch`

    @abstractmethod
    def update(self, rollout: Rollout, step: int) -> UpdateMetrics:
        """Train on `rollout`, which it may keep, and return floats or 0-dim tensors to log.

        `step` is the env step at which the rollout began: the one that exploration received.
        """

    def credit(self, rollout: Rollout) -> Tensor | None:
        """Return each agent's credit, float32 [T+1, B, N], if the algorithm assigns any."""
        return None

    def validate_team(self, team: TeamSpec) -> None:
        """Raise `MarlkitError` unless this learner supports the actions of `team`."""
        for is_used, is_supported, action_type in (
            (team.continuous_size, self.supports_continuous_actions, "continuous"),
            (team.per_branch, self.supports_per_branch_actions, "per-branch"),
        ):
            require(
                is_supported or not is_used,
                f"The learner {type(self).__name__} does not support {action_type} actions, and "
                f"the team is {team}. Use learner=mappo, learner=ippo or learner=poca",
            )

    def validate_budget(self, steps: int) -> None:
        """Raise `MarlkitError` if a run of `steps` steps would end before learning starts."""

    def get_optimisers(self) -> list[Optimiser | torch.optim.Optimizer]:
        """Return the optimisers, whose schedules and weights the trainer manages.

        By default, those held in attributes, directly or inside lists, tuples and dicts.
        """
        return list(_find_optimisers(vars(self) | {"_arguments": None}))

    def reseed(self, seed: int) -> None:
        """Reinitialise the network and the learner, as if built with `seed`.

        A component that was seeded explicitly, or whose state has changed, is not reinitialised.
        """
        initial_learner, reseeded_learner = self.rebuild(), self.rebuild(default_seed=seed)
        network, weights = self.network, copy.deepcopy(self.network.state_dict())
        if states_equal(weights, initial_learner.network.state_dict()):
            require(
                network.accepts_seed(),
                f"seed={seed} cannot initialise {type(network).__name__}: give its constructor a "
                "`seed` parameter, and pass that to Network",
            )
            # The second case is a learner whose constructor initialises the network's weights.
            is_as_built = states_equal(weights, network.rebuild().state_dict())
            source_network = (
                network.rebuild(default_seed=seed) if is_as_built else reseeded_learner.network
            )
            weights = source_network.state_dict()
        initial_state, reseeded_state = initial_learner.state_dict(), reseeded_learner.state_dict()
        self.load_state_dict(
            {
                key: reseeded_state[key] if states_equal(value, initial_state[key]) else value
                for key, value in self.state_dict().items()
            }
        )
        network.load_state_dict(weights)


def _find_optimisers(value: object) -> Iterator[Any]:
    if isinstance(value, torch.optim.Optimizer) or hasattr(value, "apply_gradient"):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _find_optimisers(item)


class Opponent(Policy, Stateful):
    """Controls the other team in training. Built as `Opponent(env=..., team=..., seed=..., ...)`.

    The policy that acts in an env may change only on `first`. In the first `mirrored_envs` envs the
    learner controls both teams and trains on both; the opponent receives only the other envs.
    """

    mirrored_envs = 0
    zero_sum_rewards = False  # whether the learner trains on (its reward - the other team's) / 2
    description = ""  # printed at the start of a run
    team: int | None = None  # the index of the team that it was built for, if it records that
    yardstick: Policy  # the evaluation opponent: a fixed policy
    yardstick_name: str

    def refresh(self, network: Network, step: int) -> None:
        """Called before each rollout, with the learner's current `network` and the env `step`."""


class Tracker(Stateful, ABC):
    """Receives a run's metrics. Built as `Tracker(folder=..., config=..., name=..., group=...)`.

    `folder` is the run directory.
    """

    description = ""  # printed at the start of a run

    @abstractmethod
    def log(self, metrics: Mapping[str, float], step: int) -> None:
        """Record `metrics` at env step `step`."""

    def log_clip(self, path: Path, step: int) -> None:
        """Record the GIF at `path`, a video of the trained team."""

    def close(self, failed: bool = False) -> None:
        """Called once, however the run ends."""
