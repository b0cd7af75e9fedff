"""`marlkit.testing` against implementations that each violate one requirement."""

from functools import partial

import numpy as np
import pytest
import torch

from marlkit import (
    Critic,
    Estimate,
    Exploration,
    Learner,
    Optimiser,
    chosen,
    make_generator,
    masked_mean,
    masked_softmax,
    uniform,
)
from marlkit.testing import (
    ContractError,
    CueGame,
    check_critic,
    check_env,
    check_exploration,
    check_learner,
)


def make_faulty_env(get_replacements):
    class FaultyEnv(CueGame):
        def observe(self):
            [view] = super().observe()
            return [view if self.is_stepping else view._replace(**get_replacements(view))]

        def reset(self, seed):
            self.is_stepping = True
            super().reset(seed)

        def step(self, actions):
            self.is_stepping = True
            super().step(actions)
            self.is_stepping = False

    return FaultyEnv


class SeedIgnoringEnv(CueGame):
    def reset(self, seed):
        super().reset(0)


class ConstructorSamplingEnv(CueGame):
    def __init__(self, num_envs):
        self.seed_offset = int(torch.randint(1 << 30, ()))
        super().__init__(num_envs)

    def reset(self, seed):
        super().reset(seed + self.seed_offset)


class UnsavedGeneratorEnv(CueGame):
    saved = ("fields", "counts")


class ObjectStateEnv(CueGame):
    def state_dict(self):
        return {"cells": np.zeros(3)}


class LastActionEnv(CueGame):
    def step(self, actions):
        super().step(actions)
        self.observe()[0].state[:, 0] = actions[0][:, 0]


class EndlessEnv(CueGame):
    def step(self, actions):
        super().step(actions)
        self.observe()[0].last.fill_(False)
        self.observe()[0].terminated.fill_(False)


@pytest.mark.parametrize(
    ("env_class", "message"),
    [
        (make_faulty_env(lambda view: {"obs": view.obs.double()}), "`obs` must be a torch.float32"),
        (
            make_faulty_env(lambda view: {"reward": view.reward[:, 0]}),
            r"`reward` .* shape \[4, 3\]",
        ),
        (make_faulty_env(lambda view: {"state": view.state.numpy()}), "not a ndarray"),
        (make_faulty_env(lambda view: {"state": view.state / 0}), "`state` contains NaN"),
        (make_faulty_env(lambda view: {"legal": view.legal | True}), "false for the padding"),
        (make_faulty_env(lambda view: {"legal": view.legal & False}), "no legal action"),
        (make_faulty_env(lambda view: {"obs": view.obs + 1}), "zero beyond the 3 features"),
        (make_faulty_env(lambda view: {"first": view.last}), "a separate row"),
        (
            make_faulty_env(lambda view: {"last": view.last & ~view.terminated}),
            "wherever `terminated`",
        ),
        (make_faulty_env(lambda view: {"reward": view.reward + 1}), "zero on a `first` row"),
        (
            make_faulty_env(lambda view: {"state": torch.rand_like(view.state)}),
            "the env's own generator",
        ),
        (SeedIgnoringEnv, "must use its seed"),
        (ConstructorSamplingEnv, "Two instances differ"),
        (UnsavedGeneratorEnv, "A restored env"),
        (ObjectStateEnv, "only tensors and plain data"),
        (LastActionEnv, "must only reset"),
        (EndlessEnv, "No episode ended in 100 steps"),
    ],
)
def test_check_env_reports_each_violation(env_class, message):
    with pytest.raises(ContractError, match=message):
        check_env(env_class, max_steps=100)


class FunctionExploration(Exploration):
    def __init__(self, compute_probs):
        self.compute_probs = compute_probs

    def __call__(self, scores, legal, step):
        return self.compute_probs(scores, legal)


