"""The episode length limit that guarantees that an evaluation terminates."""

import math
import sys
from collections.abc import Sequence
from time import monotonic

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from marlkit.data import TimeStep
from marlkit.interfaces import Env

DEFAULT_MAX_STEPS = 1000
ENDLESS_STEPS = 100_000
TIMEOUT_SECONDS = 60.0
_MARGIN_STEPS = 100  # for envs that report `last` a few steps after their nominal limit


class EndlessEpisodeError(Exception):
    """An episode did not end. `max_steps` is a limit that truncates none of those that did."""

    def __init__(self, max_steps: int) -> None:
        self.max_steps = max_steps


class EpisodeLimit:
    """Tracks the length of each env's current episode, and finds those to truncate.

    Without `max_steps` it truncates nothing, and raises `EndlessEpisodeError` for an episode that
    is longer than both `env.max_steps` and `DEFAULT_MAX_STEPS` and has lasted `ENDLESS_STEPS` steps
    or `TIMEOUT_SECONDS`. The timeout bounds the wait in a slow env, and allows a fast env a long
    limit that it does not declare.
    """

    def __init__(self, env: Env, max_steps: int | None) -> None:
        self._max_steps = max_steps
        self._min_steps = max(env.max_steps or 0, DEFAULT_MAX_STEPS)
        self._longest_ended = 0
        self._notice_printed = False
        self._lengths = np.zeros(env.num_envs, np.int64)
        self._start_times = np.zeros(env.num_envs)
        self._initial_stats: list[Tensor] = []

    def find_truncated(
        self, views: Sequence[TimeStep], tracked: NDArray[np.bool_]
    ) -> NDArray[np.bool_]:
        """Advance by one row. Return bool [B]: the `tracked` envs to truncate on this row."""
        first, last = views[0].first.numpy(), views[0].last.numpy()
        self._lengths = np.where(first, 0, self._lengths + 1)
        if self._max_steps is None:
            self._detect_endless_episode(first, tracked & last, tracked & ~last)
            return np.zeros_like(tracked)
        previous_stats = self._initial_stats or [view.stats for view in views]
        self._initial_stats = [
            view.stats.where(view.first[:, None], stats)
            for view, stats in zip(views, previous_stats, strict=True)
        ]
        truncated: NDArray[np.bool_] = tracked & ~last & (self._lengths >= self._max_steps)
        return truncated

    def clear_stale_stats(self, views: Sequence[TimeStep], team: int) -> Tensor:
        """Return `stats` [B, K] of `team`, with zero where an unfinished episode has not written.

        An env may write a statistic on `last` rows only, leaving the previous episode's value.
        """
        view = views[team]
        is_stale = (view.stats == self._initial_stats[team]) & ~view.last[:, None]
        return view.stats.masked_fill(is_stale, 0)

    def _detect_endless_episode(
        self, first: NDArray[np.bool_], has_ended: NDArray[np.bool_], is_running: NDArray[np.bool_]
    ) -> None:
        current_time = monotonic()
        self._start_times[first] = current_time
        self._longest_ended = int(self._lengths.max(initial=self._longest_ended, where=has_ended))
        is_too_long = is_running & (self._lengths > self._min_steps + _MARGIN_STEPS)
        if is_too_long.any() and not self._notice_printed:
            self._notice_printed = True
            print(
                f"An evaluation episode has exceeded {self._min_steps:,} steps. Waiting up to "
                f"{TIMEOUT_SECONDS:.0f} s for it to end before truncating episodes. To set a "
                "limit, pass --max-steps or env.max_steps.",
                file=sys.stderr,
            )
        has_expired = (self._lengths >= ENDLESS_STEPS) | (
            current_time - self._start_times >= TIMEOUT_SECONDS
        )
        if (is_too_long & has_expired).any():
            rounded_length = math.ceil(self._longest_ended / DEFAULT_MAX_STEPS) * DEFAULT_MAX_STEPS
            raise EndlessEpisodeError(max(self._min_steps, rounded_length))
