"""Measure the CPU time of the sensor encoders and the MA-POCA critic, on one thread.

python benchmarks/encoders.py
"""

import time
import timeit
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from marlkit import EntitySensor, ImageSensor, Role, Rollout, SensorEncoder, TeamSpec, TimeStep
from marlkit.runtime.devices import configure_torch
from marlkit_coma.poca import Poca

WIDTH = 64
ROW_COUNTS_BY_SENSOR = {
    ImageSensor(6, 9, 8): 1024,
    ImageSensor(5, 40, 40): 256,
    ImageSensor(3, 84, 84): 128,
    ImageSensor(3, 457, 120): 16,
    EntitySensor(4, 4): 2048,
    EntitySensor(20, 23): 512,
    EntitySensor(100, 8): 64,
}
AGENT_COUNTS = (2, 8, 32)
CRITIC_ROW_COUNT, CRITIC_AGENT_COUNT = 17, 256  # time steps, and agents summed over envs


def print_times(label: str, compute_outputs: Callable[[], Tensor], row_count: int) -> None:
    """Print the least microseconds per row, without and with the backward pass."""
    functions = torch.no_grad()(compute_outputs), lambda: compute_outputs().sum().backward()
    forward_time, total_time = (
        min(timeit.repeat(function, timer=time.process_time, repeat=5, number=1)) * 1e6 / row_count
        for function in functions
    )
    print(f"| {label} | {forward_time:,.0f} | {total_time:,.0f} |", flush=True)


def measure_critic(agent_count: int) -> None:
    team = TeamSpec((Role("player", (64,), (5,)),) * agent_count)
    view = TimeStep.allocate(team, CRITIC_AGENT_COUNT // agent_count)
    steps = view.map(lambda field: torch.stack([field] * CRITIC_ROW_COUNT))
    steps.obs.normal_()
    action = torch.randint(team.num_actions, steps.active.shape)
    rollout = Rollout(steps, action, action, steps.legal.float(), steps.obs[..., :0])
    critic = Poca(team, width=WIDTH)
    print_times(f"MA-POCA, {agent_count} agents", lambda: critic(rollout).baseline, action.numel())


def main() -> None:
    print("| Input | Forward, µs per agent step | With the backward pass |\n|---|---|---|")
    with configure_torch(thread_count=1, precision="fp32"):
        for sensor, row_count in ROW_COUNTS_BY_SENSOR.items():
            role = Role("player", (sensor,), (5,))
            obs = torch.rand(row_count, 1, role.obs_size)
            print_times(str(sensor), partial(SensorEncoder([role], WIDTH), obs), row_count)
        for agent_count in AGENT_COUNTS:
            measure_critic(agent_count)


if __name__ == "__main__":
    main()
