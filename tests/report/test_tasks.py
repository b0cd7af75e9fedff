import csv
import json

import numpy as np
import pytest

from marlkit.commands import report
from marlkit.report import figures
from marlkit.report.aggregates import compare_across_tasks, compute_aggregate, normalise_scores
from marlkit.report.marl_eval import format_marl_eval
from marlkit.report.runs import load_runs
from marlkit.report.statistics import compute_iqm
from marlkit.report.tables import rank
from marlkit.report.variants import group_runs

SMALL_TASK_LABEL, LARGE_TASK_LABEL = "env=grid env.size=5", "env=grid env.size=9"
SCORES_BY_GRID_SIZE = {  # normalised: coma [0.5, 1] and [0.25, 1]; iql [0, 0.25] and [0, 0.75]
    5: {"coma": [2, 4], "iql": [0, 1]},
    9: {"coma": [200, 500], "iql": [100, 400]},
}


@pytest.fixture
def sweep(make_run, tmp_path):
    """Two learners on two tasks, with a `gamma` that is tuned per task."""
    for grid_size, scores_by_learner in SCORES_BY_GRID_SIZE.items():
        for learner, scores in scores_by_learner.items():
            for seed, score in enumerate(scores):
                make_run(score, seed, learner, env={"size": grid_size}, gamma=grid_size / 10)
    return tmp_path / "sweep"


def load_standings(directory):
    return rank(group_runs(load_runs([directory])))


def aggregate_scores(*task_scores):
    return compute_aggregate("name", list(map(np.array, task_scores)))


def test_variants_are_ranked_within_their_task(sweep):
    assert [(standing.variant.label, standing.score) for standing in load_standings(sweep)] == [
        (f"{SMALL_TASK_LABEL} learner=coma", 3),
        (f"{SMALL_TASK_LABEL} learner=iql", 0.5),
        (f"{LARGE_TASK_LABEL} learner=coma", 350),
        (f"{LARGE_TASK_LABEL} learner=iql", 250),
    ]


def test_the_opponent_defines_a_task_and_the_critics_input_does_not(make_run, tmp_path):
    make_run(1, env={"state": "full"}, opponent="scripted")
    make_run(2, env={"state": "observations"}, opponent="scripted")
    make_run(3, learner="iql", env={"state": "full"}, opponent="random")
    variants = [standing.variant for standing in load_standings(tmp_path)]
    assert [(variant.task.label, variant.algorithm) for variant in variants] == [
        ("env=grid opponent=scripted", "learner=coma env.state=observations"),
        ("env=grid opponent=scripted", "learner=coma env.state=full"),
        ("env=grid opponent=random", "learner=iql"),
    ]


def test_a_setting_that_varies_on_one_task_is_matched_on_the_other_tasks(make_run, tmp_path):
    for grid_size, gamma in [(5, 0.9), (5, 0.8), (9, 0.9)]:
        make_run(1, env={"size": grid_size}, gamma=gamma)
    assert [standing.variant.algorithm for standing in load_standings(tmp_path)] == [
        f"learner=coma learner.gamma={gamma}" for gamma in (0.9, 0.8, 0.9)
    ]


def test_scores_are_normalised_by_the_range_of_their_task():
    assert [scores.tolist() for scores in normalise_scores([[-6, 2], [-4]])] == [[0, 1], [0.25]]
    assert [scores.tolist() for scores in normalise_scores([[3], [3]])] == [[0.5], [0.5]]


@pytest.mark.parametrize("shape", [(2, 1), (2, 3), (3, 5), (4, 4)])
def test_with_equal_run_counts_the_iqm_is_that_of_the_pooled_runs(shape):
    scores = np.random.default_rng(0).random(shape)
    actual = aggregate_scores(*scores).estimates["IQM"].value
    assert actual == pytest.approx(compute_iqm(scores.ravel()))


def test_tasks_have_equal_weight_regardless_of_their_run_count():
    aggregate = aggregate_scores([0.1] * 6, [0.3], [0.9])
    estimate_values = {
        statistic_name: estimate.value for statistic_name, estimate in aggregate.estimates.items()
    }
    # The central half of the weight has 1/12 of 0.1, 1/3 of 0.3 and 1/12 of 0.9.
    assert estimate_values == pytest.approx({"IQM": 11 / 30, "mean": 13 / 30, "median": 0.3})
    assert aggregate.profile.y[[0, 10, 29, 30, 90]] == pytest.approx([1, 2 / 3, 2 / 3, 1 / 3, 0])


