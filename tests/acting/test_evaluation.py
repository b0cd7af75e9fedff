import json
import math

import numpy as np
import pytest
import torch

from marlkit import (
    Env,
    Evaluation,
    MarlkitError,
    Policy,
    RandomPolicy,
    Role,
    TeamSpec,
    TimeStep,
    evaluate,
)
from marlkit.acting import episode_limit

INFINITE_LENGTH = math.inf


class ScheduledEnv(Env):
    """Env i cycles through the episode lengths in `schedules[i]`. A reset advances the cycle.

    The reward is 1 plus the sum of all teams' actions. `win` is written on `last` rows only, and
    `elapsed` on every row.
    """

    def __init__(self, schedules=((INFINITE_LENGTH,),), num_envs=1, team_count=1, max_steps=None):
        self.schedules, self.num_envs, self.max_steps = schedules, len(schedules), max_steps
        self.teams = (TeamSpec((Role("agent", (1,), (3,)),), stat_names=("win", "elapsed")),)
        self.teams *= team_count
        self.episode_indices = [-1] * self.num_envs
        self.step_count = 0

    def reset(self, seed):
        self.view = TimeStep.allocate(self.teams[0], self.num_envs)
        self.view.last.fill_(True)
        self.step([torch.zeros(self.num_envs, 1)])

    def observe(self):
        return [self.view] * len(self.teams)

    def step(self, actions):
        self.step_count += 1
        view = self.view.map(torch.Tensor.numpy)
        for env_index, schedule in enumerate(self.schedules):
            view.first[env_index] = view.last[env_index]
            self.episode_indices[env_index] += int(view.first[env_index])
            view.stats[env_index, 1] = 0 if view.first[env_index] else view.stats[env_index, 1] + 1
            episode_length = schedule[self.episode_indices[env_index] % len(schedule)]
            view.last[env_index] = view.stats[env_index, 1] == episode_length
        view.stats[view.last, 0] = 1
        self.view.reward[:] = (1 + sum(actions)) * ~self.view.first[:, None]


class FixedPolicy(Policy):
    def __init__(self, *probs):
        self.probs = torch.tensor(probs)

    def __call__(self, view, previous_action, memory):
        return self.probs.expand(view.legal.shape), memory


FIRST_ACTION_POLICY = FixedPolicy(1.0, 0.0, 0.0)


@pytest.fixture(autouse=True)
def reduce_step_limits(monkeypatch):
    """Scale the step limits down by 100, and make `monotonic` constant."""
    monkeypatch.setattr(episode_limit, "DEFAULT_MAX_STEPS", 10)
    monkeypatch.setattr(episode_limit, "ENDLESS_STEPS", 1000)
    monkeypatch.setattr(episode_limit, "_MARGIN_STEPS", 1)
    monkeypatch.setattr(episode_limit, "monotonic", lambda: 0.0)


def set_step_duration(monkeypatch, env, step_seconds):
    monkeypatch.setattr(episode_limit, "monotonic", lambda: env.step_count * step_seconds)


def test_non_terminating_episodes_are_truncated_and_reported():
    evaluation = evaluate(ScheduledEnv([[INFINITE_LENGTH]] * 2), [FIRST_ACTION_POLICY], episodes=5)
    assert evaluation.columns["return"].tolist() == [10] * 5
    assert (evaluation.to_plain()["truncated_episodes"], evaluation.to_plain()["truncated_at"]) == (
        5,
        10,
    )
    assert "5 of 5 episodes had not ended after 10 steps" in str(evaluation)


def test_an_overlong_episode_prints_one_notice_before_the_timeout(capsys):
    evaluate(ScheduledEnv([[10]]), [FIRST_ACTION_POLICY], episodes=2)
    assert capsys.readouterr().err == ""
    evaluation = evaluate(ScheduledEnv([[15]]), [FIRST_ACTION_POLICY], episodes=2)
    [notice] = capsys.readouterr().err.splitlines()
    assert "--max-steps or env.max_steps" in notice
    assert evaluation.truncated_episodes == 0


@pytest.mark.parametrize("step_seconds", [2, 100])
def test_a_slow_non_terminating_env_times_out_with_the_same_result(step_seconds, monkeypatch):
    env = ScheduledEnv()
    set_step_duration(monkeypatch, env, step_seconds)
    evaluation = evaluate(env, [FIRST_ACTION_POLICY], episodes=2)
    assert evaluation.columns["length"].tolist() == [10, 10]
    assert env.step_count < 60


