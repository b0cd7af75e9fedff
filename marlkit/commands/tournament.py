"""Run a round-robin on both sides, and rate the policies on the Elo scale with 95% intervals."""

import json
import re
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from itertools import batched, permutations
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from marlkit.acting import ratings
from marlkit.acting.evaluation import describe_truncation, get_default_episode_count
from marlkit.acting.loading import open_policy
from marlkit.commands import matches, overrides
from marlkit.commands.building import build_run_settings
from marlkit.errors import MarlkitError, require, warn
from marlkit.interfaces import Env, Policy

_OVERRIDE_PATTERN = re.compile(r"[+~]*[\w.]+=")
_CELL_PADDING = 2  # columns that rich adds around a cell

type Participants = dict[str, list[Policy | None]]  # by name: a policy or None for each team


def main(argv: list[str]) -> None:
    parser = matches.make_parser("tournament", __doc__)
    parser.add_argument(
        "entries",
        nargs="+",
        metavar="POLICY",
        help=f"{matches.POLICY_HELP}; then overrides, such as episodes=200 for each pair and side",
    )
    parser.add_argument(
        "--by-team", action="store_true", help="rate a policy separately as each team that it fits"
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("--max-steps", type=int, help="truncate episodes at this length")
    arguments = parser.parse_intermixed_args(argv)

    policy_names, override_arguments = _split_entries(arguments.entries)
    env_source = next(filter(matches.find_run_directory, policy_names), policy_names[0])
    config = matches.load_match_config(env_source, override_arguments, arguments.config_dir)
    settings = build_run_settings(config)
    num_envs = matches.choose_num_envs(settings.episodes, config.num_envs)
    with redirect_stdout(sys.stderr), matches.open_env(config, num_envs) as env:
        require(len(env.teams) == 2, "A tournament needs an env with two teams: use evaluate")
        open_participants = _open_single_teams if arguments.by_team else _open_both_teams
        participants = open_participants(policy_names, env)
        episode_count = settings.episodes or get_default_episode_count(env)
        print(f"{env.description}\nRunning {episode_count:,} episodes per pair and side.")
        results, truncated_episodes, truncated_at = ratings.run_round_robin(
            env, list(participants.values()), episode_count, settings.seed, arguments.max_steps
        )

    summary = {
        "episodes": episode_count,
        **_summarise_results(list(participants), results),
        "truncated_episodes": truncated_episodes,
        "truncated_at": truncated_at,
    }
    if arguments.json:
        print(json.dumps(summary, allow_nan=False))
    else:
        _print_ratings(summary)
        _print_pairs(summary)
        if truncated_episodes:
            print(describe_truncation(truncated_episodes, int(results.sum()), truncated_at))


def _split_entries(entries: Sequence[str]) -> tuple[list[str], list[str]]:
    """Return the policies and the overrides. A path that exists is a policy, even with "="."""
    override_arguments = [
        entry for entry in entries if _OVERRIDE_PATTERN.match(entry) and not Path(entry).exists()
    ]
    policy_names = [entry for entry in entries if entry not in override_arguments]
    require(len(policy_names) >= 2, "A tournament needs at least two policies")
    for policy_name in policy_names:
        require(policy_names.count(policy_name) == 1, f"{policy_name} is entered twice")
    for key in map(overrides.parse_key, override_arguments):
        require(
            key.partition(".")[0] not in ("opponent", "team"),
            f"A tournament takes no {key}=: it evaluates every pair of policies, on both sides",
        )
    return policy_names, override_arguments


def _open_both_teams(policy_names: Sequence[str], env: Env) -> Participants:
    return {name: [open_policy(name, env, team) for team in (0, 1)] for name in policy_names}


def _open_single_teams(policy_names: Sequence[str], env: Env) -> Participants:
    """Return a participant for each policy and each team that it can control."""
    participants: Participants = {}
    for policy_name in policy_names:
        errors: list[MarlkitError] = []
        for team in (0, 1):
            policies: list[Policy | None] = [None, None]
            try:
                policies[team] = open_policy(policy_name, env, team)
                participants[f"{policy_name} (team {team})"] = policies
            except MarlkitError as error:
                errors.append(error)
        if len(errors) == 2:
            raise errors[0]
        if errors:
            warn(f"{policy_name} is entered for one team only: {errors[0]}")
    for team in (0, 1):
        require(
            any(policies[team] for policies in participants.values()),
            f"None of the policies can control team {team}: {env.teams[team]}",
        )
    return participants


def _summarise_results(policy_names: Sequence[str], results: ratings.Results) -> dict[str, Any]:
    elo_ratings, rating_intervals = (
        ratings.fit_ratings(results),
        ratings.compute_rating_intervals(results),
    )
    ranked_indices = (-elo_ratings).argsort(kind="stable")
    outcome_counts = ratings.merge_sides(results).astype(int)
    return {
        "ratings": [
            {
                "policy": policy_names[index],
                "rating": elo_ratings[index],
                "interval": rating_intervals[index].tolist(),
            }
            for index in ranked_indices
        ],
        "pairs": [
            {"policy": policy_names[row], "against": policy_names[column]}
            | dict(zip(ratings.OUTCOMES, outcome_counts[row, column].tolist(), strict=True))
            for row, column in permutations(ranked_indices, 2)
            if outcome_counts[row, column].any()
        ],
    }


def _make_table(*headings: str) -> Table:
    return Table(
        *(Column(heading, justify="right", no_wrap=True) for heading in headings), box=None
    )


def _print_ratings(summary: dict[str, Any]) -> None:
    table = _make_table("", "rating", "95% interval")
    table.add_column("policy", overflow="fold")
    for rank, entry in enumerate(summary["ratings"], start=1):
        interval = "[{:+z.0f}, {:+z.0f}]".format(*entry["interval"])
        table.add_row(
            *map(Text, (str(rank), f"{entry['rating']:+z.0f}", interval, entry["policy"]))
        )
    Console().print(table)


def _print_pairs(summary: dict[str, Any]) -> None:
    """Print the matrix of results, split into blocks of columns that fit the terminal's width."""
    console = Console()
    ranks = {entry["policy"]: rank for rank, entry in enumerate(summary["ratings"], start=1)}
    cells = {
        (ranks[pair["policy"]], ranks[pair["against"]]): "{win}-{draw}-{loss}".format_map(pair)
        for pair in summary["pairs"]
    }
    rank_width = len(str(len(ranks))) + _CELL_PADDING
    cell_width = max(map(len, cells.values())) + _CELL_PADDING
    columns_per_block = max((console.width - rank_width) // cell_width, 1)
    print("\nWins-draws-losses of each row, over both sides:")
    for columns in batched(ranks.values(), columns_per_block, strict=False):
        table = _make_table("", *(f"v {column}" for column in columns))
        for row in ranks.values():
            table.add_row(str(row), *(cells.get((row, column), "") for column in columns))
        console.print(table, "")
