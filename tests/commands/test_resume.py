"""The overrides that `resume` accepts. A refused resume must modify no file."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from omegaconf import OmegaConf

from marlkit.storage.run_directory import read_summary
from runs import MINIMAL_RUN

STORED_RUN_DIRECTORY = Path(__file__).parents[1] / "fixtures/format_1/matrix_coma"


@pytest.fixture
def run_directory(tmp_path):
    return shutil.copytree(STORED_RUN_DIRECTORY, tmp_path / "run")


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("[!.]*") if path.is_file()}


@pytest.mark.parametrize(
    "override", ["steps=100", "env.max_steps=5", "learner.decay_steps=-1", "device=tpu"]
)
def test_a_refused_resume_changes_no_file(run_failing_command, run_directory, override):
    expected = read_files(run_directory)
    run_failing_command("resume", run_directory, "steps=7000", override)
    assert read_files(run_directory) == expected


def test_schedules_can_be_extended(marlkit, run_directory):
    marlkit(
        "resume",
        run_directory,
        "steps=6100",
        "learner.decay_steps=9000",
        "exploration.horizon=8000",
    )
    config = OmegaConf.load(run_directory / "config.yaml")
    assert (config.learner.decay_steps, config.exploration.horizon) == (9000, 8000)


def test_a_time_limit_can_be_added_to_a_config_without_max_steps(marlkit, run_directory):
    config = OmegaConf.load(run_directory / "config.yaml")
    del config.env.max_steps
    OmegaConf.save(config, run_directory / "config.yaml")
    assert '"length": 3.0' in marlkit(
        "evaluate", run_directory, "env.max_steps=3", "episodes=2", "--json"
    )
    marlkit("resume", run_directory, "steps=6100", "env.max_steps=30")
    assert read_summary(run_directory)["evaluation"]["length"] == 30


def test_a_single_team_can_be_confirmed_but_not_split(marlkit, run_failing_command, tmp_path):
    env_overrides = ["env=gymnasium", "env.id=CartPole-v1", "env.max_steps=5", "num_envs=2"]
    marlkit(*env_overrides, *MINIMAL_RUN, "chunk_length=8", "steps=32", "hydra.run.dir=run")
    assert "'env.teams' cannot change" in run_failing_command("resume", "run", "env.teams=[a,b]")
    marlkit("resume", "run", "steps=64", "env.teams=one")
    assert OmegaConf.load(tmp_path / "run/config.yaml").env.teams == "one"


def test_a_truncated_summary_is_replaced(marlkit, run_directory):
    os.truncate(run_directory / "summary.json", 40)
    marlkit("resume", run_directory, "steps=6100")
    assert read_summary(run_directory)["status"] == "finished"


@pytest.mark.skipif(os.name == "nt", reason="Windows reports a closed pipe as EINVAL")
def test_a_closed_stdout_exits_with_status_141_and_no_message():
    read_fd, write_fd = os.pipe()
    os.close(read_fd)
    with os.fdopen(write_fd, "w") as stdout:
        command = [sys.executable, "-m", "marlkit", "--help"]
        result = subprocess.run(command, stdout=stdout, stderr=subprocess.PIPE, text=True)
    assert (result.returncode, result.stderr) == (141, "")
