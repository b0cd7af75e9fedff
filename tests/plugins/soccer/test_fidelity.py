"""The checks of benchmarks/fidelity.py, with lower episode counts."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

BENCHMARK_PATH = Path(__file__).parents[3] / "benchmarks/fidelity.py"
benchmark = SimpleNamespace(**runpy.run_path(str(BENCHMARK_PATH)))
Match, get_interval = benchmark.Match, benchmark.get_interval
select_scoring_episodes = benchmark.select_scoring_episodes


def test_the_scripted_team_beats_random_play(game):
    assert Match(game, "scripted", "random").evaluate_teams(None, 64).means()["win"] >= 0.8


@pytest.mark.parametrize("game_name", ["unity_soccer", "soccer_twos"])
def test_the_scripted_team_beats_random_play_as_purple(game_name):
    assert Match(game_name, "random", "scripted").evaluate_teams(None, 64).means()["loss"] >= 0.8


def test_the_scripted_goalie_delays_goals():
    scripted_goalie_result, random_goalie_result = (
        Match("strikers_vs_goalie", "scripted", goalie_policy).evaluate_teams(None, 64)
        for goalie_policy in ("scripted", "random")
    )
    assert (
        get_interval(scripted_goalie_result, "length")[0]
        > get_interval(random_goalie_result, "length")[1]
    )


def test_equal_teams_score_equally_often():
    result = Match("unity_soccer", "random", "random").evaluate_teams(None, 1024, num_envs=512)
    assert 0.45 < select_scoring_episodes(result).means()["win"] < 0.55


def test_unitys_2019_team_wins_unless_its_rays_are_mirrored(unity_assets):
    unmirrored_result, mirrored_result = (
        Match("unity_soccer", benchmark.TEAM_2019, "random", mirrored).evaluate_teams(
            unity_assets, 64
        )
        for mirrored in (False, True)
    )
    assert unmirrored_result.means()["win"] >= 0.8
    assert get_interval(mirrored_result, "win")[1] < get_interval(unmirrored_result, "win")[0]


def test_soccer_twos_scores_unless_its_rays_are_mirrored(unity_assets):
    unmirrored_result = Match("soccer_twos", benchmark.SOCCER_TWOS_POLICY, "random").evaluate_teams(
        unity_assets, 128, num_envs=32
    )
    mirrored_result = Match(
        "soccer_twos", benchmark.SOCCER_TWOS_POLICY, "random", mirrored=True
    ).evaluate_teams(unity_assets, 8)
    assert select_scoring_episodes(unmirrored_result).means()["win"] >= 0.9
    assert mirrored_result.means()["length"] > 5 * unmirrored_result.means()["length"]


def test_soccer_twos_self_play_matches_the_reference_goal_rate(unity_assets):
    result = Match(
        "soccer_twos", benchmark.SOCCER_TWOS_POLICY, benchmark.SOCCER_TWOS_POLICY
    ).evaluate_teams(unity_assets, 192, num_envs=48)
    assert benchmark.compute_steps_per_goal(result) == pytest.approx(
        benchmark.REFERENCE_STEPS_PER_GOAL, rel=0.2
    )


def test_unitys_striker_scores_sooner_and_its_goalie_concedes_later(unity_assets):
    policy_pairs = [
        ("random", "random"),
        (benchmark.STRIKER, "random"),
        (benchmark.STRIKER, benchmark.GOALIE),
    ]
    all_random_interval, random_goalie_interval, trained_goalie_interval = (
        get_interval(
            Match("strikers_vs_goalie", *policy_pair).evaluate_teams(unity_assets, 48, num_envs=24),
            "length",
        )
        for policy_pair in policy_pairs
    )
    assert random_goalie_interval[1] < all_random_interval[0]
    assert random_goalie_interval[1] < trained_goalie_interval[0]
