import pytest
import torch

from marlkit import Collector, MarlkitError, Network, RandomPolicy, evaluate
from marlkit_exploration.epsilon import EpsilonFloor
from marlkit_opponents.frozen import Frozen
from marlkit_opponents.self_play import SelfPlay
from stub_envs import AgentIdEnv, FixedHorizonEnv, NanEnv


def make_collector(env, opponent=None, **settings):
    return Collector(env, Network(env.teams[0], width=4), EpsilonFloor(), opponent, **settings)


def assert_agent_ids_match(rollout, agent_ids):
    agent_ids = agent_ids.expand_as(rollout.action)
    assert torch.equal(rollout.steps.obs[..., 0], agent_ids.float())
    assert torch.equal(rollout.action, agent_ids % 7)
    expected_rewards = (agent_ids + rollout.action / 8)[:-1]
    assert torch.equal(rollout.steps.reward[1:][rollout.valid], expected_rewards[rollout.valid])


@pytest.mark.parametrize("env_count", [1, 2, 3])
def test_observations_actions_and_rewards_belong_to_the_same_env_and_agent(env_count):
    env = AgentIdEnv(num_envs=env_count, agents=3, actions=7, horizon=2)
    rollout = make_collector(env, chunk_length=3).collect()
    assert_agent_ids_match(rollout, 100 * torch.arange(env_count)[:, None] + torch.arange(3))


@pytest.mark.parametrize("team", [0, 1])
@pytest.mark.parametrize("mirrored_count", [0, 2, 4])
def test_the_batch_contains_only_rows_from_the_current_weights(team, mirrored_count):
    env = AgentIdEnv(num_envs=4, teams=2, actions=7, horizon=5)
    opponent = SelfPlay(env, 1 - team, current_share=mirrored_count / 4)
    collector = make_collector(env, opponent, team=team, chunk_length=4)
    rollout = collector.collect()
    agent_ids = 100 * torch.arange(4)[:, None] + torch.arange(2)
    assert_agent_ids_match(
        rollout,
        torch.cat([agent_ids + 1000 * team, agent_ids[:mirrored_count] + 1000 * (1 - team)]),
    )
    assert collector.step == 16
    opponent_ids = agent_ids + 1000 * (1 - team)
    assert torch.equal(env.observe()[1 - team].reward, opponent_ids + opponent_ids % 7 / 8)


def test_a_snapshot_is_replaced_only_when_an_episode_begins():
    env = FixedHorizonEnv(num_envs=2, teams=2)
    env.reset(0)
    opponent = SelfPlay(env, current_share=0.0, pool_size=1, snapshot_every=10, swap_every=10)
    network = Network(env.teams[0], cell=None)
    for step, preferred_action in [(0, 0), (10, 2)]:
        network.towers[0].head.bias.data = 50.0 * torch.eye(3)[preferred_action]
        opponent.refresh(network, step)
    view = env.observe()[1]._replace(first=torch.tensor([False, True]))
    probs, _ = opponent(view, torch.zeros(2, 2).long(), torch.zeros(2, 2, 0))
    assert probs.argmax(-1).tolist() == [[0, 0], [2, 2]]


def test_consecutive_chunks_overlap_by_one_row_and_resets_are_not_steps():
    env = FixedHorizonEnv(num_envs=2, horizon=3)
    collector = make_collector(env, chunk_length=6)
    first_rollout, second_rollout = collector.collect(), collector.collect()
    for first_tensor, second_tensor in zip(
        first_rollout.tensors(), second_rollout.tensors(), strict=True
    ):
        assert torch.equal(first_tensor[-1], second_tensor[0])
    assert collector.step == env.step_count == 18
    is_first = first_rollout.steps.first
    assert (first_rollout.memory[is_first] == 0).all() and (
        first_rollout.memory[~is_first] != 0
    ).any()
    assert (first_rollout.previous_action[is_first] == -1).all()
    assert torch.equal(
        first_rollout.previous_action[1:][~is_first[1:]], first_rollout.action[:-1][~is_first[1:]]
    )


@pytest.mark.parametrize("field_name", ["reward", "obs", "state"])
def test_a_nan_is_reported_by_field_and_step(field_name):
    collector = make_collector(NanEnv(field_name, nan_step=50, num_envs=1, horizon=7))
    with pytest.raises(MarlkitError, match=f"`{field_name}` at step 50$"):
        for _ in range(5):
            collector.collect()


def test_evaluation_is_not_biased_towards_short_episodes():
    env = FixedHorizonEnv(num_envs=2, horizon=torch.tensor([1, 9]))
    evaluation = evaluate(env, [RandomPolicy()], episodes=10)
    assert (evaluation.episodes, evaluation.means()["length"], evaluation.means()["return"]) == (
        10,
        5,
        5,
    )
    assert evaluation.interval("return") == pytest.approx((1.9838, 8.0162), abs=1e-4)


def test_a_proportion_has_a_wilson_interval():
    evaluation = evaluate(FixedHorizonEnv(), [RandomPolicy()], episodes=10)
    assert evaluation.interval("return") == pytest.approx((0.7225, 1), abs=1e-4)


def test_an_env_with_one_team_rejects_an_opponent():
    with pytest.raises(MarlkitError, match="one team"):
        Frozen(FixedHorizonEnv(), "random")
