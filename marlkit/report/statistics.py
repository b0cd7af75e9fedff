"""Statistics over seeds, after Agarwal et al., arXiv 2108.13264. One run is one sample."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import stats

from marlkit.report.runs import RunRecord

Array = NDArray[np.float64]

RESAMPLE_COUNT = 2000
_CURVE_POINT_COUNT = 100


class Curve(NamedTuple):
    """A statistic of several runs as a function of `x`."""

    x: Array  # [P]
    y: Array  # [P]
    interval: Array | None  # [2, P], the pointwise 95% interval; None for a single run


def compute_iqm(values: ArrayLike) -> Array:
    """Return the interquartile mean along axis 0. For fewer than four values it is their mean."""
    return np.asarray(stats.trim_mean(values, 0.25))


def compute_percentile_interval(bootstrap_values: Array) -> Array:
    """Return the 95% interval [2, ...] of a statistic's bootstrap values [resamples, ...]."""
    return np.percentile(bootstrap_values, [2.5, 97.5], axis=0)


def compute_bootstrap_interval(values: ArrayLike) -> Array | None:
    """Return the 95% interval [2, ...] of the IQM along axis 0, or None for a single value."""
    samples = np.sort(values, axis=0)  # independent of the runs' order
    if len(samples) < 2:
        return None
    indices = np.random.default_rng(0).integers(len(samples), size=(len(samples), RESAMPLE_COUNT))
    return compute_percentile_interval(compute_iqm(samples[indices]))


def compute_improvement_matrix(scores: Sequence[Sequence[float]]) -> Array:
    """Return [V, V]: the probability that a run of variant i scores above a run of variant j.

    A tie counts as half. Each of the V sequences in `scores` is non-empty.
    """
    all_scores = np.array([score for variant_scores in scores for score in variant_scores])
    run_counts = np.array([len(variant_scores) for variant_scores in scores], np.int64)
    variant_indices = np.arange(len(scores)).repeat(run_counts)
    matrix = np.empty((len(scores), len(scores)))
    for column, variant_scores in enumerate(map(np.sort, scores)):
        win_counts = (
            variant_scores.searchsorted(all_scores, "left")
            + variant_scores.searchsorted(all_scores, "right")
        ) / 2
        matrix[:, column] = np.bincount(variant_indices, win_counts) / (
            run_counts * len(variant_scores)
        )
    return matrix


def compute_p_value(scores: Sequence[float], other_scores: Sequence[float]) -> float:
    """Return the two-sided p-value of the Mann-Whitney U test."""
    return float(np.nan_to_num(stats.mannwhitneyu(scores, other_scores).pvalue, nan=1.0))


def compute_learning_curve(
    runs: Sequence[RunRecord], metric: str, axis: str = "step"
) -> Curve | None:
    """Return the IQM over the range of `axis` that all `runs` logged, or None if it is empty."""
    curves = [curve for run in runs if (curve := run.get_curve(metric, axis)).size]
    if not curves:
        return None
    x_min, x_max = max(x[0] for x, _ in curves), min(x[-1] for x, _ in curves)
    if x_min > x_max:
        return None
    grid = np.unique(np.linspace(x_min, x_max, _CURVE_POINT_COUNT))
    interpolated_curves = [np.interp(grid, x, y) for x, y in curves]
    return Curve(
        grid, compute_iqm(interpolated_curves), compute_bootstrap_interval(interpolated_curves)
    )
