"""The content of a report, as text that the terminal and the page both display."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from marlkit.report.aggregates import Comparison, compare_across_tasks
from marlkit.report.runs import RunRecord
from marlkit.report.tables import Standing, list_caveats, rank, split_by_task
from marlkit.report.variants import Variant


class TextTable(NamedTuple):
    title: str
    headings: list[str]
    rows: list[list[str]]


@dataclass(frozen=True)
class Report:
    """The statistics of `variants` for one `metric`."""

    variants: Sequence[Variant]
    metric: str
    standings: Sequence[Standing]
    comparison: Comparison

    @property
    def notes(self) -> list[str]:
        return [*list_caveats(self.standings), *self.comparison.notes]

    @property
    def runs(self) -> list[tuple[Variant, RunRecord]]:
        return [(variant, run) for variant in self.variants for run in variant.runs]

    @property
    def unscored_runs(self) -> list[tuple[Variant, RunRecord]]:
        return [(variant, run) for variant, run in self.runs if run.get_score(self.metric) is None]

    def format_rankings(self) -> list[TextTable]:
        """Return one table per task."""
        headings = ["variant", "runs", self.metric, "95% interval", "steps", "seconds"]
        return [
            TextTable(task.label, headings, [_format_standing(standing) for standing in standings])
            for task, standings in split_by_task(self.standings).items()
        ]

    def format_aggregates(self) -> TextTable | None:
        """Return the table of the comparison across tasks, if there is one."""
        rows = [
            [
                algorithm,
                str(run_count),
                f"{estimates['IQM'].value:.3f}",
                _format_interval(estimates["IQM"].low, estimates["IQM"].high),
                f"{estimates['mean'].value:.3f}",
                f"{estimates['median'].value:.3f}",
            ]
            for algorithm, run_count, estimates, _ in self.comparison.aggregates
        ]
        title = f"Normalised {self.metric} across {len(self.comparison.tasks)} tasks"
        headings = ["algorithm", "runs", "IQM", "95% interval", "mean", "median"]
        return TextTable(title, headings, rows) if rows else None


def compute_report(variants: Sequence[Variant], metric: str) -> Report:
    standings = rank(variants, metric)
    return Report(variants, metric, standings, compare_across_tasks(standings))


def _format_standing(standing: Standing) -> list[str]:
    variant, scores, score, lower_bound, upper_bound, mean_steps, mean_seconds = standing
    cells = [variant.algorithm, f"{len(scores)} of {len(variant.runs)}"]
    if score is None:
        return [*cells, "-", "-", "-", "-"]
    interval = _format_interval(lower_bound, upper_bound)
    return [*cells, f"{score:,.3f}", interval, f"{mean_steps:,.0f}", f"{mean_seconds:,.0f}"]


def _format_interval(lower_bound: float | None, upper_bound: float | None) -> str:
    return "-" if lower_bound is None else f"[{lower_bound:,.3f}, {upper_bound:,.3f}]"
