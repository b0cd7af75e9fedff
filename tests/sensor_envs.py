"""Cue tasks whose cue is in an image or an entity sensor, or whose agents leave."""

import torch

from marlkit import (
    Collector,
    EntitySensor,
    ImageSensor,
    NetworkPolicy,
    Role,
    TeamSpec,
    TimeStep,
    evaluate,
)
from marlkit.training.trainer import Trainer
from stub_envs import FixedHorizonEnv

BOARD = ImageSensor(3, 9, 8)
ENTITIES = EntitySensor(4, 2)


class SensorCueEnv(FixedHorizonEnv):
    """Each sensor shows one bit, and an agent's reward is 1 for the action that the bits spell.

    A vector's first feature is the bit. An image has a noisy background, and a bright square at a
    random position in the channel with the bit's index. Among a random subset of the entity rows,
    the one whose first feature is 1 has the bit as its second.
    """

    def __init__(self, num_envs, sensors=(BOARD,), agents=2, teams=1):
        super().__init__(num_envs, horizon=4)
        self.role = Role("player", tuple(sensors), (2 ** len(sensors),))
        self.teams = (TeamSpec((self.role,) * agents),) * teams
        self.fields = [field for team in self.teams for field in TimeStep.allocate(team, num_envs)]
        self.cues = torch.zeros(teams, num_envs, agents, dtype=torch.int64)

    def write_view(self, view, action, team):
        view.reward.copy_(action == self.cues[team])
        self.cues[team].random_(self.role.num_actions, generator=self.generator)
        sensor_views = self.role.split_observation(view.obs.flatten(0, 1))
        for index, sensor_view in enumerate(sensor_views):
            write_bit = {2: self.write_vector, 3: self.write_entities, 4: self.write_image}
            write_bit[sensor_view.dim()](sensor_view, self.cues[team].flatten() >> index & 1)

    def write_vector(self, vectors, bits):
        vectors[:, 0] = bits

    def write_image(self, images, bits):
        row_count, _, height, width = images.shape
        images.uniform_(0.2, 0.4, generator=self.generator)
        side = max(min(height, width) // 6, 2)
        top, left = (
            torch.randint(size - side + 1, (row_count, 1), generator=self.generator)
            + torch.arange(side)
            for size in (height, width)
        )
        rows = torch.arange(row_count)[:, None, None]
        images[rows, bits[:, None, None], top[:, :, None], left[:, None]] = 1

    def write_entities(self, entities, bits):
        row_count, entity_count, _ = entities.shape
        entities.random_(2, generator=self.generator)
        entities[..., 0] = -1
        entities *= torch.rand(row_count, entity_count, 1, generator=self.generator) < 0.6
        cue_indices = torch.randint(entity_count, (row_count,), generator=self.generator)
        entities[torch.arange(row_count), cue_indices, :2] = torch.stack(
            [torch.ones(row_count), bits], 1
        )


class LeavingCueEnv(FixedHorizonEnv):
    """Agent a leaves after a + 1 steps, and only its last action counts.

    When the episode ends, every agent receives the fraction of those actions that matched the
    agent's cue. So all agents but the last are rewarded only after they have left.
    """

    def __init__(self, num_envs, branches=(2,), continuous_size=0):
        super().__init__(num_envs, horizon=3)
        self.teams = (TeamSpec((Role("player", (2,), branches, continuous_size),) * 3),)
        self.fields = list(TimeStep.allocate(self.teams[0], num_envs))
        self.scores = torch.zeros(num_envs, 3)

    def reset(self, seed):
        self.generator = torch.Generator().manual_seed(seed)
        self.episode_step = torch.zeros(self.num_envs, dtype=torch.int64)
        self.step_count = 0
        self._write_views([self.teams[0].make_null_action(self.num_envs)])

    def write_view(self, view, action, team):
        discrete, continuous = self.teams[0].split_action(action)
        matches = [(continuous > 0) == view.obs[..., :1]]
        if self.teams[0].roles[0].branches:
            matches.append(discrete[..., None] == view.obs[..., :1])
        remaining_steps = torch.arange(1, 4) - self.episode_step[:, None]
        self.scores = (
            torch.cat(matches, -1).float().mean(-1).where(remaining_steps == 0, self.scores)
        )
        view.reward.copy_((self.scores.mean(1) * view.last)[:, None])
        view.active.copy_(remaining_steps > 0)
        view.obs[..., 0].random_(2, generator=self.generator)
        view.obs[..., 1] = remaining_steps
        view.obs.mul_(view.active[..., None])


def train_and_evaluate(env, learner, iteration_count):
    """Train for `iteration_count` episodes in each env, and return the mean evaluation return."""
    collector = Collector(env, learner.network, learner.exploration, chunk_length=env.horizon + 1)
    trainer = Trainer(collector, learner, overlap=False, parallel=False)
    trainer.set_budget(iteration_count * env.num_envs * env.horizon)
    for _ in range(iteration_count):
        trainer.train_iteration()
    return evaluate(env, [NetworkPolicy(learner.network)], 4 * env.num_envs).means()["return"]
