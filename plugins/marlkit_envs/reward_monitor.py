"""Detecting opposed rewards among agents that would otherwise be trained as one team."""

import itertools
import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from marlkit_envs.teams import make_opposed_error

type Matrix = NDArray[np.float64]

_MIN_ZERO_SUM_STEPS = 10
_MAX_CORRELATION = -0.25
_MIN_PENALTY_RATIO = 0.1  # of `max_penalty` to `max_gain`, both net of the step cost
_MARGIN_STANDARD_ERRORS = 5
_OUTLIER_Z_SCORE = 4
_MAX_OUTLIER_CORRELATION = -0.5
_MIN_OUTLIER_COINCIDENCES = 3
_MAX_RETURN_CORRELATION = -0.9
_MIN_OPPOSED_RETURN_CHANGES = 12
# The statistical tests stop after this many env steps, once either of the other counts is reached.
_WINDOW_ENV_STEPS = 2048
_WINDOW_EPISODES = 64
_WINDOW_BATCH_STEPS = 500


class RunningMoments:
    """First and second moments of a stream of vectors."""

    def __init__(self, feature_count: int) -> None:
        self.count = 0
        self.sums = np.zeros(feature_count)
        self.products = np.zeros((feature_count, feature_count))

    def add_samples(self, samples: Matrix) -> None:
        self.count += len(samples)
        self.sums += samples.sum(0)
        self.products += samples.T @ samples

    @property
    def mean(self) -> Matrix:
        return self.sums / max(self.count, 1)

    @property
    def deviation(self) -> Matrix:
        """The standard deviation, with a floor above the rounding error of a constant stream."""
        mean_square = self.products.diagonal() / max(self.count, 1)
        return np.sqrt(np.maximum(mean_square - self.mean**2, 1e-10 * mean_square + 1e-30))

    @property
    def correlation(self) -> Matrix:
        mean, deviation = self.mean, self.deviation
        covariance = self.products / max(self.count, 1) - np.outer(mean, mean)
        return covariance / np.outer(deviation, deviation)


