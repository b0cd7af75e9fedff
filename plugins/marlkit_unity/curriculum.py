"""Advances each Environment Parameter through its lessons during training."""

from collections.abc import Mapping

from marlkit import Curriculum, Metrics
from marlkit_unity.parameters import CompletionCriteria, Parameter, Value

METRIC_PREFIX = "lesson/"
SMOOTHING_WEIGHT = 0.25  # of the previous smoothed return, as in ML-Agents


class LessonSchedule(Curriculum):
    """A lesson ends when its measure exceeds its threshold, after `min_lesson_length` episodes.

    The `reward` measure is the mean return of the fewest recent rollouts that contain that many
    episodes. A new lesson of any parameter changes the task, so it restarts every episode count.

    Attributes:
        lesson_indices: By parameter name. A missing entry is 0.
        history: The (mean return, episode count) of recent rollouts, oldest first.
        smoothed_returns: By parameter name.
    """

    saved = ("lesson_indices", "history", "smoothed_returns")

    def __init__(self, parameters: Mapping[str, Parameter]) -> None:
        self._lessons = {name: parameter.curriculum for name, parameter in parameters.items()}
        self.lesson_indices: dict[str, int] = {}
        self.history: list[tuple[float, int]] = []
        self.smoothed_returns: dict[str, float] = {}

    def get_values(self) -> dict[str, Value]:
        """Return each parameter's current value."""
        return {name: self._lessons[name][self._get_index(name)].value for name in self._lessons}

    def get_metrics(self) -> Metrics:
        return {
            METRIC_PREFIX + name: self._get_index(name)
            for name, lessons in self._lessons.items()
            if len(lessons) > 1
        }

    def update(self, progress: float, mean_return: float, episode_count: int) -> bool:
        criteria_by_name = {
            name: criteria
            for name, lessons in self._lessons.items()
            if (index := self._get_index(name)) < len(lessons) - 1
            and (criteria := lessons[index].completion_criteria)
        }
        if episode_count:
            self.history.append((mean_return, episode_count))
        lesson_lengths = [criteria.min_lesson_length for criteria in criteria_by_name.values()]
        self.history = self._get_recent_rollouts(max(lesson_lengths, default=0))
        completed_names = [
            name
            for name, criteria in criteria_by_name.items()
            if self._update_measure(name, criteria, progress) > criteria.threshold
        ]
        for name in completed_names:
            self.lesson_indices[name] = self._get_index(name) + 1
            self.history, self.smoothed_returns = [], {}
        return any(criteria_by_name[name].require_reset for name in completed_names)

    def _get_index(self, name: str) -> int:
        last_index = len(self._lessons[name]) - 1
        return min(self.lesson_indices.get(name, 0), last_index) if self.is_active else last_index

    def _get_recent_rollouts(self, min_episode_count: int) -> list[tuple[float, int]]:
        """Return the shortest non-empty suffix of `history` with that many episodes, or all."""
        episode_count = 0
        for start_index in reversed(range(len(self.history))):
            episode_count += self.history[start_index][1]
            if episode_count >= min_episode_count:
                return self.history[start_index:]
        return self.history

    def _update_measure(self, name: str, criteria: CompletionCriteria, progress: float) -> float:
        """Return the measure, or minus infinity if the lesson has had too few episodes."""
        rollouts = self._get_recent_rollouts(criteria.min_lesson_length)
        episode_count = sum(count for _, count in rollouts)
        if episode_count < max(criteria.min_lesson_length, criteria.measure == "reward"):
            return float("-inf")
        if criteria.measure == "progress":
            return progress
        mean_return = sum(mean * count for mean, count in rollouts) / episode_count
        if criteria.signal_smoothing:
            previous_return = self.smoothed_returns.get(name, mean_return)
            mean_return += SMOOTHING_WEIGHT * (previous_return - mean_return)
            self.smoothed_returns[name] = mean_return
        return mean_return
