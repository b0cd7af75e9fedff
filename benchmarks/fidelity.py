"""Evaluate Unity's soccer policies, and pairs of equal teams, in the embedded simulator.

A policy trained in Unity wins only if the simulated rays, actions and physics approximate Unity's.
Prints a Markdown table with 95% intervals, and exits with status 1 if a check fails.
"""

import argparse
import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from marlkit import Evaluation, evaluate, open_policy
from marlkit_soccer.env import Soccer
from marlkit_soccer.game import GameName, load_game

TEAM_2019, SOCCER_TWOS_POLICY = "2019", "today/SoccerTwos.onnx"
STRIKER, GOALIE = "today/Striker.onnx", "today/Goalie.onnx"
REFERENCE_STEPS_PER_GOAL = 66  # SoccerTwos.onnx against itself, in an independent model
SYMMETRY_GOAL_COUNT = 10_000


@dataclass(frozen=True)
class Match:
    game: GameName
    blue: str
    purple: str
    mirrored: bool = False  # exchanges the left and right rays

    def evaluate_teams(
        self, assets: Path, episodes: int, seed: int = 0, num_envs: int = 128
    ) -> Evaluation:
        """Return blue's results."""
        sensor_overrides = {
            name: {"angles": [-angle if self.mirrored else angle for angle in sensor.angles]}
            for name, sensor in load_game(self.game).rays.sensors.items()
        }
        env = Soccer(min(num_envs, episodes), self.game, rays={"sensors": sensor_overrides})
        policies = [
            open_policy(
                name if name in ("random", "scripted") else assets / "policies" / name, env, team
            )
            for team, name in enumerate((self.blue, self.purple))
        ]
        return evaluate(env, policies, episodes=episodes, seed=seed)

    def __str__(self) -> str:
        return f"`{self.game}` | {self.blue} v {self.purple}{', rays mirrored' * self.mirrored}"


def select_scoring_episodes(result: Evaluation) -> Evaluation:
    """Return the episodes that ended in a goal, whose mean "win" is blue's fraction of goals."""
    has_goal = result.columns["draw"] == 0
    return Evaluation(
        {metric_name: column[has_goal] for metric_name, column in result.columns.items()}
    )


def compute_steps_per_goal(result: Evaluation) -> float:
    return float(result.columns["length"].sum()) / select_scoring_episodes(result).episodes


def get_interval(result: Evaluation, metric_name: str) -> tuple[float, float]:
    return result.interval(metric_name) or (np.nan, np.nan)


def format_estimate(result: Evaluation, metric_name: str) -> str:
    decimal_places = 0 if metric_name == "length" else 3
    mean, (lower_bound, upper_bound) = (
        result.means()[metric_name],
        get_interval(result, metric_name),
    )
    return (
        f"{mean:.{decimal_places}f} "
        f"[{lower_bound:.{decimal_places}f}, {upper_bound:.{decimal_places}f}]"
    )


def print_result(match: Match, result: Evaluation) -> Evaluation:
    cells = [
        format_estimate(result, metric_name) for metric_name in ("win", "draw", "loss", "length")
    ]
    scoring_result = select_scoring_episodes(result)
    goal_fraction = f"{format_estimate(scoring_result, 'win')} of {scoring_result.episodes:,}"
    print(f"| {match} | {result.episodes:,} | {' | '.join(cells)} | {goal_fraction} |", flush=True)
    return result