@pytest.mark.parametrize(
    ("episode_length", "max_steps", "step_seconds"),
    [(999, None, 0), (1200, 1200, 0), (50, 50, 100), (11, None, 100)],
    ids=["undeclared", "declared", "declared and slow", "undeclared and slow"],
)
def test_a_finite_limit_is_not_truncated(episode_length, max_steps, step_seconds, monkeypatch):
    env = ScheduledEnv([[episode_length]], max_steps=max_steps)
    set_step_duration(monkeypatch, env, step_seconds)
    evaluation = evaluate(env, [FIRST_ACTION_POLICY], episodes=1)
    assert (evaluation.means()["length"], evaluation.truncated_episodes) == (episode_length, 0)
    assert "truncated" not in str(evaluation)


def test_the_timeout_applies_to_each_episode_and_not_to_their_sum(monkeypatch):
    env = ScheduledEnv([[40]])
    set_step_duration(monkeypatch, env, 1)
    assert evaluate(env, [FIRST_ACTION_POLICY], episodes=4).columns["length"].tolist() == [40] * 4


def test_the_limit_exceeds_every_episode_that_ended():
    evaluation = evaluate(
        ScheduledEnv([[25], [INFINITE_LENGTH]]), [FIRST_ACTION_POLICY], episodes=2
    )
    assert evaluation.columns["length"].tolist() == [25, 30]
    assert (evaluation.truncated_episodes, evaluation.truncated_at) == (1, 30)


def test_a_truncated_episode_does_not_inherit_the_previous_episodes_statistics():
    evaluation = evaluate(
        ScheduledEnv([[4, INFINITE_LENGTH]]), [FIRST_ACTION_POLICY], episodes=3, max_steps=4
    )
    assert evaluation.columns["win"].tolist() == [1, 0, 1]
    assert (
        evaluation.columns["elapsed"].tolist() == evaluation.columns["return"].tolist() == [4] * 3
    )
    assert evaluation.truncated_episodes == 1


def test_deterministic_selects_the_most_probable_action_of_the_evaluated_team_only():
    policy, env = FixedPolicy(0.3, 0.3, 0.4), ScheduledEnv([[1]] * 30)
    assert set(evaluate(env, [policy], 30).columns["return"]) == {1, 2, 3}
    assert set(evaluate(env, [policy], 30, deterministic=True).columns["return"]) == {3}

    env = ScheduledEnv([[1]] * 30, team_count=2)
    evaluation = evaluate(env, [RandomPolicy(), policy], 30, team=1, deterministic=True)
    assert set(evaluation.columns["return"]) == {3, 4, 5}


@pytest.mark.parametrize("deterministic", [False, True])
def test_nan_probabilities_are_an_error(deterministic):
    with pytest.raises(MarlkitError, match="NaN"):
        evaluate(
            ScheduledEnv([[1]]), [FixedPolicy(0.5, math.nan, 0.5)], 2, deterministic=deterministic
        )


@pytest.mark.parametrize("non_finite_value", [math.nan, math.inf])
def test_a_non_finite_statistic_is_null_in_json(non_finite_value):
    evaluation = Evaluation(
        {"return": np.array([2.0, 2.0]), "ratio": np.array([1.0, non_finite_value])}
    )
    serialised_evaluation = json.loads(json.dumps(evaluation.to_plain(), allow_nan=False))
    assert (serialised_evaluation["return"], serialised_evaluation["ratio"]) == (2, None)
    assert serialised_evaluation["intervals"] == {"return": [2, 2], "ratio": None}


def test_the_command_passes_its_flags_and_reports_truncation(marlkit, tmp_path):
    (tmp_path / "env").mkdir()
    (tmp_path / "env" / "endless.yaml").write_text(f"_target_: {__name__}.ScheduledEnv")
    argv = "evaluate", "random", "env=endless", "episodes=3", "--config-dir", tmp_path
    assert "3 of 3 episodes had not ended after 10 steps" in marlkit(*argv)
    evaluation = json.loads(marlkit(*argv, "--json", "--deterministic", "--max-steps", 20))
    assert (evaluation["return"], evaluation["truncated_episodes"], evaluation["truncated_at"]) == (
        20,
        3,
        20,
    )
