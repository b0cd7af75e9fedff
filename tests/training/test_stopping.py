import errno
import os
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from functools import partial

import pytest
import torch

from marlkit import Callback, MarlkitError
from marlkit.runtime import signals
from marlkit.runtime.signals import Interrupted
from marlkit.state import states_equal
from marlkit.storage.run_directory import read_summary
from runs import MATRIX
from training.small_runs import (
    TriggerEnv,
    get_saved_step,
    make_learner,
    raise_error,
    read_weights,
    train_small_run,
)

pytestmark = pytest.mark.skipif(os.name == "nt", reason="uses POSIX signals")


@contextmanager
def use_handler(signal_number, handler):
    previous_handler = signal.signal(signal_number, handler)
    try:
        yield
    finally:
        signal.signal(signal_number, previous_handler)


def make_signalling_env(signal_number, call_index=20):
    """By default the signal arrives in the third iteration, which ends at step 96."""
    return TriggerEnv(partial(signal.raise_signal, signal_number), call_index)


@pytest.mark.parametrize(
    "signal_name", ["SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2", "SIGXCPU"]
)
def test_a_signal_saves_a_run_that_resumes_exactly(tmp_path, signal_name):
    signal_number, run = getattr(signal, signal_name), tmp_path / "run"
    with use_handler(signal_number, signal.SIG_DFL), pytest.raises(Interrupted) as interruption:
        train_small_run(run, make_signalling_env(signal_number), steps=160)
    assert interruption.value.signal_number == signal_number
    assert (read_summary(run)["status"], get_saved_step(run)) == ("interrupted", 96)
    train_small_run(run, steps=160, resume=True)
    train_small_run(tmp_path / "uninterrupted", steps=160)
    assert states_equal(read_weights(run), read_weights(tmp_path / "uninterrupted"))


def test_a_launchers_handler_is_called_once_after_the_save(tmp_path):
    saved_steps = []

    def requeue_job(signal_number, frame):
        saved_steps.append(get_saved_step(tmp_path))
        raise RuntimeError("not requeued")

    with use_handler(signal.SIGUSR2, requeue_job), pytest.raises(RuntimeError, match="requeued"):
        train_small_run(tmp_path, make_signalling_env(signal.SIGUSR2), steps=160)
    assert saved_steps == [96]
    assert read_summary(tmp_path)["status"] == "interrupted"


@pytest.mark.parametrize(
    ("signal_name", "handler"),
    [("SIGHUP", signal.SIG_IGN), ("SIGTERM", lambda signal_number, frame: None)],
)
def test_a_signal_that_the_program_ignores_does_not_stop_the_run(tmp_path, signal_name, handler):
    signal_number = getattr(signal, signal_name)
    with use_handler(signal_number, handler):
        summary = train_small_run(tmp_path, make_signalling_env(signal_number), steps=160)
        assert signal.getsignal(signal_number) is handler
    assert (summary["status"], summary["steps"]) == ("finished", 160)


@pytest.mark.parametrize(("window_seconds", "expected_step"), [(1000, 96), (-1, 64)])
def test_a_duplicate_signal_is_ignored_and_a_later_signal_aborts_the_iteration(
    tmp_path, monkeypatch, window_seconds, expected_step
):
    def send_signal_twice():
        signal.raise_signal(signal.SIGTERM)
        monkeypatch.setattr(signals, "_DUPLICATE_WINDOW_SECONDS", window_seconds)
        signal.raise_signal(signal.SIGTERM)

    with pytest.raises(Interrupted):
        train_small_run(tmp_path, TriggerEnv(send_signal_twice, 20), steps=160)
    assert get_saved_step(tmp_path) == expected_step


@pytest.mark.parametrize(("evaluate_every", "expected_step"), [(64, 64), (10**6, 96)])
def test_a_signal_cancels_a_periodic_or_final_evaluation(tmp_path, evaluate_every, expected_step):
    evaluation_env = make_signalling_env(signal.SIGTERM, call_index=3)
    with pytest.raises(Interrupted):
        train_small_run(
            tmp_path, evaluation_env=evaluation_env, evaluate_every=evaluate_every, steps=96
        )
    assert evaluation_env.call_count == 3
    assert read_summary(tmp_path)["status"] == "interrupted"
    assert get_saved_step(tmp_path) == expected_step
    summary = train_small_run(tmp_path, steps=96, resume=True)
    assert (summary["steps"], summary["evaluation"]["length"]) == (96, 50)


