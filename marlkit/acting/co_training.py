"""An opponent that learns, and the collection of its team's rollouts."""

from abc import ABC

import torch
from torch import Tensor

from marlkit.acting.actor import Actor, ActorOutput
from marlkit.acting.collector import Collector
from marlkit.acting.episode_statistics import EpisodeStatistics
from marlkit.data import Rollout, TimeStep
from marlkit.errors import require
from marlkit.interfaces import Learner, Opponent, Policy
from marlkit.runtime.seeding import derive_seed, make_generator


class LearningOpponent(Opponent, ABC):
    """An opponent with its own `learner`, which the run trains, evaluates and saves.

    The learner is updated during collection, so act with a copy of its weights, made in `refresh`.
    """

    learner: Learner
    learner_yardstick: Policy  # the fixed policy that `learner` is evaluated against
    learner_yardstick_name: str


def derive_opponent_seed(seed: int) -> int:
    """Return the seed of the opponent's learner, so that symmetric teams start differently."""
    return derive_seed(seed, "opponent's learner")


class RecordingActor(Actor):
    """The collector's actor for a `LearningOpponent`: it also records that team's rollouts."""

    saved = (*Actor.saved, "row", "statistics")

    def __init__(self, collector: Collector, opponent: LearningOpponent) -> None:
        env, network = collector.env, opponent.learner.network
        team = env.teams[1 - collector.team]
        require(
            network.team.plays_like(team),
            f"The opponent's network was built for {network.team}, "
            f"but team={1 - collector.team} is {team}",
        )
        require(not opponent.mirrored_envs, "A LearningOpponent must have mirrored_envs=0")
        collector.require_rollout_memory(team, network)
        generator = make_generator(collector.seed, "rival team")
        super().__init__(opponent, team, env.num_envs, generator)
        self.row: list[Tensor] = []  # the latest row, whose actions the env has not yet received
        self.statistics = EpisodeStatistics(team, env.num_envs)
        self._collector = collector
        self._learner = opponent.learner
        self._fields: list[Tensor] = []  # of the rollout in progress
        self._row_count = 0

    def generate_rollouts(self, resample: bool) -> list[Rollout]:
        """Like `Collector.generate_rollout`. Return the collector's rollout, then this team's."""
        collector = self._collector
        self._row_count = 0
        if collector.row:
            if resample:
                self.row = self.resample_row(Rollout.from_tensors(self.row)).tensors()
            self._record_row()
        else:  # the collector will reset the env
            self.statistics = EpisodeStatistics(self.team, collector.env.num_envs)
        rollout = collector.generate_rollout(resample)
        self.row = [field.clone() for field in self.row]  # the env may overwrite its view
        recorded_rollout, self._fields = Rollout.from_tensors(self._fields), []
        collector.require_finite_steps(recorded_rollout.steps)
        if self._learner.uses_opponent_obs:
            recorded_rollout = recorded_rollout._replace(opponent_obs=rollout.steps.obs.flatten(2))
        return [rollout, recorded_rollout]

    def select_actions(self, view: TimeStep) -> ActorOutput:
        output = super().select_actions(view)
        self.row = output.to_row(view).tensors()
        self._record_row()
        return output

    def _record_row(self) -> None:
        if not self._row_count:
            length, device = self._collector.chunk_length + 1, self._learner.network.device
            self._fields = [
                field.new_empty(length, *field.shape, device=device) for field in self.row
            ]
        torch._foreach_copy_([field[self._row_count] for field in self._fields], self.row)
        self._row_count += 1
