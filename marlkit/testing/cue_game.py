"""A small env that covers the edge cases of the interfaces, and helpers that collect from it."""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor

from marlkit.acting.collector import Collector
from marlkit.data import Role, Rollout, TeamSpec, TimeStep
from marlkit.functional.distributions import masked_softmax
from marlkit.interfaces import Env, Exploration
from marlkit.networks.agent import Network
from marlkit.validation import checked

ActionType = Literal["joint", "per_branch", "continuous", "hybrid", "hybrid_per_branch"]

CUE_COUNT = 3
TARGET_SPACING = 0.6  # between the continuous targets of consecutive cues
EVENT_PROBABILITY = 0.1  # per step, for each of termination, truncation and agent deactivation


class CueGame(Env):
    """Each agent observes a one-hot cue, and receives reward 1 for the action with that index.

    The roles are heterogeneous, some actions are illegal, the last agent may become inactive with
    no legal action, and episodes terminate or truncate at random. The statistic is `accuracy`.

    `actions` selects the action type. A continuous action is correct if it is near the cue's
    target. A hybrid action's reward is the mean over its two parts, and its accuracy the minimum.
    """

    saved = ("fields", "counts", "generator")

    @checked
    def __init__(
        self,
        num_envs: int,
        shared_state: bool = True,
        agent_state: bool = True,
        actions: ActionType = "joint",
    ) -> None:
        self.has_branches = actions != "continuous"
        small_size, large_size = (0, 0) if actions in ("joint", "per_branch") else (1, 2)
        small_role, large_role = (
            Role("small", (CUE_COUNT,), (CUE_COUNT,) * self.has_branches, small_size),
            Role("large", (CUE_COUNT, 2), (2, CUE_COUNT) * self.has_branches, large_size),
        )
        team = TeamSpec(
            (small_role, large_role, large_role),
            3 * CUE_COUNT * shared_state,
            CUE_COUNT * agent_state,
            ("accuracy",),
            per_branch=actions.endswith("per_branch"),
        )
        self.teams = (team,)
        self.num_envs = num_envs
        self.state_copy_count = shared_state + agent_state
        self.generator = torch.Generator()
        self.reset(seed=0)

    def reset(self, seed: int) -> None:
        self.generator.manual_seed(seed)
        self.fields = list(TimeStep.allocate(self.teams[0], self.num_envs))
        self.counts = torch.zeros(2, self.num_envs)  # correct actions, and all actions
        self.observe()[0].last.fill_(True)
        self.step([self.teams[0].make_null_action(self.num_envs)])

    def observe(self) -> Sequence[TimeStep]:
        return (TimeStep(*self.fields),)

    def step(self, actions: Sequence[Tensor]) -> None:
        [previous_view], view = self.observe(), TimeStep.allocate(self.teams[0], self.num_envs)
        is_acting = previous_view.active & ~previous_view.last[:, None]
        scores = is_acting * self._score_action(actions[0], previous_view.obs.argmax(-1))
        view.reward[:] = scores.mean(0)
        self.counts = (
            self.counts + torch.stack([scores.amin(0), is_acting]).sum(-1)
        ) * ~previous_view.last
        view.stats[:, 0] = self.counts[0] / self.counts[1].clamp(min=1)

        samples = torch.rand(3, self.num_envs, generator=self.generator)
        terminated, truncated, deactivated = (samples < EVENT_PROBABILITY) & ~previous_view.last
        view.first[:], view.last[:], view.terminated[:] = (
            previous_view.last,
            terminated | truncated,
            terminated,
        )
        view.active[:, -1] = previous_view.last | (previous_view.active[:, -1] & ~deactivated)

        cue = torch.randint(CUE_COUNT, view.active.shape, generator=self.generator)
        one_hot = torch.eye(CUE_COUNT)[cue]
        view.obs[..., :CUE_COUNT] = one_hot
        view.state[:] = one_hot.flatten(1).repeat(1, self.state_copy_count)
        if self.has_branches:  # an action of the large role that is never correct
            view.legal[:, 1:, 1 if self.teams[0].per_branch else CUE_COUNT] &= cue[:, 1:] == 0
        view.legal[~view.active] = False
        self.fields = list(view)

    def _score_action(self, action: Tensor, cue: Tensor) -> Tensor:
        """Return [parts, B, N]: the correct fraction of each part of `action`."""
        [team], scores = self.teams, []
        discrete, continuous = team.split_action(action)
        if team.per_branch:
            strides = torch.tensor([[1, 0], [CUE_COUNT, 1], [CUE_COUNT, 1]])
            discrete = (discrete * strides).sum(-1)
        if self.has_branches:
            scores.append((discrete == cue).float())
        if team.continuous_size:
            targets = TARGET_SPACING * (cue[..., None] - 1) * torch.tensor([1, -1])
            is_correct = (continuous - targets).abs() < TARGET_SPACING / 2
            weights = torch.tensor([[1, 0], [0.5, 0.5], [0.5, 0.5]])
            scores.append((is_correct * weights).sum(-1))
        return torch.stack(scores)


class SoftmaxExploration(Exploration):
    """The softmax of the network's scores over the legal actions."""

    def __call__(self, scores: Tensor, legal: Tensor, step: int) -> Tensor:
        return masked_softmax(scores, legal)


def build_small_network(team: TeamSpec) -> Network:
    return Network(team, width=32)


def perturb_actions(rollout: Rollout, mask: Tensor) -> Rollout:
    """Change a `CueGame` rollout's actions where bool `mask`, which broadcasts to [T+1, B, N]."""
    action_count = min(CUE_COUNT, rollout.probs.shape[-1])
    discrete_mask = mask[..., None] if rollout.action.dim() > mask.dim() else mask
    action = ((rollout.action + 1) % action_count).where(discrete_mask, rollout.action)
    if continuous := rollout.continuous:
        continuous = continuous._replace(action=continuous.action + 0.5 * mask[..., None])
    return rollout._replace(action=action, continuous=continuous)


def collect_rollout(env: Env) -> Rollout:
    return Collector(
        env, build_small_network(env.teams[0]), SoftmaxExploration(), chunk_length=12
    ).collect()
