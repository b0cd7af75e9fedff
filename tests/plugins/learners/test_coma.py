import itertools
import math
from functools import partial

import pytest
import torch

from marlkit import Collector, MarlkitError, Minibatch, Network, chosen, compute_policy_loss
from marlkit_coma.critics import CentralQV, CentralV, Counterfactual, IndependentQ, IndependentV
from marlkit_coma.episodic import EpisodeBuffer, EpisodicComa, group_by_time_step
from marlkit_coma.learner import Coma
from marlkit_exploration.epsilon import EpsilonFloor, EpsilonGreedy
from stub_envs import ActionCountEnv, FixedHorizonEnv, end_episode, make_rollout, make_team

CRITIC_CLASSES = [Counterfactual, CentralV, CentralQV, IndependentV, IndependentQ]


def make_coma(team, critic_class=Counterfactual, epsilon=0.0, learner_class=Coma, **settings):
    return learner_class(
        team=team,
        network=Network(team, cell=None, width=8, identity="slot"),
        exploration=EpsilonFloor("constant", epsilon),
        critic=partial(critic_class, width=32),
        **settings,
    )


def compute_returns(coma, rollout):
    return coma.compute_returns(Minibatch(rollout, coma.critic_state), coma.critic(rollout))


def randomise_weights(module, seed=0):
    generator = torch.Generator().manual_seed(seed)
    for weight in module.parameters():
        weight.data.normal_(std=0.4, generator=generator)


def set_q_values(critic, q_values):
    output_layer = critic.net[-1]
    output_layer.weight.data.zero_()
    output_layer.bias.data = torch.tensor([0.0, *q_values])


@pytest.mark.parametrize(
    ("q_weight", "expected"),
    [(1, [14.5, -26.5, 3.5]), (0, [5.5, 5.5, 5.5]), (0.5, [10, -10.5, 4.5])],
)
def test_the_advantage_matches_the_reference_values(q_weight, expected):
    team = make_team(agents=1)
    coma = make_coma(team, q_weight=q_weight)
    set_q_values(coma.critic, [11, -30, 0])
    rollout = make_rollout(team, length=1, envs=3)
    rollout.action[0, :, 0] = torch.arange(3)
    rollout.probs[:] = torch.tensor([0.5, 0.3, 0.2])
    estimate = coma.critic(rollout)
    advantage = coma.compute_advantages(rollout, estimate, returns=torch.full((1, 3, 1), 2.0))
    assert estimate.baseline[0].flatten().tolist() == pytest.approx([-3.5] * 3)
    assert advantage.flatten().tolist() == pytest.approx(expected)
    assert not advantage.requires_grad


def test_targets_use_the_target_critics_value_of_the_next_action():
    team = make_team()
    coma = make_coma(team, gamma=0.5)
    set_q_values(coma.target.module, [11, -30, 0])
    rollout = make_rollout(team, length=1, envs=1)
    rollout.steps.reward[1, 0] = torch.tensor([2.0, 0.0])
    rollout.action[1, 0] = torch.tensor([1, 2])
    assert compute_returns(coma, rollout).flatten().tolist() == [1 - 15, 1 + 0]


def test_with_a_state_value_critic_the_q_minus_baseline_advantage_is_the_td_error():
    team = make_team(agents=1)
    coma = make_coma(team, CentralV, q_weight=1, gamma=0.5)
    randomise_weights(coma.critic)
    rollout = make_rollout(team, length=3, envs=1)
    estimate = coma.critic(rollout)
    td_error = rollout.steps.reward[1:] + 0.5 * estimate.value[1:] - estimate.value[:-1]
    torch.testing.assert_close(
        coma.compute_advantages(rollout, estimate, compute_returns(coma, rollout)), td_error
    )


def test_an_agents_q_values_depend_on_teammate_actions_but_not_its_own_action():
    team = make_team(agents=3)
    critic = Counterfactual(team)
    randomise_weights(critic)
    rollout = make_rollout(team)
    previous_q_values = critic.compute_q_values(rollout)
    rollout.action[..., 1] = (rollout.action[..., 1] + 1) % 3
    has_changed = (critic.compute_q_values(rollout) != previous_q_values).any(-1)
    assert not has_changed[..., 1].any() and has_changed[..., [0, 2]].all()


