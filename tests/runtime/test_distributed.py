"""One run in two processes, started by torchrun on loopback."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from marlkit.state import states_equal
from marlkit.storage import checkpoints
from marlkit.storage.run_directory import read_summary
from runs import FIXED_SCHEDULES, MATRIX, read_trainer_state, read_wandb_runs

TESTS_DIRECTORY = Path(__file__).parents[1]
pytestmark = pytest.mark.skipif(
    sys.platform != "linux", reason="GLOO_SOCKET_IFNAME=lo requires Linux"
)


def run_torchrun(*arguments, cwd, program=("-m", "marlkit")):
    with socket.create_server(("127.0.0.1", 0)) as probe_socket:
        port = probe_socket.getsockname()[1]
    torchrun_options = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    command = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        *torchrun_options,
        *program,
        *arguments,
    ]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "PYTHONPATH": str(TESTS_DIRECTORY)}
    return subprocess.check_output(command, cwd=cwd, env=environment, text=True, timeout=600)


def test_a_two_rank_run_resumes_exactly(run_failing_command, tmp_path):
    # The ranks have 4 and 3 envs, so they take different numbers of gradient steps.
    overrides = [
        *MATRIX,
        "num_envs=7",
        "learner=iql",
        "learner.warmup_steps=0",
        "learner.batch_steps=16",
    ]
    overrides += FIXED_SCHEDULES
    output = run_torchrun(*overrides, "steps=800", "tracker=wandb", cwd=tmp_path)
    (uninterrupted_run,) = (tmp_path / "runs").iterdir()
    assert output.count("Final evaluation") == len(list(read_wandb_runs(uninterrupted_run))) == 1
    assert 800 <= read_summary(uninterrupted_run)["steps"] < 800 + 7 * 8

    rank_0_state, rank_1_state = (read_trainer_state(uninterrupted_run, rank) for rank in range(2))
    assert rank_0_state["learner"]["replayed"] > rank_1_state["learner"]["replayed"] > 0
    assert states_equal(rank_0_state["learner"]["model"], rank_1_state["learner"]["model"])
    assert not states_equal(
        rank_0_state["collector"]["actor"]["generator"],
        rank_1_state["collector"]["actor"]["generator"],
    )

    run_torchrun(*overrides, "steps=400", "hydra.run.dir=resumed", cwd=tmp_path)
    assert "2 process(es)" in run_failing_command("resume", "resumed", "steps=800")
    run_torchrun("resume", "resumed", "steps=800", cwd=tmp_path)
    assert states_equal(
        [rank_0_state, rank_1_state],
        [read_trainer_state(tmp_path / "resumed", rank) for rank in range(2)],
    )


def test_every_env_saves_and_resumes_and_one_failing_process_saves_both_ranks(tmp_path):
    script_path = Path(__file__).with_name("distributed_jobs.py")
    env_names = ["spread", "foraging", "unity_soccer", "smax", "rware"]
    run_torchrun(*env_names, program=[script_path], cwd=tmp_path)
    for env_name in env_names:
        assert read_summary(tmp_path / env_name)["steps"] >= 100
        assert all(
            "env" in read_trainer_state(tmp_path / env_name, rank)["collector"] for rank in range(2)
        )

    expected_states, resumed_states = (
        [read_trainer_state(tmp_path / run_name, rank) for rank in range(2)]
        for run_name in ("co_trained", "co_trained_resumed")
    )
    assert states_equal(resumed_states, expected_states)
    assert states_equal(
        *(state["opponent_updater"]["learner"]["network"] for state in expected_states)
    )

    checkpoint = checkpoints.read_checkpoint(tmp_path / "after_failure.pt")
    assert checkpoint["step"] == 128
    stored_arrays = [
        state["callbacks"]["Uint64Owner/0"]["array"] for state in checkpoint["processes"]
    ]
    assert [array.tolist() for array in stored_arrays] == [[2**63], [2**63 + 1]]
    assert (
        read_summary(tmp_path / "failing")["status"],
        read_summary(tmp_path / "failing")["steps"],
    ) == (
        "finished",
        256,
    )
