"""Time BenchMARL's MAPPO on VMAS football, with its default networks, 4 epochs and no evaluation.

python time_benchmarl.py NUM_ENVS CHUNK_LENGTH MINIBATCH_COUNT
"""

import json
import sys
import tempfile
import time

from benchmarl.algorithms import MappoConfig
from benchmarl.environments import VmasTask
from benchmarl.experiment import Experiment, ExperimentConfig
from benchmarl.experiment.callback import Callback
from benchmarl.models import MlpConfig

ITERATION_COUNT = 3  # the first is a warm-up and is excluded from the timing


class IterationTimer(Callback):
    """Records the time at which each training iteration ends."""

    def __init__(self) -> None:
        super().__init__()
        self.end_times: list[float] = []

    def on_train_end(self, *_: object) -> None:
        self.end_times.append(time.perf_counter())


def main(num_envs: int, chunk_length: int, minibatch_count: int) -> None:
    batch_steps = num_envs * chunk_length
    config = ExperimentConfig.get_from_yaml()
    config.prefer_continuous_actions = config.evaluation = config.create_json = False
    config.loggers = []
    config.on_policy_n_envs_per_worker = num_envs
    config.on_policy_collected_frames_per_batch = config.evaluation_interval = batch_steps
    config.on_policy_minibatch_size = batch_steps // minibatch_count
    config.on_policy_n_minibatch_iters = 4
    config.max_n_frames = ITERATION_COUNT * batch_steps
    timer = IterationTimer()
    with tempfile.TemporaryDirectory() as config.save_folder:
        Experiment(
            task=VmasTask.FOOTBALL.get_from_yaml(),
            algorithm_config=MappoConfig.get_from_yaml(),
            model_config=MlpConfig.get_from_yaml(),
            seed=0,
            config=config,
            callbacks=[timer],
        ).run()
    start_time, *end_times = timer.end_times
    throughput = len(end_times) * batch_steps / (end_times[-1] - start_time)
    print(json.dumps({"steps_per_second": throughput}))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
