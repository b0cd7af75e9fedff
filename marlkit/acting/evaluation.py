"""Policy evaluation: episodes with no exploration and no learning."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from marlkit.acting.actor import Actor, ActorOutput
from marlkit.acting.episode_limit import EndlessEpisodeError, EpisodeLimit
from marlkit.acting.episode_statistics import Columns, EpisodeStatistics
from marlkit.acting.policies import DeterministicPolicy
from marlkit.data import TimeStep
from marlkit.errors import require
from marlkit.interfaces import Env, Metrics, Policy
from marlkit.runtime.seeding import derive_seed, make_generator

MatchStep = tuple[Sequence[TimeStep], list[ActorOutput]]
Match = Iterator[MatchStep]


@dataclass(frozen=True)
class Evaluation:
    """One team's results.

    Attributes:
        columns: float64 [episodes] for each statistic, such as "return" or "win".
        truncated_episodes: How many episodes the evaluation ended before the env did.
        truncated_at: The length of those episodes, or None if there are none.
    """

    columns: Columns
    truncated_episodes: int = 0
    truncated_at: int | None = None

    @property
    def episodes(self) -> int:
        return len(self.columns["return"])

    @property
    def truncation_notice(self) -> str:
        """A sentence about the truncated episodes, or "" if there are none."""
        return describe_truncation(self.truncated_episodes, self.episodes, self.truncated_at)

    def means(self) -> Metrics:
        """Return the mean of each column."""
        return {name: float(values.mean()) for name, values in self.columns.items()}

    def interval(self, name: str) -> tuple[float, float] | None:
        """Return the mean's 95% interval: Wilson's for a proportion, Student's otherwise.

        It is None for a single episode, and for a column with NaN or infinity.
        """
        from scipy import stats  # slow to import, and not needed while training

        values = self.columns[name]
        if self.episodes < 2 or not np.isfinite(values).all():
            return None
        if name != "length" and np.isin(values, (0, 1)).all():
            binomial_test = stats.binomtest(int(values.sum()), self.episodes)
            lower_bound, upper_bound = binomial_test.proportion_ci(method="wilson")
            return float(lower_bound), float(upper_bound)
        margin = stats.t.ppf(0.975, self.episodes - 1) * stats.sem(values)
        return float(values.mean() - margin), float(values.mean() + margin)

    def to_plain(self) -> dict[str, object]:
        """Return the results as strict JSON values. A non-finite mean is None."""
        return {
            "episodes": self.episodes,
            **{name: mean if math.isfinite(mean) else None for name, mean in self.means().items()},
            "intervals": {name: self.interval(name) for name in self.columns},
            "truncated_episodes": self.truncated_episodes,
            "truncated_at": self.truncated_at,
        }

    def __str__(self) -> str:
        name_width = max(map(len, self.columns))
        lines = [f"{self.episodes:,} episodes; means, with 95% intervals:"]
        for name, mean in self.means().items():
            interval = self.interval(name)
            interval_text = "  [{:.3f}, {:.3f}]".format(*interval) if interval else ""
            lines.append(f"  {name:<{name_width}} {mean:9.3f}{interval_text}")
        return "\n".join(filter(None, [*lines, self.truncation_notice]))


def describe_truncation(truncated_episodes: int, episodes: int, truncated_at: int | None) -> str:
    """Return a sentence about the truncated episodes, or "" if there are none."""
    if not truncated_episodes:
        return ""
    return (
        f"{truncated_episodes:,} of {episodes:,} episodes had not ended after {truncated_at:,} "
        "steps and were truncated there. The env's max_steps or --max-steps sets another limit."
    )


def generate_steps(env: Env, policies: Sequence[Policy], seed: int = 0) -> Match:
    """Reset the env and step indefinitely, yielding each team's view and output before a step."""
    require(
        len(policies) == len(env.teams), f"This env needs {len(env.teams)} policies, one per team"
    )
    env.reset(derive_seed(seed, "match"))
    actors = [
        Actor(policy, team, env.num_envs, make_generator(seed, f"match team {index}"))
        for index, (policy, team) in enumerate(zip(policies, env.teams, strict=True))
    ]
    while True:
        views = env.observe()
        outputs = [actor.select_actions(view) for actor, view in zip(actors, views, strict=True)]
        yield views, outputs
        env.step([actor.action for actor in actors])


