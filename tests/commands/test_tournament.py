import json
import math
import re
import shutil

import numpy as np
import pytest
import torch
from omegaconf import DictConfig

from marlkit import Env, MarlkitError, Network, Policy, Role, TeamSpec, TimeStep
from marlkit.acting import episode_limit, ratings
from marlkit.acting.ratings import compute_rating_intervals, fit_ratings, run_round_robin
from marlkit.commands import tournament
from marlkit.commands.stored_configs import write_stored_config
from marlkit.storage import checkpoints


class ConstantPolicy(Policy):
    def __init__(self, action):
        self.action = action

    def __call__(self, view, previous_action, memory):
        return torch.eye(3)[self.action].expand(view.legal.shape), memory


class BiddingEnv(Env):
    """A one-step game whose reward is the action. With `has_stats`, the lower action wins."""

    def __init__(self, num_envs, has_stats=False):
        stat_names = ("win", "draw", "loss") if has_stats else ()
        self.teams = (TeamSpec((Role("bidder", (1,), (3,)),), stat_names=stat_names),) * 2
        self.num_envs = num_envs

    def reset(self, seed):
        self.views = [TimeStep.allocate(team, self.num_envs) for team in self.teams]
        for view in self.views:
            view.first.fill_(True)

    def observe(self):
        return self.views

    def step(self, actions):
        if self.views[0].last.all():
            return self.reset(0)
        for view, own_action, opponent_action in zip(
            self.views, actions, actions[::-1], strict=True
        ):
            view.reward[:], view.first[:], view.last[:] = own_action, False, True
            if view.stats.numel():
                view.stats[:] = torch.cat(
                    [
                        own_action < opponent_action,
                        own_action == opponent_action,
                        own_action > opponent_action,
                    ],
                    dim=1,
                )

    def scripted_policy(self, team):
        return ConstantPolicy(2)


def make_pair_results(wins, draws, losses):
    """Return results of two policies, with these counts for policy 0 on each side."""
    results = np.zeros((2, 2, 3), np.int64)
    results[0, 1], results[1, 0] = (wins, draws, losses), (losses, draws, wins)
    return results


@pytest.fixture
def run_name(tmp_path, monkeypatch):
    """A run directory of `BiddingEnv`, with "=" in its name as a sweep's jobs have."""
    monkeypatch.chdir(tmp_path)
    run_directory = tmp_path / "seed=0"
    checkpoints.write_step_checkpoint(
        run_directory, Network(BiddingEnv(1).teams[0], width=8), 0, {}
    )
    config = {"env": {"_target_": f"{__name__}.BiddingEnv"}, "team": 0, "opponent": None}
    write_stored_config(run_directory, DictConfig(config))
    return run_directory.name


@pytest.mark.parametrize(
    ("outcome_counts", "odds"),
    [((7, 0, 2), 14.5 / 4.5), ((4, 6, 0), 14.5 / 6.5), ((500, 0, 0), 2001)],
)
def test_a_rating_difference_is_the_log_odds_with_half_a_win_added_to_each_policy(
    outcome_counts, odds
):
    half_difference = 200 * math.log10(odds)
    assert fit_ratings(make_pair_results(*outcome_counts)) == pytest.approx(
        [half_difference, -half_difference]
    )


def test_ratings_are_recovered_from_their_expected_results():
    true_ratings = np.array([300, 0, -100, -200])
    wins = np.round(1e7 / (1 + 10 ** ((true_ratings - true_ratings[:, None]) / 400)))
    results = np.stack([wins, 0 * wins, 1e7 - wins], axis=-1) * ~np.eye(4, dtype=bool)[..., None]
    assert fit_ratings(results) == pytest.approx(true_ratings, abs=0.01)


def test_policies_that_play_one_team_are_rated_from_the_matches_that_they_played():
    policies = [[ConstantPolicy(2), None], [None, ConstantPolicy(0)], [None, ConstantPolicy(2)]]
    results = run_round_robin(BiddingEnv(2), policies, episodes=5).results
    assert results.sum(-1).tolist() == [[0, 5, 5], [0, 0, 0], [0, 0, 0]]
    winner, loser, equal_policy = fit_ratings(results)
    assert winner - loser == pytest.approx(400 * math.log10(5.25 / 0.25))
    assert winner == pytest.approx(equal_policy)


def test_ratings_of_100_percent_scores_are_finite_ordered_and_uncertain():
    results = np.zeros((8, 8, 3), np.int64)
    results[np.triu_indices(8, 1)], results[np.tril_indices(8, -1)] = (1000, 0, 0), (0, 0, 1000)
    fitted_ratings, (lower_bounds, upper_bounds) = (
        fit_ratings(results),
        compute_rating_intervals(results).T,
    )
    assert (np.diff(fitted_ratings) < 0).all()
    assert fitted_ratings == pytest.approx(-fitted_ratings[::-1])
    assert np.isfinite(upper_bounds - lower_bounds).all()
    assert (lower_bounds < upper_bounds).all()


