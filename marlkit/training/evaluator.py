"""A run's periodic and final evaluations, and the selection of `best.pt`."""

import copy
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from torch import Tensor

from marlkit.acting.co_training import LearningOpponent
from marlkit.acting.evaluation import (
    Evaluation,
    evaluate,
    get_default_episode_count,
    order_policies,
)
from marlkit.acting.policies import NetworkPolicy
from marlkit.data import TimeStep
from marlkit.errors import warn
from marlkit.interfaces import Env, Metrics, Opponent, Policy
from marlkit.networks.agent import Network
from marlkit.state import Stateful
from marlkit.storage import checkpoints
from marlkit.training.settings import RunSettings
from marlkit.training.updater import OPPONENT_METRIC_PREFIX

# These apply if `evaluate_every` is None.
_EVALUATIONS_PER_BUDGET = 10
_MAX_INTERVAL_STEPS = 5_000_000
# Training steps per evaluation step. In a fast env, evaluation's small batch costs more per step.
_SLOW_ENV_STEP_RATIO, _FAST_ENV_STEP_RATIO = 10, 50

type Evaluations = Mapping[str, Evaluation]  # one for each trained team, by its metric prefix


def merge_means(evaluations: Evaluations) -> Metrics:
    return {
        prefix + name: mean
        for prefix, evaluation in evaluations.items()
        for name, mean in evaluation.means().items()
    }


class _TrainedTeam(NamedTuple):
    team_index: int
    metric_prefix: str
    network: Network
    opponent: Policy | None  # the fixed policy that it is evaluated against


class _Candidate(NamedTuple):
    mean_return: float
    network: Network


class EvaluationCancelled(BaseException):
    """Raised between two env steps. It is not an `Exception`, so no error handler reports it."""


class _CancellablePolicy(NetworkPolicy):
    def __init__(self, network: Network, should_cancel: Callable[[], bool]) -> None:
        super().__init__(network)
        self._should_cancel = should_cancel

    def __call__(
        self, view: TimeStep, previous_action: Tensor, memory: Tensor
    ) -> tuple[Tensor, Tensor]:
        if self._should_cancel():
            raise EvaluationCancelled
        return super().__call__(view, previous_action, memory)


