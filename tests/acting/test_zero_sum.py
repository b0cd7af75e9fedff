from dataclasses import replace

import pytest
import torch

from marlkit import Collector, rewards_for
from marlkit.acting.zero_sum import compute_zero_sum_rewards
from marlkit.training.trainer import Trainer
from marlkit_opponents.automatic import choose_opponent
from marlkit_opponents.self_play import SelfPlay
from stub_envs import FixedHorizonEnv, make_rollout, make_team
from training.small_runs import make_learner


class IndexedRewardEnv(FixedHorizonEnv):
    """An agent's reward is (1 + 4 * team) * (1 + env + 2 * slot)."""

    def write_view(self, view, action, team):
        indices = 1 + torch.arange(self.num_envs)[:, None] + 2 * torch.arange(2)
        view.reward.copy_((1 + 4 * team) * indices)


def make_steps(rewards, active):
    """Return one transition in each env, from the agents' rewards and whether they acted."""
    steps = make_rollout(make_team(), length=1, envs=len(rewards)).steps
    steps.reward[1], steps.active[0] = torch.tensor(rewards), torch.tensor(active)
    return steps


def test_the_team_reward_is_half_the_difference_whichever_agents_are_active():
    steps = make_steps([[1, 3], [2, 0], [0, 0]], active=[[1, 1], [1, 0], [0, 0]])
    opponent_steps = make_steps([[8, 0], [8, 0], [1, 3]], active=[[1, 1], [1, 0], [1, 1]])
    steps.reward[1:] = compute_zero_sum_rewards(steps, opponent_steps)
    assert steps.reward[1].tolist() == [[-1.5, -0.5], [-3, 0], [-1, -1]]
    assert rewards_for(steps, "team")[0, :, 0].tolist() == [-1, -3, -1]


@pytest.mark.parametrize(
    ("team", "expected_rewards", "expected_return"),
    [
        (0, [[-4.5, -3.5], [-6.5, -5.5], [1.5, 6.5]], 7.5),
        (1, [[1.5, 6.5], [3.5, 8.5], [-4.5, -3.5]], 37.5),
    ],
)
def test_snapshot_and_mirrored_columns_are_zero_sum_and_statistics_stay_raw(
    team, expected_rewards, expected_return
):
    env, learner = IndexedRewardEnv(num_envs=2, teams=2, horizon=3), make_learner()
    opponent = SelfPlay(env, 1 - team, current_share=0.5, zero_sum_rewards=True)
    collector = Collector(env, learner.network, learner.exploration, opponent, team, chunk_length=2)
    collector.collect()
    rewards = collector.collect().steps.reward  # episode steps 2 and 3, then a reset
    assert rewards.tolist() == [expected_rewards, expected_rewards, [[0, 0]] * 3]

    trainer = Trainer(collector, learner, overlap=False, parallel=False)
    trainer.train_iteration()
    assert trainer.train_iteration().episode_metrics["return"] == expected_return


@pytest.mark.parametrize(("stat_names", "expected"), [(("win", "loss"), True), (("win",), False)])
def test_auto_applies_only_if_the_env_reports_wins_and_losses(stat_names, expected):
    env = FixedHorizonEnv(teams=2)
    env.teams = [replace(team, stat_names=stat_names) for team in env.teams]
    assert choose_opponent(env, zero_sum_rewards="auto").zero_sum_rewards is expected
    assert not choose_opponent(env).zero_sum_rewards  # as for a config stored without the key
