"""Statistics across tasks, after Agarwal et al., arXiv 2108.13264.

Scores are min-max normalised per task, and each task has equal weight whatever its run count.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from marlkit.report.statistics import RESAMPLE_COUNT, Array, Curve, compute_percentile_interval
from marlkit.report.tables import Standing, split_by_task
from marlkit.report.variants import Task

PROFILE_THRESHOLDS = np.arange(101) / 100


class IntervalEstimate(NamedTuple):
    """A statistic and its 95% interval, which is None if each task has one run."""

    value: float
    low: float | None
    high: float | None


class Aggregate(NamedTuple):
    """One algorithm's normalised scores, over all tasks."""

    algorithm: str
    run_count: int
    estimates: dict[str, IntervalEstimate]  # "IQM" of the runs; "mean" and "median" of task means
    profile: Curve  # the fraction of runs that score above each of `PROFILE_THRESHOLDS`


class Comparison(NamedTuple):
    """The comparison across tasks."""

    aggregates: list[Aggregate]  # by descending IQM; empty without two tasks and two algorithms
    tasks: list[Task]  # the tasks included in `aggregates`
    notes: list[str]  # the excluded tasks and algorithms, with reasons


def compare_across_tasks(standings: Sequence[Standing]) -> Comparison:
    """Aggregate each algorithm that has scores on every task that has two scored variants."""
    standings_by_task = split_by_task(standings)
    if len(standings_by_task) < 2:
        return Comparison([], [], [])
    scores_by_task: dict[Task, dict[str, Array]] = {}
    notes = []
    for task, task_standings in standings_by_task.items():
        scored_standings = [standing for standing in task_standings if standing.scores]
        if len(scored_standings) >= 2 and task.env_name:
            normalised_scores = normalise_scores([standing.scores for standing in scored_standings])
            algorithms = [standing.variant.algorithm for standing in scored_standings]
            scores_by_task[task] = dict(zip(algorithms, normalised_scores, strict=True))
        elif scored_standings:
            reason = "it has one scored variant" if task.env_name else "its runs have no config"
            notes.append(f"The aggregates exclude {task.label}: {reason}.")
    complete_algorithms = []
    for algorithm in dict.fromkeys(
        name for scores_by_algorithm in scores_by_task.values() for name in scores_by_algorithm
    ):
        if missing_task_labels := [
            task.label for task in scores_by_task if algorithm not in scores_by_task[task]
        ]:
            notes.append(
                f"The aggregates exclude {algorithm}: no score on {'; '.join(missing_task_labels)}."
            )
        else:
            complete_algorithms.append(algorithm)
    if len(scores_by_task) < 2 or len(complete_algorithms) < 2:
        note = "Aggregates across tasks need two algorithms with scores on the same tasks."
        return Comparison([], [], [note])
    aggregates = [
        compute_aggregate(
            algorithm,
            [scores_by_algorithm[algorithm] for scores_by_algorithm in scores_by_task.values()],
        )
        for algorithm in complete_algorithms
    ]
    aggregates.sort(key=lambda aggregate: -aggregate.estimates["IQM"].value)
    return Comparison(aggregates, list(scores_by_task), notes)


def normalise_scores(scores: Sequence[Sequence[float]]) -> list[Array]:
    """Min-max normalise one task's `scores` to [0, 1]. If all are equal, they map to 0.5."""
    min_score, max_score = min(map(min, scores)), max(map(max, scores))
    if min_score == max_score:
        return [np.full(len(variant_scores), 0.5) for variant_scores in scores]
    return [
        (np.array(variant_scores) - min_score) / (max_score - min_score)
        for variant_scores in scores
    ]


def compute_aggregate(algorithm: str, task_scores: Sequence[Array]) -> Aggregate:
    """Aggregate one score array per task, with a bootstrap that resamples within each task."""
    task_scores = [np.sort(scores) for scores in task_scores]  # independent of the runs' order
    rng = np.random.default_rng(0)
    task_weights = []  # [1 + resamples, runs] per task; row 0 is the observed sample
    for scores in task_scores:
        uniform_weights = np.full(len(scores), 1 / len(scores))
        resample_counts = rng.multinomial(len(scores), uniform_weights, RESAMPLE_COUNT)
        task_weights.append(np.vstack([uniform_weights, resample_counts / len(scores)]))
    task_means = list(map(np.matmul, task_weights, task_scores, strict=True))
    scores, weights = np.concatenate(task_scores), np.hstack(task_weights) / len(task_scores)
    has_interval = len(scores) > len(task_scores)

    def make_estimate(values: Array) -> IntervalEstimate:
        interval = compute_percentile_interval(values[1:]).tolist() if has_interval else [None] * 2
        return IntervalEstimate(float(values[0]), *interval)

    estimates = {
        "IQM": make_estimate(_compute_weighted_iqm(scores, weights)),
        "mean": make_estimate(np.mean(task_means, axis=0)),
        "median": make_estimate(np.median(task_means, axis=0)),
    }
    fractions_above_threshold = weights @ (scores[:, None] > PROFILE_THRESHOLDS)
    interval = compute_percentile_interval(fractions_above_threshold[1:]) if has_interval else None
    profile = Curve(PROFILE_THRESHOLDS, fractions_above_threshold[0], interval)
    return Aggregate(algorithm, len(scores), estimates, profile)


def _compute_weighted_iqm(scores: Array, weights: Array) -> Array:
    """Return the IQM [R] of `scores` [N] for each row of `weights` [R, N], which sums to 1.

    It trims a weight of floor(N / 4) / N at each end, so equal weights give `compute_iqm`.
    """
    sorted_indices = scores.argsort()
    trim_fraction = len(scores) // 4 / len(scores)
    cumulative_weights = (
        weights[:, sorted_indices].cumsum(axis=1).clip(trim_fraction, 1 - trim_fraction)
    )
    iqm: Array = (
        np.diff(cumulative_weights, prepend=trim_fraction)
        @ scores[sorted_indices]
        / (1 - 2 * trim_fraction)
    )
    return iqm