def evaluate(
    env: Env,
    policies: Sequence[Policy],
    episodes: int = 1000,
    seed: int = 0,
    team: int = 0,
    *,
    deterministic: bool = False,
    max_steps: int | None = None,
) -> Evaluation:
    """Run `episodes` episodes with one policy per team, and return the results of `team`.

    Args:
        deterministic: Whether the agents of `team` select their most probable action, and the mean
            of a continuous one. The other team still samples.
        max_steps: The length at which an episode is truncated. With None, episodes are truncated
            only if one of them does not end: see `EpisodeLimit`.
    """
    require(team in range(len(env.teams)), f"team={team}: this env has {len(env.teams)} team(s)")
    policies = [
        DeterministicPolicy(policy, env.teams[team]) if deterministic and index == team else policy
        for index, policy in enumerate(policies)
    ]
    return evaluate_teams(env, policies, episodes, seed, [team], max_steps)[0]


def evaluate_teams(
    env: Env,
    policies: Sequence[Policy],
    episodes: int,
    seed: int,
    teams: Sequence[int],
    max_steps: int | None = None,
) -> list[Evaluation]:
    """Like `evaluate`, with one result for each of `teams` from the same episodes."""
    require(episodes >= 1, f"episodes={episodes}: should be at least 1")
    require(max_steps is None or max_steps >= 1, f"max_steps={max_steps}: should be at least 1")
    try:
        batches = [_run_episodes(env, policies, episodes, seed, teams, max_steps)]
    except EndlessEpisodeError as error:
        # Restart with a step limit, so that the results do not depend on the machine's speed.
        return evaluate_teams(env, policies, episodes, seed, teams, error.max_steps)
    while remaining_episodes := episodes - sum(batch[0].episodes for batch in batches):
        reset_seed = derive_seed(seed, f"reset {len(batches)}")
        batches.append(
            _run_episodes(env, policies, remaining_episodes, reset_seed, teams, max_steps)
        )
    return [_concatenate_results(results) for results in zip(*batches, strict=True)]


def _run_episodes(
    env: Env,
    policies: Sequence[Policy],
    episodes: int,
    seed: int,
    teams: Sequence[int],
    max_steps: int | None,
) -> list[Evaluation]:
    """Reset the env and run up to `episodes` episodes.

    Each env has a fixed quota, to avoid a bias towards short episodes. A single env
    cannot be reset, so a truncation leaves the rest of that env's quota unused.
    """
    episode_quotas = np.bincount(np.arange(episodes) % env.num_envs, minlength=env.num_envs)
    statistics = {team: EpisodeStatistics(env.teams[team], env.num_envs) for team in teams}
    episode_limit = EpisodeLimit(env, max_steps)
    truncated_episodes = 0
    for views, _ in generate_steps(env, policies, seed):
        is_truncated = episode_limit.find_truncated(views, episode_quotas > 0)
        is_recorded = is_truncated | (views[0].last.numpy() & (episode_quotas > 0))
        for team in teams:
            stats = (
                episode_limit.clear_stale_stats(views, team)
                if is_truncated.any()
                else views[team].stats
            )
            statistics[team].add(
                views[team]._replace(last=torch.from_numpy(is_recorded), stats=stats)
            )
        truncated_episodes += int(is_truncated.sum())
        episode_quotas = np.where(is_truncated, 0, episode_quotas - is_recorded)
        if not episode_quotas.any():
            break
    truncated_at = max_steps if truncated_episodes else None
    return [
        Evaluation(statistics[team].pop_completed(), truncated_episodes, truncated_at)
        for team in teams
    ]


def _concatenate_results(results: Sequence[Evaluation]) -> Evaluation:
    first_result = results[0]  # has a truncated episode whenever there are further results
    columns = {
        name: np.concatenate([result.columns[name] for result in results])
        for name in first_result.columns
    }
    truncated_episodes = sum(result.truncated_episodes for result in results)
    return Evaluation(columns, truncated_episodes, first_result.truncated_at)


def order_policies(policy: Policy, opponent: Policy | None, team: int) -> list[Policy]:
    """Return the policies in the env's order of teams, with `policy` at index `team`."""
    policies = [] if opponent is None else [opponent]
    policies.insert(team, policy)
    return policies


def get_default_episode_count(env: Env) -> int:
    return 32 if env.slow else 1000
