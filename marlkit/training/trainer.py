"""One training iteration: collect a rollout, and update each learner on a rollout."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import copy_context
from functools import partial
from typing import Any, ClassVar, NamedTuple

from torch import Tensor

from marlkit.acting.co_training import LearningOpponent, RecordingActor, derive_opponent_seed
from marlkit.acting.collector import Collector
from marlkit.data import Rollout
from marlkit.errors import MarlkitError, NotFiniteError, require
from marlkit.interfaces import Learner, Metrics
from marlkit.metrics import UpdateMetrics, read_scalars
from marlkit.networks.agent import Network
from marlkit.runtime import distributed
from marlkit.runtime.finite_checks import FiniteCheck, defer_finite_checks
from marlkit.state import Stateful
from marlkit.training.updater import OPPONENT_METRIC_PREFIX, Updater


class IterationResult(NamedTuple):
    """`episode_metrics` holds means over the `episode_count` episodes that ended, in all ranks."""

    metrics: Metrics
    episode_metrics: Metrics
    episode_count: int


class IterationTensors(NamedTuple):
    """The outputs of an iteration, before the host reads them."""

    metrics: UpdateMetrics
    episode_sums: dict[str, Tensor]
    counts: dict[str, Tensor]  # of "steps" and "episodes"
    checks: list[FiniteCheck]


class Trainer(Stateful):
    """Alternates a collector and the learners: `learner`, and that of a `LearningOpponent`.

    With `overlap`, a learner updates on one rollout while the next is collected, so the acting
    weights are one update old. `parallel` runs the two in separate threads, with the same result.
    """

    saved = ("collector", "pending_step")
    previous_keys: ClassVar[dict[str, str]] = {"pending_step": "waiting_step"}

    def __init__(
        self, collector: Collector, learner: Learner, overlap: bool, parallel: bool
    ) -> None:
        self.collector = collector
        self.learner = learner
        self.overlap = overlap
        collector.records_opponent_obs = learner.uses_opponent_obs
        self.pending_step = 0
        self.is_updating = False  # stays true if an update raises, which leaves it half applied
        self._is_flushed = False
        self._updaters = [Updater(learner, collector.seed)]
        self._opponent_actor: RecordingActor | None = None
        if isinstance(opponent := collector.opponent, LearningOpponent):
            require(
                opponent.learner.network is not learner.network,
                "The opponent's learner needs its own network. To share one, use self-play",
            )
            opponent_seed = derive_opponent_seed(collector.seed)
            self._updaters.append(Updater(opponent.learner, opponent_seed, is_opponent=True))
            collector.opponent_actor = self._opponent_actor = RecordingActor(collector, opponent)
        for updater in self._updaters:
            updater.learner.has_slow_env = collector.env.slow
        self._learner_thread = ThreadPoolExecutor(1, "learner") if parallel else None
        # Processes must average their gradients in the same order, so they use one thread for it.
        has_background = parallel and distributed.get_world_size() == 1
        self._background_thread = ThreadPoolExecutor(1, "background") if has_background else None

    def get_networks(self) -> dict[int, Network]:
        """Return the trained networks by team index, with the run's own first."""
        team_indices = self.collector.team, 1 - self.collector.team
        networks = (updater.learner.network for updater in self._updaters)
        return dict(zip(team_indices, networks, strict=False))

    def set_budget(self, steps: int) -> None:
        """Fit the schedules to a total of `steps`. Raises if the remaining steps cannot train."""
        self.estimate_budget(steps)
        if self.collector.step < steps:
            for updater in self._updaters:
                updater.validate_budget(steps)
            self.validate_learning_rates(steps)

    def validate_learning_rates(self, total_steps: int) -> None:
        """Raise if a schedule has already reached zero. The message suggests `total_steps`."""
        for updater in self._updaters:
            updater.validate_learning_rates(self.collector.step, total_steps)

    def estimate_budget(self, steps: float) -> None:
        """Fit the schedules to an estimated total of `steps`, without validating it."""
        for updater in self._updaters:
            updater.set_schedule_length(steps)

    def require_finite_weights(self) -> None:
        for updater in self._updaters:
            updater.require_finite_weights(self.collector.step)

    def train_iteration(self) -> IterationResult:
        """Run one iteration, and add its steps from all processes to `collector.step`."""
        try:
            if not self._is_flushed:
                self.collector.sync_weights()
            self._is_flushed = False
            return self.read_result(self.launch_iteration())
        except BaseException:
            # The iteration's steps were not counted, and only some processes may have its rollout.
            self.collector.discard_env_state()
            self._pop_pending_rollouts()
            raise

    def launch_iteration(self) -> IterationTensors:
        """Collect and update. On an accelerator, the host waits only for an env on the CPU."""
        with defer_finite_checks() as checks:
            if self.overlap:
                rollouts, metrics = self._collect_during_update()
            else:
                with self._propagate_env_failure():
                    rollouts = self._generate_rollouts(resample=True)
                metrics = self._update_learners(rollouts, self.collector.step)
        episode_sums, episode_count = self._sum_completed_episodes(rollouts)
        counts = {"steps": self.collector.count_steps(rollouts[0].steps), "episodes": episode_count}
        return IterationTensors(metrics, episode_sums, counts, checks)

    def flush(self) -> Metrics:
        """Update on the pending rollouts, at the end of the budget. Raises if nothing trained."""
        metrics: UpdateMetrics = {}
        if rollouts := self._pop_pending_rollouts():
            # Keep the weights that the next rollout would have used, in case the run is extended.
            self.collector.sync_weights()
            self._is_flushed = True
            metrics = self._update_learners(rollouts, self.pending_step)
            self._refresh_bases()
        for updater in self._updaters:
            updater.require_gradient_step(self.collector.step)
        return read_scalars(metrics)

    def close(self) -> None:
        for executor in filter(None, (self._learner_thread, self._background_thread)):
            executor.shutdown()

    def _generate_rollouts(self, resample: bool = False) -> list[Rollout]:
        """Return one rollout for each learner."""
        if self._opponent_actor:
            return self._opponent_actor.generate_rollouts(resample)
        return [self.collector.generate_rollout(resample)]

    def _pop_pending_rollouts(self) -> list[Rollout]:
        rollouts = [updater.pending_rollout for updater in self._updaters]
        for updater in self._updaters:
            updater.pending_rollout = None
        return list(filter(None, rollouts))

    def _collect_during_update(self) -> tuple[list[Rollout], UpdateMetrics]:
        update = partial(self._update_learners, self._pop_pending_rollouts(), self.pending_step)
        self.pending_step = self.collector.step
        if self._learner_thread is None:
            metrics = update()
            with self._propagate_env_failure():
                rollouts = self._generate_rollouts()
        else:
            future = self._learner_thread.submit(copy_context().run, update)
            with self._propagate_env_failure():
                try:
                    rollouts = self._generate_rollouts()
                finally:
                    # Join the update even on failure, so that no thread writes the weights later.
                    wait([future])
            metrics = future.result()
        for updater, rollout in zip(self._updaters, rollouts, strict=True):
            updater.pending_rollout = rollout
        return rollouts, metrics

    @contextmanager
    def _propagate_env_failure(self) -> Iterator[None]:
        """If collection raises in one process, raise in all, so that they can save together."""
        try:
            yield
        except BaseException:
            distributed.all_gather(True)
            raise
        failure_flags = distributed.all_gather(False)
        if any(failure_flags):
            raise MarlkitError(f"The env of process {failure_flags.index(True)} failed")

    def _update_learners(self, rollouts: Sequence[Rollout], step: int) -> UpdateMetrics:
        metrics: dict[str, float | Tensor] = {}
        self.is_updating = True
        for updater, rollout in zip(self._updaters, rollouts, strict=False):  # none at the start
            metrics |= updater.update_learner(rollout, step, self._background_thread)
        self.is_updating = False
        return metrics

    def _sum_completed_episodes(
        self, rollouts: Sequence[Rollout]
    ) -> tuple[dict[str, Tensor], Tensor]:
        """Return each team's sums over the episodes that ended, and their count."""
        new_steps = [rollout.steps.map(lambda field: field[1:]) for rollout in rollouts]
        raw_steps = new_steps[0]._replace(reward=self.collector.raw_rewards)
        episode_sums, episode_count = self.collector.statistics.sum_completed(raw_steps)
        if self._opponent_actor:
            opponent_sums, _ = self._opponent_actor.statistics.sum_completed(new_steps[1])
            for name, value in opponent_sums.items():
                episode_sums[OPPONENT_METRIC_PREFIX + name] = value
        return episode_sums, episode_count

    def _refresh_bases(self) -> None:
        for updater in self._updaters:
            updater.refresh_bases()

    def read_result(self, outputs: IterationTensors) -> IterationResult:
        """Read all outputs in one transfer, evaluate the deferred checks, and sum over ranks."""
        finite_flags = {
            str(index): check.value.isfinite() for index, check in enumerate(outputs.checks)
        }
        scalar_groups = [outputs.metrics, outputs.episode_sums, outputs.counts, finite_flags]
        values = read_scalars(
            {
                (index, name): group[name]
                for index, group in enumerate(scalar_groups)
                for name in group
            }
        )
        metrics, episode_sums, counts, is_finite = (
            {name: values[index, name] for name in group}
            for index, group in enumerate(scalar_groups)
        )
        for check, has_passed in zip(outputs.checks, is_finite.values(), strict=True):
            if not has_passed:
                raise NotFiniteError(check.describe())
        self._refresh_bases()

        results_by_rank = distributed.all_gather((episode_sums, counts))
        self.collector.step += int(sum(counts["steps"] for _, counts in results_by_rank))
        episode_count = int(sum(counts["episodes"] for _, counts in results_by_rank))
        episode_means = {
            name: sum(rank_sums[name] for rank_sums, _ in results_by_rank) / episode_count
            for name in (episode_sums if episode_count else ())
        }
        return IterationResult(metrics, episode_means, episode_count)

    def state_dict(self) -> dict[str, Any]:
        opponent, acting_network = self.collector.opponent, self.collector.policy.network
        return {
            **super().state_dict(),
            **self._updaters[0].state_dict(),
            "opponent": opponent.state_dict() if opponent else None,
            "opponent_updater": self._updaters[1].state_dict() if self._opponent_actor else None,
            "acting_weights": acting_network.state_dict() if self._is_flushed else None,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        require(
            bool(state.get("opponent_updater")) == bool(self._opponent_actor),
            "A run must resume with a co-trained opponent if and only if it started with one. "
            "Start a new run from its network instead",
        )
        super().load_state_dict(state)
        self._updaters[0].load_state_dict(state)
        if self.collector.opponent:
            self.collector.opponent.load_state_dict(state["opponent"])
        if self._opponent_actor:
            self._updaters[1].load_state_dict(state["opponent_updater"])
        self._is_flushed = state.get("acting_weights") is not None
        if self._is_flushed:
            self.collector.policy.network.load_state_dict(state["acting_weights"])
