"""Train BenchMARL's MAPPO on a VMAS task with continuous actions, and print its final returns.

    python train_benchmarl.py TASK SETTING SEED SECONDS EPISODE_COUNT

SECONDS excludes start-up and evaluation, and the iteration in progress at the timeout completes.
"""

import json
import sys
import tempfile
import time
from contextlib import suppress

import torch
from benchmarl.algorithms import MappoConfig
from benchmarl.environments import VmasTask
from benchmarl.experiment import Experiment, ExperimentConfig
from benchmarl.experiment.callback import Callback
from benchmarl.models import MlpConfig
from torchrl.envs.utils import ExplorationType, set_exploration_type

CONFIG_OVERRIDES = {
    "default": {},  # 45 epochs over each batch of 6,000 steps, collected from 10 envs
    # With 4 epochs, collection from 10 envs would dominate. The batch size is unchanged.
    "four_epochs": {"on_policy_n_minibatch_iters": 4, "on_policy_n_envs_per_worker": 60},
}


class TrainingTimeout(BaseException):
    """Not an `Exception`, since `Experiment.run` closes the evaluation env after one of those."""


class TimeoutCallback(Callback):
    """Ends training after the first iteration that completes at or after `deadline`."""

    deadline = float("inf")

    def on_train_end(self, *_: object) -> None:
        if time.perf_counter() >= self.deadline:
            raise TrainingTimeout


@torch.no_grad()
def measure_return(experiment: Experiment, exploration_type: ExplorationType) -> float:
    """Return the mean over agents and evaluation envs of the return of each env's first episode."""
    with set_exploration_type(exploration_type):
        rollout = experiment.test_env.rollout(
            experiment.max_steps, experiment.policy, break_when_any_done=False
        )
    [group] = experiment.group_map
    rewards = rollout["next", group, "reward"].mean((-2, -1))  # [B, T]
    done = rollout["next", "done"].squeeze(-1).long()
    is_first_episode = done.cumsum(1) == done
    return (rewards * is_first_episode).sum(1).mean().item()


def main(task_name: str, setting: str, seed: int, seconds: float, episode_count: int) -> None:
    config = ExperimentConfig.get_from_yaml()
    config.loggers = []  # the default includes W&B
    config.evaluation = config.render = config.create_json = False
    config.evaluation_episodes = episode_count
    config.max_n_frames = 10**10
    vars(config).update(CONFIG_OVERRIDES[setting])
    task = VmasTask[task_name.upper()].get_from_yaml()
    callback = TimeoutCallback()
    with tempfile.TemporaryDirectory() as config.save_folder:
        experiment = Experiment(
            task=task,
            algorithm_config=MappoConfig.get_from_yaml(),
            model_config=MlpConfig.get_from_yaml(),
            seed=seed,
            config=config,
            callbacks=[callback],
        )
        start_time = time.perf_counter()
        callback.deadline = start_time + seconds
        with suppress(TrainingTimeout):
            experiment.run()
        result = {
            "task_config": task.config,
            "seconds": time.perf_counter() - start_time,
            "steps": experiment.total_frames,
            "deterministic_return": measure_return(experiment, ExplorationType.DETERMINISTIC),
            "sampled_return": measure_return(experiment, ExplorationType.RANDOM),
        }
        experiment.close()
    print(json.dumps(result))


if __name__ == "__main__":
    task_name, setting, seed, seconds, episode_count = sys.argv[1:]
    main(task_name, setting, int(seed), float(seconds), int(episode_count))
