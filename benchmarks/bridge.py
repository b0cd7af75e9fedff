"""Measure the Unity bridge's overhead relative to stepping `mlagents-envs` directly.

    python benchmarks/bridge.py

Both step SoccerTwos' eight fields (32 agents) in the tests' mock player, with random actions. The
mock player's time is not representative of Unity's, so the comparison uses only the CPU time of
the training process.
"""

import marlkit_unity.schemas  # noqa: F401

# isort: split

import argparse
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

import grpc
import numpy as np
import torch
from mlagents_envs import rpc_communicator
from mlagents_envs.base_env import ActionTuple
from mlagents_envs.environment import UnityEnvironment

from marlkit_unity.env import UnityEnv

sys.path.insert(0, str(Path(__file__).parents[1] / "tests/plugins"))
from unity.mock_player import make_build


class LoopbackCommunicator(rpc_communicator.RpcCommunicator):
    """The default communicator, modified to listen on a free loopback port."""

    def create_server(self):
        self.server = grpc.server(ThreadPoolExecutor(10))
        self.unity_to_external = rpc_communicator.UnityToExternalServicerImplementation()
        rpc_communicator.add_UnityToExternalProtoServicer_to_server(
            self.unity_to_external, self.server
        )
        self.port = self.server.add_insecure_port("127.0.0.1:0")
        self.server.start()
        self.is_open = True


class BaselineEnvironment(UnityEnvironment):
    def _get_communicator(self, *arguments):
        communicator = LoopbackCommunicator(*arguments)
        self._port = communicator.port
        return communicator


def step_baseline(env, rng):
    """Send actions for the pending decisions, and step until the next decision request."""
    for behavior_name, spec in env.behavior_specs.items():
        action_shape = (len(env.get_steps(behavior_name)[0]), spec.action_spec.discrete_size)
        env.set_actions(behavior_name, ActionTuple(discrete=rng.integers(3, size=action_shape)))
    env.step()
    while not any(len(env.get_steps(behavior_name)[0]) for behavior_name in env.behavior_specs):
        env.step()


def step_bridge(env, rng):
    env.step(torch.from_numpy(rng.integers(27, size=(2, env.num_envs, 2))))
    env.observe()


def time_steps(step_function, env, step_count):
    """Return milliseconds per step: this process's CPU time, and wall-clock time."""
    rng = np.random.default_rng(0)
    cpu_start_time, wall_start_time = time.process_time(), time.perf_counter()
    for _ in range(step_count):
        step_function(env, rng)
    return (
        1e3
        * np.array([time.process_time() - cpu_start_time, time.perf_counter() - wall_start_time])
        / step_count
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--steps", dest="step_count", type=int, default=50)
    options = parser.parse_args()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as build_directory, ExitStack() as stack:
        build_path = make_build(
            Path(build_directory, "Soccer.x86_64"), "soccer_scene.simulate_soccer"
        )
        baseline_env = stack.enter_context(closing(BaselineEnvironment(str(build_path))))
        bridge_env = stack.enter_context(closing(UnityEnv(8, build_path)))
        baseline_env.reset()
        bridge_env.reset(0)
        # Interleave short rounds, so that system load affects both measurements equally.
        round_times = [
            (
                time_steps(step_baseline, baseline_env, options.step_count),
                time_steps(step_bridge, bridge_env, options.step_count),
            )
            for _ in range(options.rounds)
        ]
    baseline_times, bridge_times = np.swapaxes(round_times, 0, 1)
    print(f"{'median ms per step':<20}{'CPU':>7}{'wall':>7}")
    for label, step_times in (("mlagents-envs", baseline_times), ("bridge", bridge_times)):
        print("{:<20}{:7.2f}{:7.2f}".format(label, *np.median(step_times, axis=0)))
    lower_quartile, median_overhead, upper_quartile = np.percentile(
        bridge_times[:, 0] / baseline_times[:, 0] - 1, [25, 50, 75]
    )
    print(
        f"The bridge adds {median_overhead:+.0%} CPU time "
        f"(quartiles {lower_quartile:+.0%} and {upper_quartile:+.0%})."
    )


if __name__ == "__main__":
    main()