@pytest.mark.parametrize("clip_range", [None, 0.2])
@pytest.mark.parametrize("critic_class", CRITIC_CLASSES)
def test_by_enumeration_the_baseline_leaves_the_expected_gradient_unchanged(
    critic_class, clip_range
):
    payoff_matrix = torch.tensor([[11.0, -30, 0], [-30, 7, 0], [0, 6, 5]])
    team = make_team()
    coma = make_coma(team, critic_class, epsilon=0.3, q_weight=0)
    randomise_weights(coma.network)
    randomise_weights(coma.critic)  # the baseline must be unbiased for any critic weights
    coma.critic.net[-1].weight.data *= 10
    weights = list(coma.network.parameters())
    rollout = make_rollout(team, length=1, envs=1)
    end_episode(rollout, 1, 0, terminated=True)

    probs = coma.exploration(coma.network(rollout), rollout.steps.legal, 0)
    rollout.probs[:] = probs.detach()
    first_agent_probs, second_agent_probs = probs[0, 0]
    expected = torch.autograd.grad(
        first_agent_probs @ payoff_matrix @ second_agent_probs, weights, retain_graph=True
    )

    expected_loss, baseline_magnitudes = 0, []
    for joint_action in itertools.product(range(3), repeat=2):
        joint_rollout = rollout.map(torch.clone)
        joint_rollout.action[0, 0] = torch.tensor(joint_action)
        joint_rollout.steps.reward[1] = payoff_matrix[joint_action]
        estimate = coma.critic(joint_rollout)
        advantage = coma.compute_advantages(
            joint_rollout, estimate, compute_returns(coma, joint_rollout)
        )
        log_prob = chosen(probs, joint_rollout.action)[:-1].log()
        loss, _ = compute_policy_loss(
            log_prob,
            log_prob.detach(),
            torch.zeros_like(log_prob),
            advantage,
            joint_rollout.acted,
            clip=clip_range,
            entropy_weight=0,
        )
        expected_loss += chosen(joint_rollout.probs, joint_rollout.action)[0].prod() * loss
        baseline_magnitudes.append(estimate.baseline[0].abs().max())
    actual = torch.autograd.grad(-team.num_agents * expected_loss, weights)
    assert max(baseline_magnitudes) > 0.1
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)


def test_with_many_agents_the_counterfactual_critic_lowers_gradient_variance():
    def measure_gradient_variance(critic_class):
        env = ActionCountEnv(num_envs=128, agents=8, actions=2)
        coma = make_coma(env.teams[0], critic_class, critic_learning_rate=0.02, q_weight=0)
        collector = Collector(env, coma.network, coma.exploration, chunk_length=2)
        for _ in range(250):
            rollout = collector.collect()
            coma.update_critic(rollout, coma.critic(rollout), compute_returns(coma, rollout), 0)
        collector.chunk_length = 40
        rollout = collector.collect()
        advantage = coma.compute_advantages(
            rollout, coma.critic(rollout), compute_returns(coma, rollout)
        )
        # The gradient of log pi with respect to action 0's logit, times the advantage.
        log_prob_gradient = (rollout.action == 0).float() - rollout.probs[..., 0]
        gradients = (log_prob_gradient[:-1] * advantage)[rollout.acted]
        assert gradients.mean() == pytest.approx(0.25, abs=0.02)
        return gradients.var().item()

    central_v_variance = measure_gradient_variance(CentralV)
    assert central_v_variance == pytest.approx(
        7 / 16, rel=0.15
    )  # seven teammates' Bernoulli variances, times 1/4
    assert measure_gradient_variance(Counterfactual) < central_v_variance / 10


def test_clipping_stops_the_gradient_only_where_the_ratio_would_move_further_out_of_range():
    rollout = make_rollout(make_team(agents=1, actions=2), length=1, envs=2)
    probs = torch.tensor([0.9, 0.1]).repeat(1, 2, 1, 1).requires_grad_()
    advantage = torch.tensor([1.0, -1.0]).view(1, 2, 1)
    loss, metrics = compute_policy_loss(
        probs[..., 0].log(),
        rollout.probs[:-1, ..., 0].log(),
        torch.zeros_like(advantage),
        advantage,
        rollout.acted,
        clip=0.2,
        entropy_weight=0,
    )
    assert metrics["clip_fraction"] == 1
    assert metrics["approx_kl"] == pytest.approx(0.8 - math.log(1.8))
    assert loss.item() == pytest.approx(-(1.2 - 1.8) / 2)
    assert torch.autograd.grad(loss, probs)[0][..., 0].flatten().tolist() == pytest.approx([0, 1])


