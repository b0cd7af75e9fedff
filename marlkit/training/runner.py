"""The life cycle of one run, for any algorithm: set up, start or resume, finish or fail."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from marlkit.acting.co_training import LearningOpponent
from marlkit.acting.collector import Collector
from marlkit.errors import require, warn
from marlkit.interfaces import Env, Learner, Opponent, Tracker
from marlkit.runtime import devices, distributed
from marlkit.runtime.precision import choose_precision
from marlkit.runtime.seeding import derive_seed
from marlkit.runtime.signals import DeferredSignals
from marlkit.storage import checkpoints, run_directory
from marlkit.storage.redaction import redact_secrets
from marlkit.training import resuming
from marlkit.training.batch_limits import MIN_CHUNK_LENGTH, get_max_batch_steps
from marlkit.training.budget import Budget
from marlkit.training.callbacks import Callback, CallbackList
from marlkit.training.evaluator import EvaluationCancelled, Evaluations, Evaluator
from marlkit.training.loop import TrainingLoop
from marlkit.training.progress import ProgressDisplay
from marlkit.training.recorder import Recorder
from marlkit.training.settings import RunSettings
from marlkit.training.trainer import Trainer
from marlkit.training.updater import OPPONENT_METRIC_PREFIX
from marlkit.visualisation.video import record_final_video

_SLOW_ENV_ROLLOUT_STEPS = 2048  # the gradient of a smaller rollout is dominated by noise
_MIN_ROLLOUT_COUNT = 100  # a smaller budget shortens the rollouts of a slow env
_SIGPIPE = 13  # the `signal` module does not define it on Windows


def _get_default_chunk_length(env: Env, budget_steps: int | None) -> int:
    if not env.slow:
        return MIN_CHUNK_LENGTH
    rollout_steps = min(_SLOW_ENV_ROLLOUT_STEPS, get_max_batch_steps(*env.teams))
    if budget_steps:
        rollout_steps = min(rollout_steps, budget_steps // _MIN_ROLLOUT_COUNT)
    return min(max(rollout_steps // env.num_envs, MIN_CHUNK_LENGTH), 256)


class Run:
    """Trains in `directory`, which the caller has locked, from its latest checkpoint if it has one.

    Without an `evaluation_env`, the only evaluation is the final one, in `env`.

    Attributes:
        summary_entries: Additional entries for `summary.json`.
        on_first_write: Called once, when the run's record is about to change: before a new run's
            first checkpoint, or after a resumed run has saved its first new one.
        resume_instruction: Printed if the run ends early.
    """

    def __init__(
        self,
        directory: Path,
        settings: RunSettings,
        env: Env,
        learner: Learner,
        opponent: Opponent | None,
        evaluation_env: Env | None,
        tracker: Tracker | None,
        callbacks: Sequence[Callback] = (),
    ) -> None:
        self.directory = directory
        self.settings = settings
        self.env = env
        self.learner = learner
        self.opponent = opponent
        self.summary_entries: dict[str, Any] = {}
        self.on_first_write: Callable[[], None] = lambda: None
        self.resume_instruction = resuming.format_resume_command(directory)
        self.budget = Budget.from_settings(settings, env)
        self.precision = choose_precision(settings.precision, learner.network.device)
        self.threads = settings.threads or devices.get_default_thread_count()
        self._is_parallel = settings.overlap and self.threads > 1

        is_main = distributed.is_main_process()
        rank_seed = derive_seed(settings.seed, f"process {distributed.get_rank()}")
        # A resumed run loads `chunk_length`; in format 1 the budget did not limit that value.
        budget_steps = None if checkpoints.list_checkpoints(directory) else settings.steps
        self.collector = Collector(
            env,
            learner.network,
            learner.exploration,
            opponent,
            settings.team,
            settings.chunk_length or _get_default_chunk_length(env, budget_steps),
            settings.seed if is_main else rank_seed,
        )
        self.trainer = Trainer(self.collector, learner, settings.overlap, self._is_parallel)
        self._signals = DeferredSignals()
        self._display = ProgressDisplay(is_main, lambda: self._signals.add_pending([_SIGPIPE]))
        self._recorder = Recorder(
            directory, tracker, self._describe_run, lambda: self.on_first_write()
        )
        self._evaluator = Evaluator(
            directory,
            settings,
            evaluation_env or env,
            learner.network,
            opponent,
            is_periodic=evaluation_env is not None,
            should_cancel=lambda: bool(self._signals.pending),
        )
        self.loop = TrainingLoop(
            settings,
            self.budget,
            self.trainer,
            self._evaluator,
            CallbackList(callbacks, has_evaluation_env=evaluation_env is not None),
            self._recorder,
            self._display,
            self._signals,
        )

    def train(self) -> dict[str, Any]:
        """Run the main process to the end of the budget, and return the summary."""
        with self.configure_runtime(), self._signals:
            try:
                summary = self._restore_state()
                if summary is None:
                    self._run_loop()
                    summary = self._finish_run()
            except BaseException as error:
                # A signal to the process group can make the env raise, by killing its subprocess.
                is_caused_by_signal = self._signals.has_interrupted or bool(self._signals.pending)
                is_keyboard_interrupt = isinstance(error, KeyboardInterrupt)
                self._handle_early_exit(error, is_caused_by_signal or is_keyboard_interrupt)
                if not (self._signals.has_interrupted or is_keyboard_interrupt):
                    self._signals.dispatch_pending()
                raise
            self._recorder.tracker.close()
            self._signals.pending.pop(_SIGPIPE, None)  # the run is complete without its output
            self._signals.dispatch_pending()
            return summary

    def run_worker(self) -> None:
        """Run a process other than the main one, which alone evaluates and writes."""
        with self.configure_runtime(), self._signals:
            if self._restore_state() is None:
                self._run_loop()

    @contextmanager
    def configure_runtime(self) -> Iterator[None]:
        """Set torch's thread count and precision, and close the trainer afterwards."""
        threads = self.threads // 2 if self._is_parallel else self.threads
        with closing(self.trainer), devices.configure_torch(threads, self.precision):
            yield

    def _restore_state(self) -> dict[str, Any] | None:
        """Load the latest checkpoint, and validate the budget. Return the summary if finished."""
        loop = self.loop
        if state := resuming.read_process_state(self.directory):
            self.env.disable_statistical_checks()
            loop.load_state_dict(state)
            self._recorder.resumed_step = loop.step
        # The last iteration may overshoot the budget, so check the progress before it.
        require(
            self.budget.get_progress(loop.step - loop.rollout_steps, loop.previous_seconds) < 1,
            f"{self.budget} is less than the {loop.step:,} steps ({loop.seconds / 60:.3g} minutes) "
            f"that {self.directory} has trained. A budget is the run's total: give a larger one",
        )
        summary = run_directory.read_summary(self.directory)
        if loop.progress >= 1 and "evaluation" in summary and summary.get("steps") == loop.step:
            self._display.print_lines(
                f"{self.directory} has already finished, at step {loop.step:,}. "
                "A larger steps= or minutes= extends it."
            )
            return summary
        if self.budget.steps:
            self.trainer.set_budget(self.budget.steps)
        else:
            total_steps = self.budget.estimate_total_steps(loop.step, loop.seconds)
            self.trainer.estimate_budget(total_steps)
            if total_steps > loop.step:
                self.trainer.validate_learning_rates(total_steps)
        return None

    def _run_loop(self) -> None:
        self._print_header()
        if self._recorder.resumed_step is None:
            self.loop.save_checkpoint()
        self.loop.run_to_end()

    def _print_header(self) -> None:
        lines = [self.env.description]
        for index, team in enumerate(self.env.teams):
            controller = "learner" if index == self.settings.team else "opponent"
            lines.append(f"Team {index} ({controller}): {team}")
        components = self.learner, self.opponent, self._recorder.tracker
        lines += [component.description for component in components if component]
        lines.append(f"Run directory: {self.directory}")
        if self.loop.step:
            lines.append(f"Resuming at step {self.loop.step:,}.")
            if not self.collector.row:
                lines.append("The checkpoint has no env state, so the episodes restart.")
        self._display.print_lines(*filter(None, lines))

    def _finish_run(self) -> dict[str, Any]:
        step, seconds = self.loop.step, self.loop.seconds
        evaluations = self._run_final_evaluation()
        self._recorder.log_evaluations(evaluations, step, seconds)
        entries: dict[str, Any] = {}
        lines = []
        if self.loop.progress < 1:
            entries["stopped_early"] = True
            lines.append(f"A callback stopped training at step {step:,}.")
        entries["evaluation"] = evaluations[""].to_plain()
        opponent_suffix = f" against {self.opponent.yardstick_name}" if self.opponent else ""
        lines.append(f"Final evaluation{opponent_suffix}: {evaluations['']}")
        if isinstance(self.opponent, LearningOpponent):
            evaluation = evaluations[OPPONENT_METRIC_PREFIX]
            entries["opponent_evaluation"] = evaluation.to_plain()
            lines.append(
                "Final evaluation of the co-trained opponent against "
                f"{self.opponent.learner_yardstick_name}: {evaluation}"
            )
        summary = self._recorder.write_summary("finished", **entries)
        self._display.print_lines(*lines)
        self._recorder.write_curves()
        if self.settings.clip:
            path = self.directory / run_directory.CLIP
            policies = self._evaluator.make_video_policies()
            with suppress(EvaluationCancelled):
                if record_final_video(self._evaluator.env, policies, seconds, path):
                    self._recorder.tracker.log_clip(path, step)
        return summary

    def _run_final_evaluation(self) -> Evaluations:
        while True:
            self._signals.pending.pop(_SIGPIPE, None)  # training is complete, so finish the run
            self._signals.dispatch_pending()
            with suppress(EvaluationCancelled):
                return self._evaluator.run_final_evaluation(self.loop.step)

    def _handle_early_exit(self, error: BaseException, is_interrupted: bool) -> None:
        """Record why the run ended, print how to resume it, and close the tracker."""
        is_recorded = self._recorder.status == "running"
        if is_recorded:
            with suppress(OSError):  # a full disk may be the cause
                if is_interrupted:
                    self._recorder.write_summary("interrupted")
                else:
                    self._recorder.write_summary("failed", error=str(error) or repr(error))
        if is_recorded or self.loop.step > self.loop.saved_step:
            checkpoint_name = checkpoints.format_step_name(self.loop.saved_step)
            message = (
                f"The last good checkpoint is {checkpoint_name}. "
                f"To resume: {self.resume_instruction}"
            )
            with suppress(OSError):  # stderr may be closed
                warn(redact_secrets(message))
        self._recorder.tracker.close(failed=is_recorded and not is_interrupted)

    def _describe_run(self) -> dict[str, Any]:
        step, seconds = self.loop.step, self.loop.seconds
        return {
            "steps": step,
            "seconds": seconds,
            "steps_per_second": step / seconds if seconds else None,
            **self.summary_entries,
            "opponent": self.opponent.yardstick_name if self.opponent else None,
            "device": str(self.learner.network.device),
            "precision": self.precision,
            "threads": self.threads,
            "processes": distributed.get_world_size(),
        }