def test_the_bootstrap_resamples_within_tasks():
    constant_aggregate = aggregate_scores([0.0] * 3, [1.0] * 3)
    assert constant_aggregate.estimates["IQM"] == pytest.approx((0.5, 0.5, 0.5))
    assert constant_aggregate.profile.interval[:, 50] == pytest.approx([0.5, 0.5])
    # Each extreme has probability 1/16, which is above 2.5%.
    assert aggregate_scores([0, 0.2], [0.6, 1]).estimates["mean"] == pytest.approx((0.45, 0.3, 0.6))
    assert aggregate_scores([0.2], [0.6]).estimates["mean"] == (pytest.approx(0.4), None, None)


def test_the_interval_matches_the_binomial_quantiles():
    _, lower_bound, upper_bound = aggregate_scores(*[[0.0, 1.0] * 25] * 2).estimates["mean"]
    assert (lower_bound, upper_bound) == pytest.approx((0.4, 0.6), abs=0.011)


def test_incomplete_algorithms_and_tasks_are_excluded_and_named(sweep, make_run):
    make_run(3, learner="qmix", env={"size": 5})
    make_run(3, env={"size": 7})
    aggregates, tasks, notes = compare_across_tasks(load_standings(sweep))
    assert [aggregate.algorithm for aggregate in aggregates] == ["learner=coma", "learner=iql"]
    assert [task.label for task in tasks] == [SMALL_TASK_LABEL, LARGE_TASK_LABEL]
    assert notes == [
        "The aggregates exclude env=grid env.size=7: it has one scored variant.",
        f"The aggregates exclude learner=qmix: no score on {LARGE_TASK_LABEL}.",
    ]


def test_each_task_has_a_panel_and_improvement_is_averaged_over_tasks(sweep):
    standings = load_standings(sweep)
    panels = figures.curves_figure(standings, against=["step"]).axes
    assert [axes.get_title("left") for axes in panels] == [SMALL_TASK_LABEL, LARGE_TASK_LABEL]
    final_values = [[line.get_ydata()[-1] for line in axes.lines] for axes in panels]
    assert final_values == [[3, 0.5], [350, 250]]
    improvement_matrix = figures.plot_improvement(standings).axes[0].images[0].get_array()
    assert improvement_matrix.tolist() == [[None, (1 + 0.75) / 2], [0.25 / 2, None]]


def test_the_command_writes_rankings_and_aggregates(sweep, tmp_path, capsys):
    report.main([str(sweep), "--out", str(tmp_path / "r.html")])
    rows = list(csv.DictReader((tmp_path / "r.csv").read_text().splitlines()))
    column_names = "task", "variant", "iqm", "beats learner=iql"
    assert [tuple(row[column_name] for column_name in column_names) for row in rows] == [
        (SMALL_TASK_LABEL, "learner=coma", "3.0", "1.0"),
        (SMALL_TASK_LABEL, "learner=iql", "0.5", ""),
        (LARGE_TASK_LABEL, "learner=coma", "350.0", "0.75"),
        (LARGE_TASK_LABEL, "learner=iql", "250.0", ""),
        ("all tasks", "learner=coma", "0.75", ""),
        ("all tasks", "learner=iql", "0.125", ""),
    ]
    html = (tmp_path / "r.html").read_text()
    for output in (capsys.readouterr().out, html):
        assert all(
            text in output
            for text in (SMALL_TASK_LABEL, LARGE_TASK_LABEL, "return across 2 tasks", "0.125")
        )
    assert html.count("<img") == 5
    assert list(json.loads((tmp_path / "r.json").read_text())["grid"]) == [
        SMALL_TASK_LABEL,
        LARGE_TASK_LABEL,
    ]


def test_marl_eval_runs_share_their_keys_and_algorithm_names_have_no_comma(make_run, tmp_path):
    runs = [make_run(score, env={"size": 5}, layers=[8, score]) for score in (1, 2)]
    make_run(9, status="failed", env={"size": 5}, layers=[8, 1])
    header = "step,eval/return,eval/win\n"
    (runs[0] / "metrics.csv").write_text(f"{header}10,0.1,0\n20,0.2,nan\n30,0.3,0\n40,0.4,0\n")
    (runs[1] / "metrics.csv").write_text(f"{header}10,,\n25,0.5,0\n50,0.6,0\n")

    def make_expected_runs(*evaluations):
        step_entries = {
            f"step_{evaluation_number}": {"step_count": step, "return": [mean_return]}
            for evaluation_number, (step, mean_return) in enumerate(evaluations, start=1)
        }
        return {"run_1": step_entries | {"absolute_metrics": {"return": [evaluations[-1][1]]}}}

    expected_algorithms = {
        "learner.layers=[8;1]": make_expected_runs((20, 0.2), (40, 1)),
        "learner.layers=[8;2]": make_expected_runs((25, 0.5), (50, 2)),
    }
    actual = json.loads(format_marl_eval(group_runs(load_runs([tmp_path]))))
    assert actual == {"grid": {"env=grid": expected_algorithms}}