def test_an_inactive_agent_with_no_legal_action_does_not_affect_the_actor_update():
    team = make_team()

    def update_with_noise(noise):
        coma = make_coma(team, epsilon=0.2)
        rollout = make_rollout(team)
        rollout.steps.active[..., 1] = rollout.steps.legal[..., 1, :] = False
        rollout.probs[..., 1, :] = 0
        rollout.steps.obs[..., 1, :] += noise
        advantage = rollout.steps.reward[1:] + torch.tensor([0, noise])
        metrics = coma.update_actor(rollout, coma.compute_policy(rollout, 0), advantage, 0)
        assert torch.tensor(list(metrics.values())).isfinite().all()
        return coma.network.state_dict(), metrics

    torch.testing.assert_close(update_with_noise(0.0), update_with_noise(100.0))


@pytest.mark.parametrize(
    ("minibatch_count", "num_envs", "expected_step_count"),
    [(None, 64, 4), (None, 1024, 2), (None, 3200, 3), (3, 64, 3)],
)
def test_by_default_a_large_rollout_is_split_into_minibatches_of_equal_size(
    minibatch_count, num_envs, expected_step_count
):
    team = make_team()
    coma = make_coma(team, minibatches=minibatch_count)
    coma.update(
        make_rollout(team, length=16, envs=num_envs, memory_size=coma.network.memory_size), 0
    )
    assert (
        coma.actor_optimiser.get_step_count()
        == coma.critic_optimiser.get_step_count()
        == expected_step_count
    )


def test_epsilon_greedy_is_refused():
    team = make_team()
    with pytest.raises(MarlkitError, match="EpsilonGreedy is for Q-learners"):
        Coma(team, Network(team), EpsilonGreedy())


def test_complete_episodes_are_reassembled_across_rollouts():
    env = FixedHorizonEnv(num_envs=2, horizon=torch.tensor([3, 7]))
    coma = make_coma(env.teams[0])
    collector = Collector(env, coma.network, coma.exploration, chunk_length=3)
    buffer = EpisodeBuffer(batch_steps=12)
    (batch,) = [batch for _ in range(3) for batch in buffer.generate_batches(collector.collect())]
    assert batch.steps.first[:, 0].nonzero().flatten().tolist() == [0, 4, 8]
    assert batch.steps.last[:, 0].nonzero().flatten().tolist() == [3, 7, 15]
    assert batch.steps.reward[..., 0].sum() == 13
    assert torch.equal(batch.previous_action[1:][batch.valid], batch.action[:-1][batch.valid])

    row_indices = torch.arange(15)[:, None, None]
    groups = group_by_time_step(batch, row_indices)
    expected_rows = [[0, 4, 8], [1, 5, 9], [2, 6, 10], [11], [12], [13], [14]]
    assert [returns.flatten().tolist() for _, returns in groups] == expected_rows
    for (rows, _), indices in zip(groups, expected_rows, strict=True):
        assert torch.equal(rows.action[0], batch.action[indices, 0])


def test_episodic_coma_takes_a_critic_step_for_each_timestep_and_one_actor_step():
    env = FixedHorizonEnv(num_envs=2, horizon=5)
    coma = make_coma(env.teams[0], learner_class=EpisodicComa, batch_steps=10)
    coma.update(Collector(env, coma.network, coma.exploration, chunk_length=6).collect(), 0)
    assert (coma.critic_optimiser.get_step_count(), coma.actor_optimiser.get_step_count()) == (5, 1)


@pytest.mark.parametrize(("entropy_decays", "expected_weight"), [(False, 0.5), (True, 0.5 * 0.6)])
def test_the_entropy_bonus_decays_with_the_learning_rate_only_if_enabled(
    entropy_decays, expected_weight
):
    team = make_team()
    coma = make_coma(
        team, entropy_weight=0.5, entropy_decays=entropy_decays, decay_steps=10, decay_to=0.2
    )
    rollout = make_rollout(team)
    metrics = coma.update_actor(
        rollout, coma.compute_policy(rollout, 5), torch.zeros(rollout.acted.shape), 5
    )
    assert metrics["actor_loss"] == pytest.approx(-expected_weight * metrics["entropy"])
