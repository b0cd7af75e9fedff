"""The ranking of variants within each task, and its statistical caveats."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from marlkit.errors import require
from marlkit.report.labels import find_differing_keys, group_by
from marlkit.report.runs import sanitise_text
from marlkit.report.statistics import compute_bootstrap_interval, compute_iqm
from marlkit.report.variants import Task, Variant

_MIN_RELIABLE_RUN_COUNT = 10  # below this, percentile bootstrap intervals are too narrow


class Standing(NamedTuple):
    """One row of a ranking: a variant's statistics over its runs that have a score."""

    variant: Variant
    scores: list[float]
    score: float | None = None  # the interquartile mean
    low: float | None = None  # the bounds of its 95% interval
    high: float | None = None
    steps: float | None = None  # the mean over runs
    seconds: float | None = None


def rank(variants: Sequence[Variant], metric: str = "return") -> list[Standing]:
    """Sort by task, then by descending score. A task's variants without a score come last."""
    finished_runs = [run for variant in variants for run in variant.runs if run.finished]
    metric_names = dict.fromkeys(name for run in finished_runs for row in run.rows for name in row)
    metric_names |= dict.fromkeys(name for run in finished_runs for name in run.evaluation)
    require(
        metric in metric_names or not metric_names,
        sanitise_text(f"No run has the metric '{metric}'. Choose from: {', '.join(metric_names)}"),
    )
    standings = [_compute_standing(variant, metric) for variant in variants]
    return [
        standing
        for task_standings in split_by_task(standings).values()
        for standing in sorted(
            task_standings, key=lambda row: math.inf if row.score is None else -row.score
        )
    ]


def split_by_task(standings: Sequence[Standing]) -> dict[Task, list[Standing]]:
    return group_by(standings, lambda standing: standing.variant.task)


def _compute_standing(variant: Variant, metric: str) -> Standing:
    scores = variant.scores(metric)
    if not scores:
        return Standing(variant, scores)
    interval = compute_bootstrap_interval(scores)
    lower_bound, upper_bound = (None, None) if interval is None else interval.tolist()
    scored_runs = [run for run in variant.runs if run.get_score(metric) is not None]
    progress = [(run.get_progress("step"), run.get_progress("seconds")) for run in scored_runs]
    mean_steps, mean_seconds = np.mean(progress, axis=0).tolist()
    return Standing(
        variant,
        scores,
        float(compute_iqm(scores)),
        lower_bound,
        upper_bound,
        mean_steps,
        mean_seconds,
    )


def list_caveats(standings: Sequence[Standing]) -> list[str]:
    """Return the statistical limitations that apply to `standings`."""
    run_counts = {len(standing.scores) for standing in standings}
    finished_runs_by_variant = [
        [run for run in standing.variant.runs if run.finished] for standing in standings
    ]
    all_finished_runs = [run for runs in finished_runs_by_variant for run in runs]
    caveats = {
        "One run gives no interval: another seed may rank its variant differently.": 1
        in run_counts,
        "With two or three runs the IQM is their mean, and the interval is only their range, "
        "whose coverage is far below 95%.": run_counts & {2, 3},
        f"With fewer than {_MIN_RELIABLE_RUN_COUNT} runs, bootstrap intervals are too narrow.": (
            run_counts & set(range(4, _MIN_RELIABLE_RUN_COUNT))
        ),
        "Some runs of one variant share a seed, so they are not independent.": any(
            len({str(run.config.get("seed")) for run in runs}) < len(runs)
            for runs in finished_runs_by_variant
        ),
        "Some runs of one variant were evaluated against different opponents.": any(
            find_differing_keys([{"opponent": run.summary.get("opponent")} for run in runs])
            for runs in finished_runs_by_variant
        ),
        "Runs without a config.yaml record no env, so their scores may not be comparable.": (
            sum(not run.config for run in all_finished_runs) > 1
        ),
        "Some final evaluations truncated episodes that did not end: see truncated_episodes in "
        "summary.json.": any(run.evaluation.get("truncated_episodes") for run in all_finished_runs),
    }
    return [caveat for caveat, applies in caveats.items() if applies]
