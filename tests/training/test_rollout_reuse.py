from functools import partial

import pytest
import torch

from marlkit import ActionDistribution, Critic, Estimate, Minibatch, Network
from marlkit.state import states_equal
from marlkit.training.rollout_reuse import correct_rollout
from marlkit_coma.learner import Coma
from marlkit_coma.recurrent_critics import RecurrentCounterfactual
from marlkit_exploration.epsilon import EpsilonFloor
from stub_envs import make_rollout, make_team
from training.small_runs import TriggerEnv, train_small_run


def make_policy(rollout, team, ratios):
    """Return the policy whose ratio to the uniform behaviour policy is `ratios` [T+1, B, N]."""
    probs = rollout.probs.scatter(-1, rollout.action[..., None], ratios[..., None] / 4)
    return ActionDistribution.from_parameters(team, probs)


@pytest.mark.parametrize(
    ("ratios", "expected_weights", "expected_traces"),
    [
        ([1, 1, 1], [1, 1, 1], [1, 1, 1]),
        ([0.5, 0.8, 1], [0.5, 0.8, 1], [0.4, 0.4, 0.4]),
        ([0.5, 3, 1], [0.5, 2, 1], [0.525, 1, 1]),
        ([0.1, 0.9, 2], [0.1, 0.9, 2], [0.105, 0.18, 0.18]),
    ],
)
def test_ratios_are_truncated_twice(ratios, expected_weights, expected_traces):
    team = make_team(agents=4, actions=4)
    rollout = make_rollout(team, length=1, envs=1)
    rollout.steps.active[..., 3] = False  # so its ratio has no effect
    policy = make_policy(rollout, team, torch.tensor([*ratios, 0.01]).expand(2, 1, 4))
    corrected_rollout, correction = correct_rollout(rollout, policy, max_teammate_ratio=1.05)
    assert correction.weight[0, 0, :3].tolist() == pytest.approx(expected_weights, rel=1e-5)
    assert correction.trace[0, 0, :3].tolist() == pytest.approx(expected_traces, rel=1e-5)
    assert torch.equal(corrected_rollout.probs, policy.probs)


def test_the_advantage_sums_the_baselines_errors_along_the_cut_trace():
    team, gamma, td_lambda = make_team(actions=4), 0.9, 0.8
    settings = {"gamma": gamma, "td_lambda": td_lambda, "target_rate": 1.0, "rewards": "own"}
    coma = Coma(team, Network(team), EpsilonFloor(), bootstrap="baseline", **settings)
    rollout = make_rollout(team, length=5)
    value, baseline, ratios = torch.rand(3, 6, 2, 2, generator=torch.Generator().manual_seed(0))
    rollout, correction = correct_rollout(rollout, make_policy(rollout, team, 2 * ratios), 1.05)
    estimate = Estimate(value, baseline)

    returns = coma.compute_returns(Minibatch(rollout, coma.critic_state, correction), estimate)

    errors = rollout.steps.reward[1:] + gamma * baseline[1:] - baseline[:-1]
    factors = gamma * td_lambda * correction.trace
    expected_advantage = torch.stack(
        [
            sum(factors[start + 1 : end + 1].prod(0) * errors[end] for end in range(start, 5))
            for start in range(5)
        ]
    )
    torch.testing.assert_close(
        coma.compute_advantages(rollout, estimate, returns), expected_advantage
    )


class ZeroCritic(Critic):
    """Outputs zero, and records its regression targets."""

    def __init__(self, team, memory_size, sees_actions):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(()))
        self.sees_actions, self.targets = sees_actions, []

    def forward(self, rollout):
        return Estimate(*[0 * self.weight * rollout.steps.reward] * 2)

    def loss(self, estimate, returns):
        self.targets.append(returns)
        return super().loss(estimate, returns)


@pytest.mark.parametrize("sees_actions", [False, True])
def test_a_reused_rollout_gives_the_current_policys_gradient_and_a_corrected_target(sees_actions):
    """A bandit whose arms pay 1 and 3. The behaviour policy is uniform, and the current one not."""
    team = make_team(agents=1, actions=2)
    network = Network(team, cell=None)
    head = network.towers[0].head
    head.weight.data.zero_()
    head.bias.data = torch.tensor([0.2, 0.8]).log()
    coma = Coma(
        *(team, network, EpsilonFloor("constant", 0.0)),
        partial(ZeroCritic, sees_actions=sees_actions),
        **dict.fromkeys(["normalise_advantages", "normalise_values"], False),
        entropy_weight=0,
        minibatches=1,
        reused_rollouts=1,
    )
    rollout = make_rollout(team, length=1, envs=2)
    rollout.action[0, :, 0] = torch.tensor([0, 1])
    rollout.steps.reward[1, :, 0] = torch.tensor([1.0, 3.0])
    coma.history.add(rollout, torch.zeros(2, 0))
    gradients = []

    def record_gradient(loss, step):
        gradients.append(torch.autograd.grad(loss, head.bias)[0])
        return {}

    coma.actor_optimiser.minimise = record_gradient
    new_rollout = make_rollout(team, length=1, envs=2)
    new_rollout.steps.reward.zero_()  # so it adds no gradient, and its target is zero
    coma.update(new_rollout, 0)

    # The derivative of the expected reward by logit i is p_i (r_i - 2.6).
    assert (-sum(gradients)).tolist() == pytest.approx([0.2 * -1.6, 0.8 * 0.4], rel=1e-5)
    expected_targets = [1, 3] if sees_actions else [0.4 * 1, 3]
    assert sum(coma.critic.targets).flatten().tolist() == pytest.approx(expected_targets)


def test_a_run_that_reuses_rollouts_resumes_exactly(tmp_path):
    def train_learner(name, steps, resume=False):
        team = TriggerEnv().teams[0]
        learner = Coma(
            *(team, Network(team, width=8), EpsilonFloor(horizon=1000), RecurrentCounterfactual),
            **{"reused_rollouts": 2, "minibatches": 1, "decay_steps": None},
        )
        train_small_run(tmp_path / name, learner=learner, steps=steps, resume=resume)
        return learner

    expected_learner = train_learner("whole", 192)
    train_learner("resumed", 96)
    resumed_learner = train_learner("resumed", 192, resume=True)
    assert states_equal(resumed_learner.state_dict(), expected_learner.state_dict())
    assert expected_learner.actor_optimiser.get_step_count() == 1 + 2 + 3 * 4