def test_the_interval_width_matches_the_binomial_standard_error():
    margin = 1.96 * (200 / math.log(10)) / math.sqrt(2000 * 0.25)
    assert compute_rating_intervals(make_pair_results(500, 0, 500))[0] == pytest.approx(
        [-margin, margin], rel=0.08
    )


@pytest.mark.parametrize(("has_stats", "expected_counts"), [(False, [5, 0, 0]), (True, [0, 0, 5])])
def test_the_envs_statistics_take_precedence_over_returns_for_the_outcome(
    has_stats, expected_counts
):
    policies = [[ConstantPolicy(bid)] * 2 for bid in (2, 0, 0)]
    results = run_round_robin(BiddingEnv(2, has_stats), policies, episodes=5).results
    assert results[0, 1].tolist() == expected_counts
    assert results[1, 0].tolist() == expected_counts[::-1]
    assert results[1, 2].tolist() == [0, 5, 0]


def test_the_env_is_read_from_the_first_run_directory(run_name, capsys):
    tournament.main(["random", run_name, "scripted", "episodes=20", "--json"])
    summary = json.loads(capsys.readouterr().out)
    assert summary["ratings"][0]["policy"] == "scripted"
    assert sum(entry["rating"] for entry in summary["ratings"]) == pytest.approx(0, abs=1e-6)
    assert [pair["win"] + pair["draw"] + pair["loss"] for pair in summary["pairs"]] == [40] * 6
    assert [pair["loss"] for pair in summary["pairs"] if pair["policy"] == "scripted"] == [0, 0]


def test_another_users_env_is_built_only_with_trust(
    run_name, marlkit, run_failing_command, switch_user
):
    switch_user()
    arguments = "tournament", "scripted", run_name, "episodes=2"
    assert "BiddingEnv" in run_failing_command(*arguments)
    assert run_name in marlkit(*arguments, "--trust")


def test_the_table_shows_names_verbatim(run_name, tmp_path, capsys):
    (tmp_path / run_name).rename("[red]run")
    tournament.main(["[red]run", "scripted", "episodes=20"])
    table_rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert [(row[0], row[-1]) for row in table_rows[1:3]] == [("1", "scripted"), ("2", "[red]run")]


def test_twenty_policies_are_readable_at_80_columns(run_name, tmp_path, marlkit, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    policy_names = [f"sweep/{index}_learner=coma,seed={index}" for index in range(20)]
    for policy_name in policy_names:
        shutil.copytree(tmp_path / run_name, tmp_path / policy_name)
    results = np.random.default_rng(0).multinomial(1000, [0.4, 0.2, 0.4], (20, 20))
    results[np.diag_indices(20)] = 0
    monkeypatch.setattr(ratings, "run_round_robin", lambda *_: (results, 0, None))

    output = marlkit("tournament", *policy_names)

    assert max(map(len, output.splitlines())) <= 80
    assert all(policy_name in output for policy_name in policy_names)
    pair_totals = ratings.merge_sides(results).astype(int)[~np.eye(20, dtype=bool)]
    expected = sorted("-".join(map(str, outcome_counts)) for outcome_counts in pair_totals)
    assert sorted(re.findall(r"\b\d+-\d+-\d+\b", output)) == expected


def test_a_tournament_in_an_endless_env_ends_and_reports_the_truncation(
    run_name, marlkit, monkeypatch
):
    def step_without_ending(self, actions):
        for view, action in zip(self.views, actions, strict=True):
            view.reward[:], view.first[:] = action, False

    monkeypatch.setattr(BiddingEnv, "step", step_without_ending)
    monkeypatch.setattr(episode_limit, "DEFAULT_MAX_STEPS", 30)
    monkeypatch.setattr(episode_limit, "ENDLESS_STEPS", 200)
    arguments = "tournament", run_name, "scripted", "episodes=2"
    summary = json.loads(marlkit(*arguments, "--json"))
    assert (summary["truncated_episodes"], summary["truncated_at"]) == (4, 30)
    assert (summary["pairs"][0]["policy"], summary["pairs"][0]["win"]) == ("scripted", 4)
    assert "4 of 4 episodes had not ended after 7 steps" in marlkit(*arguments, "--max-steps", 7)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("random scripted env=matrix", "two teams"),
        ("random env=matrix", "at least two policies"),
        ("random random", "entered twice"),
        ("random scripted opponent=random", "takes no opponent="),
        ("seed=0 sweep/1_seed=1", "no policy at sweep"),
    ],
)
def test_invalid_arguments_are_refused(run_name, arguments, message):
    with pytest.raises(MarlkitError, match=message):
        tournament.main(arguments.split())
