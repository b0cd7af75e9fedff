import pytest
import torch

from marlkit import Collector, MarlkitError, Network, NetworkPolicy, evaluate, seeded
from marlkit_envs.matrix import MatrixGame
from marlkit_exploration.epsilon import EpsilonGreedy
from marlkit_qlearning.learner import QLearner
from marlkit_qlearning.mixers import Independent, Qmix, Vdn
from marlkit_qlearning.replay import ReplayBuffer
from stub_envs import FixedHorizonEnv, end_episode, make_rollout, make_team


def make_learner(team, exploration=None, **settings):
    network = Network(team, cell=None, width=32, previous_action=False)
    return QLearner(team, network, exploration or EpsilonGreedy("constant", 1), **settings)


@pytest.mark.parametrize(
    ("mixer_class", "expected_values", "expected_return"),
    [(Independent, [6.93, 4.455], 7), (Vdn, [6.93, 6.435], 7), (Qmix, [6.93, 7.92], 8)],
)
def test_the_two_step_game_reaches_its_exact_values(mixer_class, expected_values, expected_return):
    env = MatrixGame(num_envs=256, game="two_step")
    learner = make_learner(
        env.teams[0],
        mixer=mixer_class,
        td_lambda=0,
        gamma=0.99,
        batch_steps=1536,
        replay_ratio=6,
        warmup_steps=0,
        gap_scale=1,
        learning_rate=0.02,
        decay_steps=130_000,
        decay_to=0.01,
    )
    collector = Collector(env, learner.network, learner.exploration, chunk_length=3)
    while collector.step < 150_000:
        rollout = collector.collect()
        learner.update(rollout, collector.step)

    q_values = learner.model(rollout)
    assert rollout.steps.first[0].all()
    for first_action, expected_value in enumerate(expected_values):
        action = torch.zeros_like(rollout.action)
        action[..., 0] = first_action
        output = learner.model.mixer(q_values, action, rollout.steps)[0, 0, 0]
        value = learner.value_normaliser.denormalise(output).item()
        assert value == pytest.approx(expected_value, abs=0.12)
    assert evaluate(env, [NetworkPolicy(learner.network)], 4).means()["return"] == expected_return


@pytest.mark.parametrize("num_envs", [1, 5])
@pytest.mark.parametrize("mixer_class", [Independent, Qmix])
def test_a_split_batch_gradient_equals_the_full_batch_gradient(mixer_class, num_envs):
    team = make_team()
    learner = make_learner(team, mixer=mixer_class, batch_steps=4096)
    rollout = make_rollout(team, length=6, envs=num_envs)
    for step_index in (1, 3):  # so that the two sub-batches have unequal numbers of steps
        end_episode(rollout, step_index, num_envs - 1, terminated=True)
    expected = learner.optimiser.compute_gradient(learner.compute_loss(rollout)[0])
    torch.testing.assert_close(learner.compute_gradient(rollout)[0], expected)


def test_the_target_network_evaluates_the_online_networks_best_legal_action():
    team = make_team(agents=1)
    learner = make_learner(team, gamma=0.5, td_lambda=0, reward_scale=3, gap_scale=0.25)
    head = learner.target.module.network.towers[0].head
    head.weight.data.zero_()
    head.bias.data = torch.tensor([100.0, 20, 60])
    rollout = make_rollout(team, length=1, envs=1)
    rollout.steps.reward[1] = 1
    rollout.steps.legal[1, ..., 0] = False
    online_q_values = torch.tensor([9.0, 5, 1]).expand(2, 1, 1, 3)
    assert learner.compute_targets(rollout, online_q_values).item() == 3 * 1 + 0.5 * (
        60 + 0.25 * (20 - 60)
    )


def test_epsilon_and_the_replayed_step_count_do_not_depend_on_the_number_of_envs():
    def train_512_steps(num_envs):
        env = FixedHorizonEnv(num_envs=num_envs, horizon=1000)
        exploration = EpsilonGreedy(start=1, end=0, horizon=1024)
        learner = make_learner(
            env.teams[0], exploration, batch_steps=32, warmup_steps=64, replay_ratio=2
        )
        collector = Collector(env, learner.network, exploration, chunk_length=8)
        while collector.step < 512:
            metrics = learner.update(collector.collect(), collector.step)
        collector.sync_weights()
        min_probability = collector.collect().probs[-1].min().item()
        return metrics["replayed_steps"], learner.optimiser.get_step_count(), min_probability

    assert train_512_steps(1) == train_512_steps(8) == (896, 28, pytest.approx(0.5 / 3))


def test_qmix_is_strictly_increasing_in_every_agents_value():
    team = make_team(agents=3)
    steps = make_rollout(team, envs=50).steps
    q_values = (steps.obs[..., :1] - 1).requires_grad_()
    with seeded(0, "mixer"):
        joint_value = Qmix(team)(q_values, torch.zeros_like(steps.active, dtype=torch.int64), steps)
    assert (torch.autograd.grad(joint_value.sum(), q_values)[0] > 1e-3).all()


def test_replay_keeps_the_newest_sequences_within_its_memory_limit():
    replay_buffer = ReplayBuffer(megabytes=0.003, keep_state=False)
    for rollout_index in range(9):
        rollout = make_rollout(make_team(), envs=2)
        rollout.steps.obs[:] = 2 * rollout_index + torch.arange(2)[:, None, None]
        replay_buffer.add(rollout)
    assert 2500 < sum(field.nbytes for field in replay_buffer.fields) <= 3000
    sampled_obs = replay_buffer.sample(200, torch.Generator().manual_seed(0)).steps.obs
    assert sampled_obs.unique().tolist() == list(range(18 - len(replay_buffer), 18))


def test_a_replay_buffer_larger_than_memory_is_refused_at_construction():
    with pytest.raises(MarlkitError, match="replay_megabytes"):
        make_learner(make_team(), replay_megabytes=1e9)
