"""Small runs through `marlkit.train`, with 32 steps per iteration."""

import marlkit
from marlkit.storage import checkpoints
from marlkit_coma.learner import Coma
from marlkit_exploration.epsilon import EpsilonFloor
from stub_envs import ActionCountEnv

SETTINGS = {"chunk_length": 8, "episodes": 2, "threads": 1, "clip": False, "precision": "fp32"}


class TriggerEnv(ActionCountEnv):
    """Calls `trigger` in its `call_index`-th call to `step`. Episodes last 50 steps by default."""

    def __init__(self, trigger=None, call_index=0, num_envs=4, horizon=50):
        super().__init__(num_envs=num_envs, horizon=horizon)
        self.trigger, self.call_index, self.call_count = trigger, call_index, 0

    def step(self, actions):
        self.call_count += 1
        if self.call_count == self.call_index:
            self.trigger()
        super().step(actions)


def make_learner(**network_settings):
    team = TriggerEnv().teams[0]
    network = marlkit.Network(team, width=8, **network_settings)
    return Coma(team, network, EpsilonFloor(horizon=1000), decay_steps=2000)


def train_small_run(directory, env=None, learner=None, **settings):
    env, learner = env or TriggerEnv(), learner or make_learner()
    return marlkit.train(env, learner, folder=directory, **SETTINGS | settings)


def raise_error():
    raise RuntimeError("simulated failure")


def get_saved_step(directory):
    return checkpoints.read_latest(directory)["step"]


def read_weights(path):
    return marlkit.load_network(path).state_dict()


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}
