"""Aggregates the values that a scene reports with `Academy.Instance.StatsRecorder`."""

import marlkit_unity.schemas  # noqa: F401

# isort: split

from collections import Counter, defaultdict

from mlagents_envs.side_channel.stats_side_channel import EnvironmentStats, StatsAggregationMethod

from marlkit import Metrics

METRIC_PREFIX = "scene/"


class SceneStatistics:
    """Running aggregates by name, in constant memory. A histogram is reduced to its mean."""

    def __init__(self) -> None:
        self._totals: defaultdict[str, float] = defaultdict(float)
        self._divisors: Counter[str] = Counter()

    def add_values(self, statistics: EnvironmentStats) -> None:
        for statistic_name, entries in statistics.items():
            for value, aggregation_method in entries:
                if aggregation_method == StatsAggregationMethod.MOST_RECENT:
                    self._totals[statistic_name], self._divisors[statistic_name] = value, 1
                elif aggregation_method == StatsAggregationMethod.SUM:
                    self._totals[statistic_name] += value
                    self._divisors[statistic_name] = 1
                else:
                    self._totals[statistic_name] += value
                    self._divisors[statistic_name] += 1

    def pop_metrics(self) -> Metrics:
        """Return the aggregates of the values added since the previous call."""
        metrics = {
            METRIC_PREFIX + statistic_name: value_sum / self._divisors[statistic_name]
            for statistic_name, value_sum in self._totals.items()
        }
        self._totals.clear()
        self._divisors.clear()
        return metrics
