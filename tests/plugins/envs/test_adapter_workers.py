import os
import random
import signal
import subprocess
import sys
import time
import types
from contextlib import closing
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch

from envs.adapter_helpers import SPREAD, collect_random_steps, step_env
from marlkit import MarlkitError, RandomPolicy, evaluate
from marlkit_envs.python_envs import PettingZoo

# Imported outside the `envs` package, whose tests import torch, so that workers do not load torch.
ENVS_MODULE = "adapter_envs"


@pytest.fixture(autouse=True)
def top_level_envs_module(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent)


def test_workers_give_identical_steps_and_exit_on_close():
    settings = {"num_envs": 5, "id": f"{ENVS_MODULE}:MixedSpacesEnv", "max_joint_actions": 4}
    initial_children = psutil.Process().children()
    with closing(PettingZoo(workers=2, **settings)) as env:
        assert len(psutil.Process().children()) == len(initial_children) + 2
        actual = collect_random_steps(env, 10)
    assert psutil.Process().children() == initial_children
    expected = collect_random_steps(PettingZoo(**settings), 10)
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)
    assert expected.reward[1].unique().numel() == 15  # each agent of each env has its own action


@pytest.mark.parametrize(
    ("kwargs", "error_type", "message"),
    [
        ({"fault": "raise"}, RuntimeError, "(?s)its cause.*ZeroDivisionError: the env's own bug"),
        ({"fault": "exit"}, MarlkitError, "worker died, with exit code 3"),
        ({"falt": "exit"}, MarlkitError, "falt"),
    ],
)
def test_a_failing_worker_is_reported_and_leaves_no_process(kwargs, error_type, message):
    initial_children = psutil.Process().children()
    with (
        pytest.raises(error_type, match=message),
        closing(
            PettingZoo(num_envs=2, id=f"{ENVS_MODULE}:FaultyEnv", kwargs=kwargs, workers=2)
        ) as env,
    ):
        collect_random_steps(env, 2)
    assert psutil.Process().children() == initial_children


@pytest.mark.parametrize("worker_count", [0, 2])
def test_each_env_is_rendered_by_its_own_render_method(worker_count):
    env_kwargs = {"id": SPREAD, "kwargs": {"render_mode": "rgb_array"}}
    with closing(PettingZoo(num_envs=3, workers=worker_count, **env_kwargs)) as env:
        first_frame, last_frame = env.render(0), env.render(2)
    assert (
        first_frame.shape == last_frame.shape == (700, 700, 3) and (first_frame != last_frame).any()
    )
    assert PettingZoo(num_envs=1, id=SPREAD).render() is None


@pytest.mark.parametrize("class_name", ["GlobalRngEnv", "ReseedingEnv"])
def test_a_seed_gives_identical_observations_for_any_worker_count(class_name):
    observations = []
    for worker_count, seed in [(0, 0), (0, 0), (2, 0), (0, 1)]:
        random.random(), np.random.rand()  # the caller's own sampling must not affect the env
        with closing(
            PettingZoo(num_envs=3, id=f"{ENVS_MODULE}:{class_name}", workers=worker_count)
        ) as env:
            observations.append(collect_random_steps(env, 10, seed).obs.sum(-1))
    expected_obs, repeated_obs, worker_obs, other_seed_obs = observations
    assert torch.equal(repeated_obs, expected_obs)
    assert torch.equal(worker_obs, expected_obs)
    assert (other_seed_obs != expected_obs).all()
    assert expected_obs.unique().numel() == expected_obs.numel()  # all observations are distinct


def install_main_env(monkeypatch, source):
    """Replace `__main__` with a module that has executed `source`, to simulate a user script."""
    module = types.ModuleType("__main__")
    monkeypatch.setitem(sys.modules, "__main__", module)
    exec(f"from {ENVS_MODULE} import *\n{source}", vars(module))


TORCH_ENV_SOURCE = """
import torch
class Env(GlobalRngEnv):
    def draw_sample(self):
        return super().draw_sample() + torch.rand(()).item()
"""


def test_the_callers_global_generators_are_not_modified(monkeypatch):
    install_main_env(monkeypatch, TORCH_ENV_SOURCE)

    def seed_generators(seed):
        random.seed(seed), np.random.seed(seed), torch.manual_seed(seed)
        np.random.normal()  # caches a second variate

    def draw_samples():
        return random.random(), np.random.normal(), np.random.rand(), torch.rand(()).item()

    observations = []
    for seed in (1, 2):
        seed_generators(seed)
        expected = draw_samples()
        seed_generators(seed)
        observations.append(collect_random_steps(PettingZoo(num_envs=2, id="__main__:Env"), 6).obs)
        assert draw_samples() == expected
    assert torch.equal(*observations)


def test_an_env_defined_in_main_runs_in_workers(monkeypatch):
    install_main_env(monkeypatch, "class Env(TerminalRewardEnv): pass")
    with closing(PettingZoo(num_envs=1, id="__main__:Env", workers=1)) as env:
        assert evaluate(env, [RandomPolicy()], episodes=2).means()["team_return"] == 3


def test_a_worker_ignores_stop_signals():
    with closing(PettingZoo(num_envs=1, id=f"{ENVS_MODULE}:StubEnv", workers=1)) as env:
        pid = env.workers[0].process.pid
        assert os.getpgid(pid) != os.getpgid(0)
        for signal_number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR2):
            os.kill(pid, signal_number)  # a scheduler signals every process of a job
        step_env(env, 1, 2, 3)
        assert env.observe()[0].reward.tolist() == [[1, 2, 3]]


PARENT_SCRIPT = f"""
import sys
from marlkit_envs.batch import ActionBatch, ShardSettings, SpaceSettings
from marlkit_envs.factories import load_pettingzoo_factory
from marlkit_envs.workers import SubprocessWorker
import numpy as np

worker = SubprocessWorker()
factory = load_pettingzoo_factory("{ENVS_MODULE}:FaultyEnv", dict(fault=sys.argv[1]))
settings = ShardSettings(None, True, False, SpaceSettings(False, "auto", 1, 1))
worker.send("build", factory, [0], settings)
worker.send("step", ActionBatch(np.zeros((1, 3, 1), int), np.zeros((1, 3, 0))))
input()
"""


def wait_until(condition, timeout=60):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_blocked_worker_exits_when_its_parent_is_killed(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(sys.path))
    marker_path = tmp_path / "blocked"
    command = [sys.executable, "-c", PARENT_SCRIPT, marker_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as parent_process:
        wait_until(marker_path.exists)
        [worker_process] = psutil.Process(parent_process.pid).children()
        parent_process.kill()
    wait_until(lambda: has_exited(worker_process))