class Evaluator(Stateful):
    """Evaluates `network` in `env`, and keeps the weights with the highest return in `best.pt`.

    A `LearningOpponent`'s network is evaluated in separate episodes, and selected independently.
    All candidates for `best.pt` are scored with the same seed, episode count and opponent. An
    evaluation raises `EvaluationCancelled` as soon as `should_cancel()` is true.

    Args:
        is_periodic: Whether `env` is separate from the training env, and so can run mid-training.
    """

    saved = ("last_step", "episode_length", "max_steps")

    def __init__(
        self,
        directory: Path,
        settings: RunSettings,
        env: Env,
        network: Network,
        opponent: Opponent | None,
        is_periodic: bool,
        should_cancel: Callable[[], bool],
    ) -> None:
        self.env = env
        self.last_step = 0  # of the latest periodic evaluation
        self.episode_length: float | None = None  # the latest mean in training
        self.max_steps: int | None = None  # the episode limit that an evaluation had to impose
        self._settings = settings
        self._teams = [
            _TrainedTeam(settings.team, "", network, opponent.yardstick if opponent else None)
        ]
        if isinstance(opponent, LearningOpponent):
            self._teams.append(
                _TrainedTeam(
                    1 - settings.team,
                    OPPONENT_METRIC_PREFIX,
                    opponent.learner.network,
                    opponent.learner_yardstick,
                )
            )
        self._is_periodic = is_periodic
        self._should_cancel = should_cancel
        self._final_episode_count = settings.episodes or get_default_episode_count(env)
        self._selection_episode_count = env.num_envs if is_periodic else self._final_episode_count
        self._best_path = directory / checkpoints.DIRECTORY / checkpoints.BEST
        # Not saved: a resumed run may have another opponent, build or episode count.
        self._best_candidates: dict[int, _Candidate] = {}  # by team index

    def is_due(self, step: int, total_steps: int) -> bool:
        """Return whether a run of `total_steps` steps should evaluate at `step`."""
        if not self._is_periodic:
            return False
        interval = self._settings.evaluate_every
        if interval is None:
            if self.episode_length is None:
                return False
            if self.env.slow:
                steps_per_episode = _SLOW_ENV_STEP_RATIO * self.episode_length
            else:  # the whole batch steps until its longest episode ends
                steps_per_episode = _FAST_ENV_STEP_RATIO * (
                    self.env.max_steps or self.episode_length
                )
            min_interval_steps = self._selection_episode_count * steps_per_episode
            if step - self.last_step < min(min_interval_steps, _MAX_INTERVAL_STEPS):
                return False
            interval = min(max(total_steps // _EVALUATIONS_PER_BUDGET, 1), _MAX_INTERVAL_STEPS)
        return step // interval > self.last_step // interval

    def run_periodic_evaluation(self, step: int) -> Evaluations:
        evaluations = self._evaluate_teams(self._selection_episode_count)
        self._update_best(evaluations, step)
        self.last_step = step
        return evaluations

    def run_final_evaluation(self, step: int) -> Evaluations:
        evaluations = self._evaluate_teams(self._final_episode_count)
        if not self._best_path.exists():
            networks = {team.team_index: team.network for team in self._teams}
            checkpoints.write_checkpoint(self._best_path, networks, step)
        elif self._final_episode_count == self._selection_episode_count:
            self._update_best(evaluations, step)
        else:
            self.run_periodic_evaluation(step)
        return evaluations

    def make_video_policies(self) -> list[Policy]:
        """Return one policy for each team: its trained network if it has one."""
        team, *other_teams = self._teams
        if other_teams:
            team = team._replace(opponent=NetworkPolicy(other_teams[0].network))
        return self._make_policies(team)

    def _make_policies(self, team: _TrainedTeam) -> list[Policy]:
        policy = _CancellablePolicy(team.network, self._should_cancel)
        return order_policies(policy, team.opponent, team.team_index)

    def _evaluate_teams(self, episode_count: int) -> Evaluations:
        return {
            team.metric_prefix: self._evaluate_team(team, episode_count) for team in self._teams
        }

    def _evaluate_team(self, team: _TrainedTeam, episode_count: int) -> Evaluation:
        policies, seed = self._make_policies(team), self._settings.seed
        evaluation = evaluate(
            self.env, policies, episode_count, seed, team.team_index, max_steps=self.max_steps
        )
        if evaluation.truncated_at and self.max_steps is None:
            warn(f"Evaluation: {evaluation.truncation_notice}")
            self.max_steps = evaluation.truncated_at
            self._best_candidates = {}  # they were scored without this limit
        return evaluation

    def _update_best(self, evaluations: Evaluations, step: int) -> None:
        candidates = self._best_candidates or self._evaluate_stored_best()
        has_improved = False
        for team in self._teams:
            mean_return = evaluations[team.metric_prefix].means()["return"]
            best_candidate = candidates.get(team.team_index)
            if best_candidate is None or mean_return > best_candidate.mean_return:
                candidates[team.team_index] = _Candidate(mean_return, copy.deepcopy(team.network))
                has_improved = True
        if has_improved:
            networks = {index: candidate.network for index, candidate in candidates.items()}
            checkpoints.write_checkpoint(self._best_path, networks, step)
        self._best_candidates = candidates

    def _evaluate_stored_best(self) -> dict[int, _Candidate]:
        """Return the scored networks of `best.pt`, or none if the file is missing or corrupt."""
        candidates = {}
        if self._best_path.exists():
            with suppress(checkpoints.CorruptCheckpointError):
                for team in self._teams:
                    network = copy.deepcopy(team.network)
                    network_data = checkpoints.read_network(self._best_path, team.team_index)
                    network.load_state_dict(network_data["weights"])
                    evaluation = self._evaluate_team(
                        team._replace(network=network), self._selection_episode_count
                    )
                    candidates[team.team_index] = _Candidate(evaluation.means()["return"], network)
        return candidates