def run_checks(assets: Path, episodes: int, seed: int) -> Iterator[tuple[str, bool]]:
    def run_match(game: GameName, blue: str, purple: str, mirrored: bool = False) -> Evaluation:
        match = Match(game, blue, purple, mirrored)
        return print_result(match, match.evaluate_teams(assets, episodes, seed))

    win_rate = run_match("unity_soccer", TEAM_2019, "random").means()["win"]
    yield "The 2019 team wins 80% against random play", win_rate >= 0.8
    mirrored_result = run_match("unity_soccer", TEAM_2019, "random", mirrored=True)
    yield "With mirrored rays it wins under 60%", get_interval(mirrored_result, "win")[1] < 0.6
    run_match("unity_soccer", TEAM_2019, TEAM_2019)

    unmirrored_result = run_match("soccer_twos", SOCCER_TWOS_POLICY, "random")
    yield (
        "SoccerTwos scores 90% of the goals against random play",
        select_scoring_episodes(unmirrored_result).means()["win"] >= 0.9,
    )
    mirrored_result = run_match("soccer_twos", SOCCER_TWOS_POLICY, "random", mirrored=True)
    goal_rates = [
        result.means()["win"] / result.means()["length"]
        for result in (unmirrored_result, mirrored_result)
    ]
    yield (
        f"With mirrored rays it scores {goal_rates[0] / goal_rates[1]:.0f} times less often",
        (goal_rates[1] < goal_rates[0] / 10),
    )
    steps_per_goal = compute_steps_per_goal(
        run_match("soccer_twos", SOCCER_TWOS_POLICY, SOCCER_TWOS_POLICY)
    )
    yield (
        f"Against itself, {steps_per_goal:.0f} steps per goal is within 20% of "
        f"{REFERENCE_STEPS_PER_GOAL}",
        (abs(steps_per_goal / REFERENCE_STEPS_PER_GOAL - 1) <= 0.2),
    )

    # Only the strikers can score here, so a shorter episode means an earlier goal.
    all_random_interval = get_interval(
        run_match("strikers_vs_goalie", "random", "random"), "length"
    )
    random_goalie_interval = get_interval(
        run_match("strikers_vs_goalie", STRIKER, "random"), "length"
    )
    trained_goalie_interval = get_interval(
        run_match("strikers_vs_goalie", STRIKER, GOALIE), "length"
    )
    yield (
        "Striker scores sooner than random strikers",
        random_goalie_interval[1] < all_random_interval[0],
    )
    yield (
        "Goalie concedes to Striker later than a random goalie",
        trained_goalie_interval[0] > random_goalie_interval[1],
    )
    run_match("strikers_vs_goalie", "random", GOALIE)

    for game in ("unity_soccer", "soccer_twos", "strikers_vs_goalie"):
        win_rate = run_match(game, "scripted", "random").means()["win"]
        yield f"The scripted team wins 80% against random play in {game}", win_rate >= 0.8

    for match in (
        Match("unity_soccer", "random", "random"),
        Match("soccer_twos", "scripted", "scripted"),
    ):
        # 20% more episodes than the required goals allows for draws.
        result = match.evaluate_teams(assets, SYMMETRY_GOAL_COUNT * 6 // 5, seed, num_envs=512)
        scoring_result = select_scoring_episodes(print_result(match, result))
        is_balanced = (
            scoring_result.episodes >= SYMMETRY_GOAL_COUNT
            and 0.48 <= scoring_result.means()["win"] <= 0.52
        )
        yield (
            f"Equal teams split {SYMMETRY_GOAL_COUNT:,} goals within 48-52% in {match.game}",
            is_balanced,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "assets",
        type=Path,
        nargs="?",
        default=os.environ.get("MARLKIT_UNITY_ASSETS"),
        help="the directory with policies/2019 and policies/today (default: MARLKIT_UNITY_ASSETS)",
    )
    parser.add_argument("--episodes", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if options.assets is None:
        parser.error("pass the directory of Unity's policies, or set MARLKIT_UNITY_ASSETS")

    print("| Game | Blue v purple | Episodes | Win | Draw | Loss | Steps | Blue's goal fraction |")
    print("|---" * 8 + "|")
    check_results = dict(run_checks(options.assets, options.episodes, options.seed))
    print()
    for description, has_passed in check_results.items():
        print("pass" if has_passed else "FAIL", description)
    sys.exit(not all(check_results.values()))


if __name__ == "__main__":
    main()
