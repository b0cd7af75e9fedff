import pytest
import torch

from marlkit import load_network
from marlkit.storage import checkpoints
from marlkit.storage.metrics_csv import read_metrics
from training.small_runs import TriggerEnv, train_small_run


class TwoPhaseRewardEnv(TriggerEnv):
    """One-step episodes with a reward of `first_reward` after a reset, then `later_reward`.

    The policy has no effect, so with a fixed `first_reward` all first-episode returns are equal.
    """

    def __init__(self, first_reward, later_reward):
        super().__init__(horizon=1)
        self.first_reward, self.later_reward = first_reward, later_reward

    def write_view(self, view, action, team):
        is_first = self.step_count <= self.num_envs
        view.reward.fill_(self.first_reward if is_first else self.later_reward)


def get_best_step(directory):
    return checkpoints.read_checkpoint(directory / "checkpoints/best.pt")["step"]


def list_evaluation_steps(directory):
    return [row["step"] for row in read_metrics(directory / "metrics.csv") if "eval/return" in row]


def test_a_longer_final_evaluation_does_not_bias_best_checkpoint_selection(tmp_path):
    settings = {"evaluate_every": 32, "episodes": 40, "steps": 64}
    summary = train_small_run(tmp_path, evaluation_env=TwoPhaseRewardEnv(0, 10), **settings)
    assert summary["evaluation"]["return"] == 9
    assert get_best_step(tmp_path) == 32


def test_a_resumed_run_rescores_the_best_checkpoint_on_its_evaluation_env(tmp_path):
    train_small_run(tmp_path, evaluation_env=TwoPhaseRewardEnv(0, 0), steps=32)
    train_small_run(tmp_path, evaluation_env=TwoPhaseRewardEnv(5, 5), steps=64, resume=True)
    assert get_best_step(tmp_path) == 32


def test_better_final_weights_replace_the_best_checkpoint(tmp_path):
    train_small_run(tmp_path, steps=32)
    path = tmp_path / "checkpoints/best.pt"
    network = load_network(path)
    (output_bias,) = [weight for weight in network.parameters() if weight.shape == (3,)]
    output_bias.data.copy_(torch.tensor([-100, 0, 0]))  # never selects the rewarded action
    checkpoints.write_checkpoint(path, network, step=32)
    train_small_run(tmp_path, evaluation_env=TriggerEnv(), steps=64, resume=True)
    assert get_best_step(tmp_path) == 64


@pytest.mark.parametrize(
    ("evaluation_env_count", "env_attributes", "expected_steps"),
    [
        (1, {"slow": True}, list(range(84, 841, 84))),
        (4, {"slow": True}, [280, 560, 840]),
        (1, {}, [364, 728, 840]),
        (1, {"max_steps": 14}, [700, 840]),
    ],
)
def test_the_default_interval_is_a_tenth_of_the_budget_unless_evaluation_is_expensive(
    tmp_path, evaluation_env_count, env_attributes, expected_steps
):
    # An iteration is one 7-step episode in each of 4 envs. An evaluation costs 7 steps per env.
    env, evaluation_env = (
        TriggerEnv(horizon=7),
        TriggerEnv(num_envs=evaluation_env_count, horizon=7),
    )
    vars(evaluation_env).update(env_attributes)
    train_small_run(tmp_path, env, evaluation_env=evaluation_env, steps=expected_steps[-1])
    assert list_evaluation_steps(tmp_path) == expected_steps
