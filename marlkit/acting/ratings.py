"""Round-robins, and Bradley-Terry ratings on the Elo scale.

Results are counts [P, P, 3]: the wins, draws and losses of policy i as the first team against
policy j as the second.
"""

import math
from collections.abc import Sequence
from itertools import permutations
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from marlkit.acting.episode_statistics import Columns
from marlkit.acting.evaluation import evaluate_teams
from marlkit.errors import require
from marlkit.interfaces import Env, Policy
from marlkit.runtime.seeding import derive_seed

Array = NDArray[np.float64]
Results = NDArray[np.int64]

OUTCOMES = ("win", "draw", "loss")
_ELO_SCALE = 400 / math.log(10)  # a difference of 400 points is odds of ten to one
_OUTCOME_POINTS = np.array([1.0, 0.5, 0.0])
# Added to the results of each match, so that a 100% score has a finite rating.
_PRIOR_COUNTS = np.array([0.25, 0.0, 0.25])
_RESAMPLE_COUNT = 2000
_MAX_ITERATIONS = 100


class RoundRobin(NamedTuple):
    """The results of all matches. The truncation fields are those of `Evaluation`, in total."""

    results: Results
    truncated_episodes: int
    truncated_at: int | None


def run_round_robin(
    env: Env,
    participants: Sequence[Sequence[Policy | None]],
    episodes: int,
    seed: int = 0,
    max_steps: int | None = None,
) -> RoundRobin:
    """Evaluate every pair on both sides. Each element of `participants` holds one policy per team.

    A participant whose policy for a team is None has no matches as that team. If `max_steps` is
    None, the first match that truncates episodes sets it for the later ones.
    """
    results = np.zeros((len(participants), len(participants), len(OUTCOMES)), np.int64)
    truncated_episodes = 0
    for first_index, second_index in permutations(range(len(participants)), 2):
        first_policy, second_policy = participants[first_index][0], participants[second_index][1]
        if first_policy is None or second_policy is None:
            continue
        policies = first_policy, second_policy
        match_seed = derive_seed(seed, f"{first_index} against {second_index}")
        evaluations = evaluate_teams(env, policies, episodes, match_seed, (0, 1), max_steps)
        results[first_index, second_index] = _count_outcomes(
            *(result.columns for result in evaluations)
        )
        truncated_episodes += evaluations[0].truncated_episodes
        max_steps = max_steps or evaluations[0].truncated_at
    return RoundRobin(results, truncated_episodes, max_steps if truncated_episodes else None)


def _count_outcomes(first_columns: Columns, second_columns: Columns) -> Results:
    """Count the first team's wins, draws and losses, by its statistics or else by return."""
    if "win" in first_columns and "loss" in first_columns:
        margin = first_columns["win"] - first_columns["loss"]
    else:
        margin = first_columns["return"] - second_columns["return"]
    require(not np.isnan(margin).any(), "The env's win, loss or reward is NaN in an episode")
    return np.array([(margin > 0).sum(), (margin == 0).sum(), (margin < 0).sum()])


def merge_sides(results: NDArray[np.number]) -> Array:
    """Sum each policy's wins, draws and losses against each other policy over both sides."""
    return (results + results.swapaxes(-2, -3)[..., ::-1]).astype(np.float64)


def fit_ratings(results: Results) -> Array:
    """Return the ratings [..., P], with mean zero, under which the results have maximum likelihood:

    expected points of i against j = 1 / (1 + 10^((r_j - r_i) / 400)), a draw being half a point.
    """
    outcome_counts = merge_sides(results + _PRIOR_COUNTS * results.any(-1, keepdims=True))
    points, game_counts = outcome_counts @ _OUTCOME_POINTS, outcome_counts.sum(-1)
    strength = np.zeros(game_counts.shape[:-1])
    for _ in range(_MAX_ITERATIONS):  # Newton's method, on all of a bootstrap's samples at once
        expected_points = expit(strength[..., :, None] - strength[..., None, :])
        gradient = (points - game_counts * expected_points).sum(-1, keepdims=True)
        weights = game_counts * expected_points * (1 - expected_points)
        hessian = np.eye(game_counts.shape[-1]) * weights.sum(-1, keepdims=True) - weights
        update = np.linalg.solve(hessian + 1, gradient)[..., 0]  # adding 1 fixes the mean at zero
        update_norm = np.abs(update).max(-1, keepdims=True)
        strength += update / np.maximum(update_norm, 1)  # damped, to prevent overshoot
        if update_norm.max() < 1e-9:
            break
    return _ELO_SCALE * strength


def compute_rating_intervals(results: Results, seed: int = 0) -> Array:
    """95% intervals [P, 2], by a parametric bootstrap over each match's episodes.

    The probabilities include the prior; otherwise a 100% score would have zero variance.
    """
    probabilities = (results + _PRIOR_COUNTS) / (results + _PRIOR_COUNTS).sum(-1, keepdims=True)
    sample_shape = (_RESAMPLE_COUNT, *results.shape[:2])
    resampled_results = np.random.default_rng(seed).multinomial(
        results.sum(-1), probabilities, sample_shape
    )
    return np.percentile(fit_ratings(resampled_results), [2.5, 97.5], axis=0).T
