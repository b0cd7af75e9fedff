import pytest

from marlkit.training.budget import Budget
from runs import MATRIX
from training.small_runs import TriggerEnv, train_small_run


@pytest.mark.parametrize(
    ("max_steps", "max_seconds", "elapsed_seconds", "expected_total_steps"),
    [
        (10**9, None, 30, None),
        (None, 60, 1, 60_000),
        (10**9, 60, 1, None),  # too early to estimate
        (10**9, 60, 30, 2000),  # the time limit ends the run
        (1500, 60, 30, 1500),  # the step limit ends the run
    ],
)
def test_schedules_follow_the_limit_that_ends_the_run(
    max_steps, max_seconds, elapsed_seconds, expected_total_steps
):
    budget = Budget(max_steps, max_seconds, default_steps=1)
    needs_estimate = budget.needs_estimate(elapsed_seconds)
    actual_total_steps = (
        budget.estimate_total_steps(1000, elapsed_seconds) if needs_estimate else None
    )
    assert actual_total_steps == expected_total_steps


def test_a_time_budget_does_not_extend_a_run_at_learning_rate_zero(marlkit, run_failing_command):
    marlkit(
        *MATRIX, "learner.decay_to=0", "learner.decay_steps=100", "steps=100", "hydra.run.dir=run"
    )
    assert "learning rate is 0" in run_failing_command("resume", "run", "minutes=1")


def test_a_slow_envs_rollouts_fit_the_budget_and_keep_their_length_on_resume(tmp_path):
    for max_steps, resume, expected_steps in [(100, False, 128), (130, True, 192)]:
        env = TriggerEnv()
        env.slow = True
        summary = train_small_run(tmp_path, env, steps=max_steps, chunk_length=None, resume=resume)
        assert summary["steps"] == expected_steps
