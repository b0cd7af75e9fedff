import errno
import os
import random
import shutil
import signal
import time
from pathlib import Path

import pytest
import torch

from marlkit import MarlkitError, load_network
from marlkit.state import states_equal
from marlkit.storage import checkpoints
from marlkit.storage.metrics_csv import read_metrics
from marlkit.storage.run_directory import read_summary
from runs import (
    LEARNERS,
    MATRIX,
    SELF_PLAY,
    SOCCER,
    get_stub_env_overrides,
    launch_command,
    read_trainer_state,
    read_wandb_runs,
)


@pytest.mark.parametrize("learner_name", LEARNERS)
def test_a_moved_and_resumed_run_equals_an_uninterrupted_one(marlkit, tmp_path, learner_name):
    marlkit(*LEARNERS[learner_name], *SELF_PLAY, "steps=700", "hydra.run.dir=uninterrupted")
    marlkit(*LEARNERS[learner_name], *SELF_PLAY, "steps=350", "hydra.run.dir=partial")
    (tmp_path / "partial").rename(tmp_path / "moved")
    assert not states_equal(
        read_trainer_state(tmp_path / "uninterrupted"), read_trainer_state(tmp_path / "moved")
    )
    assert "Resuming at step" in marlkit("resume", "moved", "steps=700")
    assert states_equal(
        read_trainer_state(tmp_path / "uninterrupted"), read_trainer_state(tmp_path / "moved")
    )


def wait_for_progress(process):
    for line in process.stdout:
        if line.startswith("step "):
            return
    pytest.fail("The run ended before it trained")


def test_a_run_killed_and_resumed_in_new_processes_equals_an_uninterrupted_one(marlkit, tmp_path):
    overrides = [*LEARNERS["qmix"], *SELF_PLAY, "log_every=300", "evaluate_every=1e9", "steps=1e9"]
    train_argv = [*overrides, "checkpoint_seconds=1e-6", "hydra.run.dir=killed"]
    for attempt, argv in enumerate([train_argv, ["resume", "killed"]]):
        with launch_command(*argv, cwd=tmp_path) as process:
            wait_for_progress(process)
            time.sleep(random.Random(attempt).uniform(0.1, 0.4))
    steps_override = f"steps={checkpoints.read_latest(tmp_path / 'killed')['step'] + 700}"
    marlkit("resume", "killed", steps_override)
    marlkit(*overrides, steps_override, "hydra.run.dir=uninterrupted")

    assert states_equal(
        read_trainer_state(tmp_path / "uninterrupted"), read_trainer_state(tmp_path / "killed")
    )
    expected_rows, actual_rows = (
        read_metrics(tmp_path / run_name / "metrics.csv")
        for run_name in ("uninterrupted", "killed")
    )
    assert [(row["step"], row.get("q_loss")) for row in actual_rows] == [
        (row["step"], row.get("q_loss")) for row in expected_rows
    ]
    assert (
        len(list((tmp_path / "killed/checkpoints").iterdir())) == 3
    )  # two step_*.pt files and best.pt


@pytest.mark.skipif(os.name == "nt", reason="Windows cannot send these signals to one process")
def test_sigterm_saves_the_run_and_prints_how_to_resume(run_failing_command, tmp_path):
    overrides = [*MATRIX, "tracker=wandb", "log_every=1", "steps=1e9", "hydra.run.dir=run"]
    with launch_command(*overrides, cwd=tmp_path) as process:
        wait_for_progress(process)
        assert "Another process" in run_failing_command("resume", "run")
        process.send_signal(signal.SIGTERM)
        output, _ = process.communicate(timeout=120)
    run = tmp_path / "run"
    assert process.returncode == 128 + signal.SIGTERM and "Traceback" not in output
    assert f'python -m marlkit resume "{run}"' in output
    assert read_summary(run)["status"] == "interrupted"
    assert checkpoints.read_latest(run)["step"] == read_summary(run)["steps"] > 0
    assert [exit_codes for _, _, exit_codes in read_wandb_runs(run)] == [[0]]


def test_steps_logged_after_the_last_checkpoint_are_replaced(marlkit, tmp_path):
    run = tmp_path / "run"
    marlkit(*MATRIX, "tracker=wandb", "steps=100", "log_every=1", "hydra.run.dir=run")
    with (run / "metrics.csv").open("a") as file:
        file.write("150,999\n19")  # a row after the checkpoint, and a truncated row
    marlkit("resume", "run", "steps=300")
    rows = read_metrics(run / "metrics.csv")
    assert [row["step"] for row in rows] == [64, 128, 192, 248, 312]
    run_records, logged_rows, _ = zip(*read_wandb_runs(run), strict=True)
    assert len({record.run_id for record in run_records}) == 1
    assert [row["step"] for row in logged_rows[-1] if "seconds" in row][:3] == [192, 248, 312]