@pytest.mark.parametrize(
    ("compute_probs", "message"),
    [
        (lambda scores, legal: 0.9 * masked_softmax(scores, legal) + 0.02, "Apply the mask"),
        (lambda scores, legal: scores.where(legal, -torch.inf).softmax(-1), "no action is legal"),
        (lambda scores, legal: scores.softmax(-1) * legal, "sum to 1"),
        (lambda scores, legal: masked_softmax(scores.mul_(2), legal), "modified its arguments"),
        (lambda scores, legal: masked_softmax(torch.rand_like(scores), legal), "no random numbers"),
        (lambda scores, legal: masked_softmax(scores / scores.std(), legal), "the last axis"),
        (lambda scores, legal: uniform(legal), "differentiable = False"),
    ],
)
def test_check_exploration_reports_each_violation(compute_probs, message):
    with pytest.raises(ContractError, match=message):
        check_exploration(FunctionExploration(compute_probs))


class LinearCritic(Critic):
    def __init__(self, team, memory_size, fault=None):
        super().__init__()
        self.layer = torch.nn.Linear(team.obs_size, 1)
        self.fault = fault
        self.offset = torch.rand(()) if fault == "unregistered tensor" else 0

    def forward(self, rollout):
        value = self.layer(rollout.steps.obs)[..., 0] + self.offset
        return {
            "shape": Estimate(value[:-1], value[:-1]),
            "detached": Estimate(value.detach(), value),
            "own action": Estimate(value, value + rollout.action),
            "undeclared": Estimate(value + rollout.action, value),
            "future rows": Estimate(value, value + value[-1]),
            "mixes envs": Estimate(value, value + value.mean(1, keepdim=True)),
            "noisy": Estimate(value, value + torch.rand(())),
        }.get(self.fault, Estimate(value, value))


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("shape", r"`value` .* shape \[13, 8, 3\]"),
        ("detached", "Do not detach"),
        ("own action", "the agent's own action, which biases"),
        ("undeclared", "sees_actions = True"),
        ("future rows", "later rows"),
        ("mixes envs", "other envs"),
        ("noisy", "sample nothing in `forward`"),
        ("unregistered tensor", "registered buffer"),
    ],
)
def test_check_critic_reports_each_violation(fault, message):
    with pytest.raises(ContractError, match=message):
        check_critic(partial(LinearCritic, fault=fault))


class RewardRegressor(Learner):
    """Regresses each action's score on the next reward, which suffices for `CueGame`."""

    saved = ("network", "optimiser", "generator")

    def __init__(self, team, network, exploration, seed, fault=None):
        self.network, self.exploration, self.fault = network, exploration, fault
        self.optimiser = Optimiser(network, "network", learning_rate=0.02)
        self.generator = None if fault == "global generator" else make_generator(seed, "noise")
        if fault == "unsaved":
            self.saved = ("network", "generator")

    def update(self, rollout, step):
        fault = self.fault
        if fault == "no update":
            return {}
        scores = self.network(rollout)
        target = rollout.steps.reward[1:] * (-5 if fault == "sign" else 5)
        target = target + 0.01 * torch.rand((), generator=self.generator)
        if fault == "bootstraps":
            target = target + 0.1 * scores[1:].detach().amax(-1)
        squared_errors = (chosen(scores, rollout.action)[:-1] - target).square()
        loss = (
            squared_errors.mean()
            if fault == "unmasked"
            else masked_mean(squared_errors, rollout.acted)
        )
        metrics = self.optimiser.minimise(loss, step)
        if fault == "in place":
            rollout.steps.reward.mul_(2)
        return {"loss": squared_errors} if fault == "vector metric" else metrics


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("no update", "had not trained after 10,000 steps"),
        ("vector metric", "finite number or 0-dim tensor"),
        ("in place", "modified the rollout"),
        ("global generator", "the learner's own generator"),
        ("unmasked", "never applied"),
        ("bootstraps", "value of a `terminated` row"),
        ("unsaved", "A restored learner"),
        ("sign", "Check the loss's sign"),
    ],
)
def test_check_learner_reports_each_violation(fault, message):
    with pytest.raises(ContractError, match=message):
        check_learner(partial(RewardRegressor, fault=fault), max_steps=10_000)


def test_the_implementations_pass_without_an_injected_fault():
    check_env(make_faulty_env(lambda view: {}))
    check_exploration(FunctionExploration(masked_softmax))
    check_critic(LinearCritic)
    check_learner(RewardRegressor, max_steps=10_000)
