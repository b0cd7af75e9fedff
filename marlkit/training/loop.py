"""The training loop that every process of a run executes: iterate, log, evaluate and save."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from marlkit.errors import MarlkitError, NotFiniteError
from marlkit.interfaces import Metrics
from marlkit.metrics import MetricAccumulator
from marlkit.runtime import distributed
from marlkit.runtime.signals import DeferredSignals
from marlkit.state import Stateful
from marlkit.storage import checkpoints
from marlkit.training.budget import Budget
from marlkit.training.callbacks import CallbackList
from marlkit.training.evaluator import EvaluationCancelled, Evaluator, merge_means
from marlkit.training.progress import ProgressDisplay
from marlkit.training.recorder import Recorder
from marlkit.training.settings import RunSettings
from marlkit.training.trainer import Trainer

_ROLLOUTS_PER_LOG = 8


class TrainingLoop(Stateful):
    """Runs `trainer` until the budget ends, a callback stops it, or an exception is raised.

    All processes stop and save at the same step. Only the main process logs, evaluates and writes.
    """

    saved = (
        *("trainer", "tracker", "evaluator", "callbacks", "curriculum"),
        *("averages", "seconds", "previous_seconds"),
    )
    added_keys = ("curriculum",)

    def __init__(
        self,
        settings: RunSettings,
        budget: Budget,
        trainer: Trainer,
        evaluator: Evaluator,
        callbacks: CallbackList,
        recorder: Recorder,
        display: ProgressDisplay,
        signals: DeferredSignals,
    ) -> None:
        self.trainer = trainer
        self.tracker = recorder.tracker
        self.evaluator = evaluator
        self.callbacks = callbacks
        self.curriculum = trainer.collector.env.curriculum
        self.averages = MetricAccumulator()
        self.seconds = 0.0
        self.previous_seconds = 0.0  # before the latest iteration
        self._settings = settings
        self._budget = budget
        self._recorder = recorder
        self._display = display
        self._signals = signals
        self._collector = trainer.collector
        self.rollout_steps = self._count_rollout_steps()
        self._latest_metrics: Metrics = {}
        self._has_signals = False
        self.saved_step = 0
        self._saved_seconds = 0.0
        self._can_save = True  # false after a failed save, which is not retried

    @property
    def step(self) -> int:
        return self._collector.step

    @property
    def progress(self) -> float:
        return self._budget.get_progress(self.step, self.seconds)

    def run_to_end(self) -> None:
        """Train, and save however training ends, unless the state is inconsistent or not finite."""
        start_time = time.perf_counter() - self.seconds
        try:
            with self._display.open_bar(), self._activate_curriculum():
                while not self._handle_stop_requests() and self.progress < 1:
                    previous_step = self.step
                    self._run_iteration(start_time)
                    if self.progress < 1:
                        self._report_iteration(previous_step)
                if self.progress >= 1:  # after early stopping, keep the weights that were evaluated
                    self.averages.add(self.trainer.flush())
                if self.averages.totals:
                    self._log_averages()
                self._show_progress()
            self.save_checkpoint()
        except BaseException as error:
            self._save_after_error(error)
            raise

    def save_checkpoint(self) -> None:
        self._can_save = False
        self.trainer.require_finite_weights()
        states = [self.state_dict()]
        if distributed.get_world_size() > 1:
            # Pickle, which the gather uses, does not support every dtype that `torch.save` does.
            payloads = distributed.gather_to_main(checkpoints.serialise_state(states[0]))
            states = [checkpoints.deserialise_state(payload) for payload in payloads]
        if distributed.is_main_process():
            self._recorder.write_checkpoint(self.trainer.get_networks(), self.step, states)
        self.saved_step, self._saved_seconds = self.step, self.seconds
        self._can_save = True

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"chunk_length": self._collector.chunk_length}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        format_1_defaults = {
            "evaluator": self.evaluator.state_dict()
            | {"last_step": state["trainer"]["collector"]["step"]},
            "callbacks": {},
            "previous_seconds": 0.0,
        }
        super().load_state_dict(format_1_defaults | state)
        self.saved_step, self._saved_seconds = self.step, self.seconds
        if self._settings.chunk_length is None:  # the default depends on the original budget
            self._collector.chunk_length = state.get("chunk_length", self._collector.chunk_length)
            self.rollout_steps = self._count_rollout_steps()

    @contextmanager
    def _activate_curriculum(self) -> Iterator[None]:
        """Apply the curriculum to training only, since the final evaluation may use this env."""
        if self.curriculum:
            self.curriculum.is_active = True
        try:
            yield
        finally:
            if self.curriculum:
                self.curriculum.is_active = False

    def _count_rollout_steps(self) -> int:
        shard_steps = self._collector.chunk_length * self._collector.env.num_envs
        return sum(distributed.all_gather(shard_steps))

    def _handle_stop_requests(self) -> bool:
        """Save if due, and dispatch every process's signals. Return whether to stop early."""
        should_stop, has_failed = self._gather_requests(has_failed=False)
        is_due = (
            self.seconds - self._saved_seconds >= self._settings.checkpoint_seconds
            or self.saved_step == self._recorder.resumed_step  # the record is not open yet
        )
        if self.step > self.saved_step and (is_due or has_failed or self._has_signals):
            self.save_checkpoint()
        if self._has_signals:
            self._signals.dispatch_pending()
        if has_failed:
            raise MarlkitError("Another process of this run failed")
        return should_stop

    def _gather_requests(self, has_failed: bool) -> tuple[bool, bool]:
        """All-gather the pending signals. Return whether any process should stop, or has failed."""
        request = list(self._signals.pending), self.callbacks.should_stop, has_failed
        signal_lists, stop_flags, failure_flags = zip(*distributed.all_gather(request), strict=True)
        for signal_numbers in signal_lists:
            self._signals.add_pending(signal_numbers)
        # A signal that arrives after the gather waits for the next one, so all processes agree.
        self._has_signals = any(signal_lists)
        return any(stop_flags), any(failure_flags)

    def _run_iteration(self, start_time: float) -> None:
        if self._budget.needs_estimate(self.seconds):
            self.trainer.estimate_budget(self._budget.estimate_total_steps(self.step, self.seconds))
        result = self.trainer.train_iteration()
        self.previous_seconds = self.seconds
        self.seconds = distributed.all_gather(time.perf_counter() - start_time)[0]
        self.averages.add(result.metrics)
        if result.episode_count:
            self.averages.add(result.episode_metrics, result.episode_count)
            self.evaluator.episode_length = result.episode_metrics["length"]
        mean_return = result.episode_metrics.get("return", 0.0)
        if self.curriculum and self.curriculum.update(
            self.progress, mean_return, result.episode_count
        ):
            self._collector.discard_env_state()  # the next rollout resets the env

    def _report_iteration(self, previous_step: int) -> None:
        log_interval = self._settings.log_every or _ROLLOUTS_PER_LOG * self.rollout_steps
        if self.step // log_interval > previous_step // log_interval:
            self._log_averages()
        self._show_progress()
        total_steps = self._budget.estimate_total_steps(self.step, self.seconds)
        if self.evaluator.is_due(self.step, total_steps):
            self.trainer.require_finite_weights()
            try:
                evaluations = self.evaluator.run_periodic_evaluation(self.step)
            except EvaluationCancelled:
                return  # it is still due after the next iteration
            self._recorder.log_evaluations(evaluations, self.step, self.seconds)
            for callback in self.callbacks:
                callback.on_evaluation(merge_means(evaluations), self.step)

    def _log_averages(self) -> None:
        metric_means, self.averages = self.averages.compute_means(), MetricAccumulator()
        if distributed.is_main_process():
            self._latest_metrics |= metric_means
            metric_means |= self._collector.env.pop_metrics()
            metrics_row = {
                "seconds": self.seconds,
                **metric_means,
                "steps_per_second": self.step / self.seconds,
            }
            self._recorder.log_metrics(metrics_row, self.step)
            for callback in self.callbacks:
                callback.on_log(metrics_row, self.step)

    def _show_progress(self) -> None:
        self._display.show_progress(self.step, self.seconds, self.progress, self._latest_metrics)

    def _save_after_error(self, error: BaseException) -> None:
        is_valid = not (self.trainer.is_updating or isinstance(error, NotFiniteError))
        if is_valid and self._can_save and self.step > self.saved_step:
            try:
                self._gather_requests(has_failed=True)  # the other processes then save too
                self.save_checkpoint()
            except Exception as save_error:
                error.add_note(f"Saving a checkpoint then failed too: {save_error}")