@pytest.mark.parametrize("settings", [{"threads": 1}, {"threads": 2}, {"overlap": False}])
def test_an_env_exception_saves_a_checkpoint_and_the_printed_instruction_resumes(
    tmp_path, capsys, settings
):
    with pytest.raises(RuntimeError, match="simulated failure"):
        train_small_run(tmp_path, TriggerEnv(raise_error, 20), steps=160, **settings)
    assert (read_summary(tmp_path)["status"], get_saved_step(tmp_path)) == ("failed", 64)
    assert f"marlkit.train with folder={str(tmp_path)!r}, resume=True" in capsys.readouterr().err
    assert train_small_run(tmp_path, steps=160, resume=True, **settings)["steps"] == 160
    assert "the episodes restart" in capsys.readouterr().out


def test_an_env_failure_after_a_process_group_signal_has_status_interrupted(tmp_path):
    def kill_subprocess():
        signal.raise_signal(signal.SIGTERM)
        raise EOFError

    with pytest.raises(Interrupted):
        train_small_run(tmp_path, TriggerEnv(kill_subprocess, 20), steps=160)
    assert (read_summary(tmp_path)["status"], get_saved_step(tmp_path)) == ("interrupted", 64)


def test_an_exception_in_a_callback_or_an_evaluation_saves_a_checkpoint(tmp_path):
    class FailingCallback(Callback):
        def on_log(self, metrics, step):
            raise_error()

    with pytest.raises(RuntimeError):
        train_small_run(
            tmp_path / "callback", callbacks=[FailingCallback()], log_every=64, steps=160
        )
    evaluation_settings = {"evaluation_env": TriggerEnv(raise_error, 1), "evaluate_every": 96}
    with pytest.raises(RuntimeError):
        train_small_run(tmp_path / "evaluation", **evaluation_settings, steps=160)
    assert [get_saved_step(tmp_path / run_name) for run_name in ("callback", "evaluation")] == [
        64,
        96,
    ]


def test_a_partly_applied_update_is_not_saved(tmp_path, monkeypatch):
    learner = make_learner()
    monkeypatch.setattr(learner, "update", lambda rollout, step: raise_error())
    with pytest.raises(RuntimeError):
        train_small_run(tmp_path, learner=learner, steps=160)
    assert get_saved_step(tmp_path) == 0


def test_infinite_weights_are_not_saved(tmp_path):
    learner = make_learner()

    def corrupt_critic():
        next(learner.critic.parameters()).data.fill_(torch.inf)
        signal.raise_signal(signal.SIGTERM)

    with pytest.raises(Interrupted) as interruption:
        train_small_run(tmp_path, TriggerEnv(corrupt_critic, 20), learner, steps=160)
    assert isinstance(interruption.value.__context__, MarlkitError)
    assert get_saved_step(tmp_path) == 0


def test_a_closed_terminal_saves_a_checkpoint(tmp_path, monkeypatch):
    def write_to_closed_terminal(text):
        raise OSError(errno.EIO, "Input/output error")

    monkeypatch.setattr("marlkit.training.progress._redirect_closed_output", lambda: None)
    env = TriggerEnv(partial(monkeypatch.setattr, sys.stdout, "write", write_to_closed_terminal), 1)
    with pytest.raises(Interrupted):
        train_small_run(tmp_path, env, steps=160)
    monkeypatch.undo()
    assert (read_summary(tmp_path)["status"], get_saved_step(tmp_path)) == ("interrupted", 32)


def test_a_closed_pipe_saves_a_checkpoint_and_exits_as_for_sigpipe(tmp_path):
    script_source = (
        "from marlkit.training import progress; progress._LINE_INTERVAL_SECONDS = 0\n"
        "from marlkit.commands.main import main; main()"
    )
    command = [sys.executable, "-c", script_source, *MATRIX, "steps=1e9", "hydra.run.dir=run"]
    pipe_options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with (
        subprocess.Popen(command, cwd=tmp_path, **pipe_options) as process,
        ExitStack() as exit_stack,
    ):
        exit_stack.callback(process.kill)
        next(line for line in process.stdout if line.startswith(b"step "))
        process.stdout.close()  # as in `marlkit 2>&1 | head`
        assert process.wait(timeout=120) == 128 + signal.SIGPIPE
    summary = read_summary(tmp_path / "run")
    assert summary["status"] == "interrupted"
    assert get_saved_step(tmp_path / "run") == summary["steps"] > 0