class RewardMonitor:
    """Raises `MarlkitError` once the recorded rewards are opposed, by any of four tests.

    1. Every step's rewards sum to zero.
    2. There are penalties beyond a step cost, two rewards are anticorrelated, and so are the signs
       of their step-to-step changes, which excludes chance correlation of slowly varying rewards.
    3. Two rewards' outliers coincide with opposite signs: a sparse outcome under dense shaping.
    4. Two episode returns are almost perfectly anticorrelated.

    Each agent is compared with every other agent, and with the sum of the others. Tests 2 to 4 are
    statistical and apply to an initial window only: the rewards of cooperating agents that share
    a fixed number of tasks become anticorrelated as the policy improves.
    """

    def __init__(self, agent_names: Sequence[str], num_envs: int) -> None:
        self.names = agent_names
        self.statistical_tests_enabled = True
        column_count = 2 * len(agent_names)  # each agent's reward, then the sum of the others'
        self.reward_moments = RunningMoments(column_count)
        self.change_moments = RunningMoments(column_count)
        self.outlier_moments = RunningMoments(column_count)
        self.return_moments = RunningMoments(column_count)
        self.return_change_moments = RunningMoments(column_count)
        self.previous_samples = np.full((num_envs, column_count), np.nan)
        self.running_returns = np.zeros((num_envs, column_count))
        self.previous_returns = np.zeros((0, column_count))  # of the latest episode, if any
        self.zero_sum_products = np.zeros((len(agent_names), len(agent_names)))
        self.min_reward = self.max_reward = 0.0
        self.baseline_reward = 0.0  # minus the largest cost common to all agents on one step
        self.batch_steps = self.nonzero_steps = self.zero_sum_steps = 0

    @property
    def is_window_complete(self) -> bool:
        return self.reward_moments.count >= _WINDOW_ENV_STEPS and (
            self.return_moments.count >= _WINDOW_EPISODES or self.batch_steps >= _WINDOW_BATCH_STEPS
        )

    def check_rewards(
        self, rewards: NDArray[np.float32], first: NDArray[np.bool], last: NDArray[np.bool]
    ) -> None:
        """Record `rewards` [B, N] and apply the tests. `first` and `last` [B] delimit episodes."""
        self.running_returns[first] = 0
        stepped_mask = ~first
        if not stepped_mask.any():
            return
        agent_rewards = rewards[stepped_mask].astype(np.float64)
        total_rewards, total_magnitudes = agent_rewards.sum(1), np.abs(agent_rewards).sum(1)
        self.nonzero_steps += int(np.count_nonzero(total_magnitudes))
        self.zero_sum_steps += int(
            np.count_nonzero(np.abs(total_rewards) < 1e-6 * total_magnitudes)
        )
        if self.zero_sum_steps == self.nonzero_steps > 0:
            self._check_zero_sum(agent_rewards)
        if self.is_window_complete or not self.statistical_tests_enabled:
            return

        self.batch_steps += 1
        self.min_reward = min(self.min_reward, agent_rewards.min())
        self.max_reward = max(self.max_reward, agent_rewards.max())
        self.baseline_reward = min(self.baseline_reward, agent_rewards.max(1).min())
        self._record_rewards(
            np.hstack([agent_rewards, total_rewards[:, None] - agent_rewards]), stepped_mask
        )
        self._check_correlation()
        self._check_outliers()
        if last.any():
            self._record_returns(self.running_returns[last])
            self._check_returns()

    def _record_rewards(self, samples: Matrix, stepped_mask: NDArray[np.bool]) -> None:
        self.running_returns[stepped_mask] += samples
        self.reward_moments.add_samples(samples)
        changes = samples - self.previous_samples[stepped_mask]
        self.change_moments.add_samples(np.sign(changes[~np.isnan(changes[:, 0])]))
        self.previous_samples[stepped_mask] = samples
        signs = np.sign(samples)
        z_scores = (samples - self.reward_moments.mean) / self.reward_moments.deviation
        self.outlier_moments.add_samples(signs * (signs * z_scores > _OUTLIER_Z_SCORE))

    def _record_returns(self, returns: Matrix) -> None:
        self.return_moments.add_samples(returns)
        changes = np.diff(np.vstack([self.previous_returns, returns]), axis=0)
        self.return_change_moments.add_samples(np.sign(changes))
        self.previous_returns = returns[-1:]

    def _check_zero_sum(self, agent_rewards: Matrix) -> None:
        self.zero_sum_products += agent_rewards.T @ agent_rewards
        if self.zero_sum_steps >= _MIN_ZERO_SUM_STEPS:
            products = self.zero_sum_products
            self._reject_pairs(products < 0, products, "they sum to zero")

    def _check_correlation(self) -> None:
        # Without penalties, rewards that agents receive one at a time are anticorrelated too.
        max_penalty = self.baseline_reward - self.min_reward
        max_gain = self.max_reward - self.baseline_reward
        if self.max_reward == 0 or max_penalty < _MIN_PENALTY_RATIO * max_gain:
            return
        margin = _MARGIN_STANDARD_ERRORS / math.sqrt(max(self.change_moments.count, 1))
        threshold = _MAX_CORRELATION - margin
        correlation = self.reward_moments.correlation
        opposed_mask = correlation < threshold
        if opposed_mask.any():
            opposed_mask &= self.change_moments.correlation < threshold
            self._reject_pairs(opposed_mask, correlation, "they are negatively correlated")

    def _check_outliers(self) -> None:
        opposed_mask = self.outlier_moments.products <= -_MIN_OUTLIER_COINCIDENCES
        if opposed_mask.any():
            correlation = self.outlier_moments.correlation
            opposed_mask &= correlation < _MAX_OUTLIER_CORRELATION
            self._reject_pairs(opposed_mask, correlation, "their outliers have opposite signs")

    def _check_returns(self) -> None:
        opposed_mask = self.return_change_moments.products <= -_MIN_OPPOSED_RETURN_CHANGES
        if opposed_mask.any():
            correlation = self.return_moments.correlation
            opposed_mask &= correlation < _MAX_RETURN_CORRELATION
            self._reject_pairs(
                opposed_mask, correlation, "their episode returns are anticorrelated"
            )

    def _reject_pairs(
        self, opposed_mask: NDArray[np.bool], similarity: Matrix, reason: str
    ) -> None:
        """Raise if an agent's row of `opposed_mask` is set. `similarity` selects the opponents."""
        agent_count = len(self.names)
        for agent_index in np.flatnonzero(opposed_mask[:agent_count].any(1)):
            similarity_row = similarity[agent_index, :agent_count]
            if similarity_row.min() < 0:
                opponent_names = list(
                    itertools.compress(self.names, similarity_row < similarity_row.min() / 2)
                )
                raise make_opposed_error(self.names, opponent_names, reason)
