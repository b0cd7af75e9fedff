"""The rankings and aggregates as CSV."""

import csv
import io
from collections.abc import Sequence

from marlkit.report.aggregates import Aggregate
from marlkit.report.statistics import compute_improvement_matrix
from marlkit.report.tables import Standing, split_by_task

_COLUMNS = ("variant", "metric", "runs", "scored_runs", "iqm", "low", "high", "steps", "seconds")


def format_csv(standings: Sequence[Standing], aggregates: Sequence[Aggregate], metric: str) -> str:
    """Return one row per variant, with its probability of improvement over each other variant.

    With several tasks the first column is `task`, and each aggregate has a row for "all tasks".
    """
    standings_by_task = split_by_task(standings)
    algorithms = dict.fromkeys(
        standing.variant.algorithm for standing in standings if standing.scores
    )
    rows: list[Sequence[object]] = [
        ["task", *_COLUMNS, *(f"beats {algorithm_name}" for algorithm_name in algorithms)]
    ]
    for task, task_standings in standings_by_task.items():
        scores_by_algorithm = {
            standing.variant.algorithm: standing.scores
            for standing in task_standings
            if standing.scores
        }
        improvement_matrix = compute_improvement_matrix(list(scores_by_algorithm.values()))
        probabilities = {
            (algorithm_name, other_algorithm_name): probability
            for algorithm_name, matrix_row in zip(
                scores_by_algorithm, improvement_matrix.tolist(), strict=True
            )
            for other_algorithm_name, probability in zip(
                scores_by_algorithm, matrix_row, strict=True
            )
            if other_algorithm_name != algorithm_name
        }
        for variant, scores, *statistics in task_standings:
            row = [
                task.label,
                variant.algorithm,
                metric,
                len(variant.runs),
                len(scores),
                *statistics,
            ]
            rows.append(
                row
                + [
                    probabilities.get((variant.algorithm, algorithm_name))
                    for algorithm_name in algorithms
                ]
            )
    for algorithm, run_count, estimates, _ in aggregates:
        row = ["all tasks", algorithm, f"normalised {metric}", None, run_count, *estimates["IQM"]]
        rows.append(row + [None] * (len(rows[0]) - len(row)))
    first_column = 0 if len(standings_by_task) > 1 else 1
    csv_buffer = io.StringIO()
    csv.writer(csv_buffer).writerows(map(_escape_formula, row[first_column:]) for row in rows)
    return csv_buffer.getvalue()


def _escape_formula(cell: object) -> object:
    """Prefix an apostrophe to a string that a spreadsheet would evaluate as a formula."""
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if is_formula else cell
