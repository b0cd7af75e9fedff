"""Time the SMAX kernel and JaxMARL's env on the CPU. Requires `pip install jaxmarl==0.2.0`.

    python benchmarks/smax_speed.py [MAP ...] [--num-envs COUNT ...]

Both compute observations, the state, action masks and the scripted enemy's actions, and reset
finished episodes. The agents take pre-sampled random actions. JaxMARL runs a compiled scan of its
batched step and may use every core; the kernel is called from Python on one thread. Compilation is
excluded, and so are the kernel's reset steps from its step count.
"""

import argparse
import time
from collections.abc import Callable

import jax
import numpy as np
import torch
from jaxmarl.environments.smax import HeuristicEnemySMAX, map_name_to_scenario

from marlkit_envs.smax import Smax

CHUNK_LENGTH = 32
DEFAULT_MAPS = ["2s3z", "5m_vs_6m", "3s5z_vs_3s6z", "27m_vs_30m"]


def measure_throughput(run_chunk: Callable[[], int], seconds: float) -> float:
    """Return steps per second. `run_chunk` returns the number of env steps that it ran."""
    run_chunk()  # warm-up
    start_time, step_count = time.perf_counter(), 0
    while (elapsed_seconds := time.perf_counter() - start_time) < seconds:
        step_count += run_chunk()
    return step_count / elapsed_seconds


def make_kernel_runner(env: Smax, actions: np.ndarray) -> Callable[[], int]:
    action_batches, is_first_step = torch.from_numpy(actions).unbind(), env.view.first.numpy()

    def run_chunk() -> int:
        step_count = 0
        for action_batch in action_batches:
            env.step([action_batch])
            step_count += env.num_envs - np.count_nonzero(is_first_step)
        return step_count

    return run_chunk


def make_jaxmarl_runner(map_name: str, actions: np.ndarray) -> Callable[[], int]:
    env, num_envs = HeuristicEnemySMAX(scenario=map_name_to_scenario(map_name)), actions.shape[1]

    def run_step(carry, action_batch):
        key, state, _ = carry
        keys = jax.random.split(key, num_envs + 1)
        action_dict = dict(zip(env.agents, action_batch.T, strict=True))
        obs, state, reward, done, _ = jax.vmap(env.step)(keys[1:], state, action_dict)
        # The outputs are in the carry so that they are computed.
        outputs = obs, reward, done, jax.vmap(env.get_avail_actions)(state)
        return (keys[0], state, outputs), None

    run_scan = jax.jit(
        lambda carry, action_batches: jax.lax.scan(run_step, carry, action_batches)[0]
    )
    key = jax.random.key(0)
    _, state = jax.vmap(env.reset)(jax.random.split(key, num_envs))
    carry_shapes, _ = jax.eval_shape(run_step, (key, state, None), actions[0])
    carry = key, state, jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), carry_shapes[2])
    carry = run_scan(carry, actions)  # the result's types can differ, and recompile in the warm-up

    def run_chunk() -> int:
        nonlocal carry
        carry = jax.block_until_ready(run_scan(carry, actions))
        return len(actions) * num_envs

    return run_chunk


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("maps", nargs="*", default=DEFAULT_MAPS)
    parser.add_argument("--num-envs", type=int, nargs="+", default=[128, 1024], metavar="COUNT")
    parser.add_argument("--seconds", type=float, default=3, help="the duration of each timing")
    arguments = parser.parse_args()
    jax.config.update("jax_platforms", "cpu")
    rng = np.random.default_rng(0)
    print("| Map | JaxMARL steps/s | Kernel steps/s | Ratio |\n|---|---|---|---|")
    for map_name in arguments.maps:
        peer_throughput = kernel_throughput = 0.0  # the maximum over num_envs
        for num_envs in arguments.num_envs:
            env = Smax(num_envs, map_name)
            [team] = env.teams
            actions = rng.integers(team.num_actions, size=(CHUNK_LENGTH, num_envs, team.num_agents))
            run_chunk = make_jaxmarl_runner(map_name, actions)
            peer_throughput = max(peer_throughput, measure_throughput(run_chunk, arguments.seconds))
            run_chunk = make_kernel_runner(env, actions)
            kernel_throughput = max(
                kernel_throughput, measure_throughput(run_chunk, arguments.seconds)
            )
        speedup = kernel_throughput / peer_throughput
        print(
            f"| `{map_name}` | {peer_throughput:,.0f} | {kernel_throughput:,.0f} | {speedup:.1f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
