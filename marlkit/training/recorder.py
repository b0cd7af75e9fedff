"""The record of a run: its checkpoints, metrics, summary and curves, and its tracker."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from marlkit.interfaces import Tracker
from marlkit.networks.agent import Network
from marlkit.storage import checkpoints, run_directory
from marlkit.storage.metrics_csv import MetricsFile, read_metrics
from marlkit.storage.redaction import redact_secrets
from marlkit.training.evaluator import Evaluations, merge_means
from marlkit.training.tracking import SafeTracker


class Recorder:
    """Opens the record with the first checkpoint, so a run that fails earlier changes no file.

    Args:
        describe_run: Returns the entries that `summary.json` has for every status.
        on_first_write: Called before a new run's first checkpoint, or after a resumed run's.
    """

    def __init__(
        self,
        directory: Path,
        tracker: Tracker | None,
        describe_run: Callable[[], dict[str, Any]],
        on_first_write: Callable[[], None],
    ) -> None:
        self.directory = directory
        self.tracker = SafeTracker(tracker)
        self.resumed_step: int | None = None
        self.status: str | None = None  # as last written to the summary
        self._describe_run = describe_run
        self._on_first_write = on_first_write
        self._metrics_file: MetricsFile | None = None
        self._pending_rows: list[tuple[Mapping[str, float], int]] = []
        self._previous_evaluation: dict[str, Any] | None = None

    @property
    def is_open(self) -> bool:
        return self.status is not None

    def write_checkpoint(
        self, networks: Mapping[int, Network], step: int, states: list[dict[str, Any]]
    ) -> None:
        if not self.is_open and self.resumed_step is None:
            self._on_first_write()
        # Write the pending rows just before the rename: a failed save must change no file, and a
        # crash after the rename must lose no row.
        checkpoints.write_step_checkpoint(self.directory, networks, step, states, self._flush_rows)
        if not self.is_open:
            if self.resumed_step is not None:
                self._on_first_write()
            self._open_record()

    def log_metrics(self, metrics: Mapping[str, float], step: int) -> None:
        if self._metrics_file is None:
            self._pending_rows.append((metrics, step))
        else:
            self._metrics_file.add_row({"step": step, **metrics})
            self.tracker.log(metrics, step)

    def log_evaluations(self, evaluations: Evaluations, step: int, seconds: float) -> None:
        means = merge_means(evaluations) | {
            f"{prefix}truncated_episodes": evaluation.truncated_episodes
            for prefix, evaluation in evaluations.items()
            if evaluation.truncated_episodes
        }
        columns = {f"eval/{name}": mean for name, mean in means.items()}
        self.log_metrics({"seconds": seconds, **columns}, step)

    def write_summary(self, status: str, **entries: Any) -> dict[str, Any]:
        """Write and return the summary. An extended run keeps its last result until it finishes."""
        if self._previous_evaluation and "evaluation" not in entries:
            entries["previous_evaluation"] = self._previous_evaluation
        summary = {"status": status, **self._describe_run(), **entries}
        for key in ("error", "opponent"):
            if summary.get(key):
                summary[key] = redact_secrets(summary[key])
        summary["versions"] = dict(run_directory.get_versions())
        run_directory.write_summary(self.directory, summary)
        self.status = status
        return summary

    def write_curves(self) -> None:
        from marlkit.visualisation.curves import draw_curves  # matplotlib is slow to import

        metric_rows = read_metrics(self.directory / run_directory.METRICS)
        draw_curves(metric_rows, self.directory / run_directory.CURVES)

    def _open_record(self) -> None:
        summary = run_directory.read_summary(self.directory)
        self._previous_evaluation = summary.get("previous_evaluation")
        if isinstance(summary.get("evaluation"), dict):
            self._previous_evaluation = {"steps": summary.get("steps"), **summary["evaluation"]}
        if self._metrics_file is None:
            self._open_metrics_file()
        self.write_summary("running")

    def _flush_rows(self) -> None:
        if self._pending_rows:
            self._open_metrics_file()

    def _open_metrics_file(self) -> None:
        """Replace the rows that were logged after `resumed_step` with the pending ones."""
        path = self.directory / run_directory.METRICS
        self._metrics_file = MetricsFile(path, self.resumed_step or 0)
        while self._pending_rows:
            self.log_metrics(*self._pending_rows.pop(0))