def test_a_corrupt_checkpoint_is_named_and_the_previous_one_is_used(marlkit, tmp_path, capsys):
    marlkit(*MATRIX, "steps=300", "checkpoint_seconds=1e-6", "hydra.run.dir=run")
    expected_state = read_trainer_state(tmp_path / "run")
    latest_path, previous_path = checkpoints.list_checkpoints(tmp_path / "run")
    checkpoint_bytes = bytearray(latest_path.read_bytes())
    checkpoint_bytes[len(checkpoint_bytes) // 2 : len(checkpoint_bytes) // 2 + 200] = bytes(
        range(200)
    )
    latest_path.write_bytes(checkpoint_bytes)
    assert f"Resuming at step {checkpoints.read_checkpoint(previous_path)['step']}" in marlkit(
        "resume", "run"
    )
    assert latest_path.name in capsys.readouterr().err
    assert states_equal(expected_state, read_trainer_state(tmp_path / "run"))


class MaliciousPayload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_loading_runs_no_pickled_code_and_rejects_a_later_format(tmp_path):
    torch.save(
        {"format": 1, "network": MaliciousPayload(tmp_path / "ran")}, tmp_path / "pickled.pt"
    )
    with pytest.raises(MarlkitError, match="not a marlkit checkpoint"):
        load_network(tmp_path / "pickled.pt")
    assert not (tmp_path / "ran").exists()
    torch.save({"format": checkpoints.FORMAT + 1}, tmp_path / "later.pt")
    with pytest.raises(MarlkitError, match="upgrade"):
        load_network(tmp_path / "later.pt")


def test_a_nan_reward_stops_the_run_and_keeps_the_last_valid_checkpoint(
    run_failing_command, tmp_path
):
    nan_env_overrides = [*get_stub_env_overrides("NanEnv"), "num_envs=1"]
    message = run_failing_command(
        *MATRIX, *nan_env_overrides, "checkpoint_seconds=1e-6", "hydra.run.dir=run"
    )
    assert "`reward` at step 50" in message
    assert checkpoints.read_latest(tmp_path / "run")["step"] == 48
    assert all(weight.isfinite().all() for weight in load_network(tmp_path / "run").parameters())


def test_a_full_disk_stops_the_run_with_its_checkpoint_intact(
    marlkit, run_failing_command, tmp_path, monkeypatch, capsys
):
    marlkit(*MATRIX, "steps=100", "hydra.run.dir=run")
    expected_state = read_trainer_state(tmp_path / "run")

    def raise_disk_full(content, file):
        file.write(b"partial")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(torch, "save", raise_disk_full)
    assert "No space left" in run_failing_command("resume", "run", "steps=300")
    assert "The last good checkpoint is step_000000000128.pt" in capsys.readouterr().err
    assert states_equal(expected_state, read_trainer_state(tmp_path / "run"))


def test_training_continues_when_wandb_fails(marlkit, tmp_path, monkeypatch, capsys):
    def raise_connection_error(**options):
        raise ConnectionError("no route")

    monkeypatch.setattr("wandb.init", raise_connection_error)
    marlkit(*MATRIX, "tracker=wandb", "steps=300", "log_every=1", "hydra.run.dir=run")
    assert read_summary(tmp_path / "run")["status"] == "finished"
    error_output = capsys.readouterr().err
    assert error_output.count("continues without it") == 1 and "no route" in error_output


def test_init_starts_a_new_run_from_only_the_network(marlkit, run_failing_command, tmp_path):
    marlkit(*MATRIX, "network=gru", "steps=500", "hydra.run.dir=old")
    marlkit(*MATRIX, "init=old", "seed=1", "steps=1", "hydra.run.dir=new")
    initial_checkpoint = checkpoints.read_checkpoint(
        checkpoints.list_checkpoints(tmp_path / "new")[-1]
    )
    assert initial_checkpoint["step"] == 0
    assert states_equal(initial_checkpoint["network"], load_network(tmp_path / "old").to_plain())
    assert "but the team is" in run_failing_command(*SOCCER, "init=old")
    shutil.rmtree(tmp_path / "old")
    assert "Resuming" in marlkit("resume", "new", "steps=200")


def test_a_trained_network_disables_the_envs_statistical_checks(marlkit, monkeypatch):
    env_counts = []
    monkeypatch.setattr(
        "marlkit.Env.disable_statistical_checks", lambda env: env_counts.append(env.num_envs)
    )
    for argv, is_trained in (
        ([*MATRIX, "steps=1", "hydra.run.dir=run"], False),
        ([*MATRIX, "steps=1", "init=run"], True),
        (["resume", "run", "steps=100"], True),
    ):
        env_counts.clear()
        marlkit(*argv)
        assert (8 in env_counts) == is_trained  # the evaluation env has 128


def test_resume_rejects_settings_that_would_change_the_run(marlkit, run_failing_command):
    marlkit(*MATRIX, "steps=1", "hydra.run.dir=run")
    assert "'num_envs' cannot change" in run_failing_command("resume", "run", "num_envs=4")
