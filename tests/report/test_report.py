import csv
import json
import re
from pathlib import Path

import numpy as np
import pytest
import yaml

from marlkit import MarlkitError
from marlkit.commands import report
from marlkit.report import figures, statistics, tables
from marlkit.report.csv_export import format_csv
from marlkit.report.runs import load_runs
from marlkit.report.variants import group_runs


def load_variants(directory):
    return group_runs(load_runs([directory]))


def load_labels(directory):
    return [variant.label for variant in load_variants(directory)]


def test_runs_that_differ_only_in_seed_and_logging_settings_are_one_variant(make_run, tmp_path):
    first_run = make_run(1, seed=0)
    make_run(2, seed=1)
    [variant] = group_runs(load_runs([tmp_path, first_run]))
    assert (variant.label, variant.scores("return")) == ("learner=coma", [1, 2])


def test_a_label_omits_settings_implied_by_a_choice(make_run, tmp_path):
    make_run(0)
    make_run(0, critic="v")
    make_run(0, critic="v", gamma=0.9)
    make_run(0, learner="iql")
    assert load_labels(tmp_path) == [
        "learner=coma critic=q",
        "learner=coma critic=v learner.gamma=0.99",
        "learner=coma critic=v learner.gamma=0.9",
        "learner=iql",
    ]


def test_without_recorded_choices_components_are_named_by_class(make_run, tmp_path):
    for learner in ("coma", "iql", "qmix"):
        make_run(0, learner=learner, has_choices=False)
    expected_labels = ["learner=Coma", "learner=QLearner", "learner=QLearner learner.mixer=Qmix"]
    assert load_labels(tmp_path) == expected_labels


def test_many_differing_values_are_counted_and_not_listed(make_run, tmp_path):
    make_run(0)
    make_run(0, gamma=0.5, a=1, b=2, c=3)
    assert load_labels(tmp_path) == ["learner.gamma=0.99 (+3 more)", "learner.gamma=0.5 (+3 more)"]


def test_runs_without_a_config_are_not_pooled(make_run, tmp_path):
    for score in (1, 2):
        (make_run(score) / "config.yaml").unlink()
    assert load_labels(tmp_path) == ["00", "01"]


def test_the_interquartile_mean_excludes_the_lowest_and_highest_quartiles():
    assert statistics.compute_iqm([-50, 1, 2, 3, 4, 6, 7, 900]) == 3.75
    assert statistics.compute_iqm([1, 2, 6]) == 3


def test_the_bootstrap_interval_is_none_for_one_seed_and_the_range_for_three():
    assert statistics.compute_bootstrap_interval([1.0]) is None
    assert statistics.compute_bootstrap_interval([6.0, 1.0, 2.0]).tolist() == [1, 6]


def test_improvement_counts_ties_as_half_and_has_an_exact_p_value():
    improvement_matrix = statistics.compute_improvement_matrix([[1, 2], [2, 0], [3]])
    assert improvement_matrix.tolist() == [[0.5, 0.625, 0], [0.375, 0.5, 0], [1, 1, 0.5]]
    assert statistics.compute_p_value([4, 5, 6], [1, 2, 3]) == pytest.approx(0.1)
    assert statistics.compute_p_value([1], [1]) == 1


def test_a_curve_covers_only_the_range_common_to_all_runs(make_run, tmp_path):
    make_run(1, seed=0)
    make_run(4, seed=1)  # ends at 3 seconds, so its interpolated return at 2 seconds is 2
    curve = statistics.compute_learning_curve(load_runs([tmp_path]), "return", "seconds")
    assert curve.x[[0, -1]].tolist() == [1, 2]
    assert (curve.y[-1], curve.interval[:, -1].tolist()) == (1.5, [1, 2])


def test_the_metric_selects_the_score_and_the_order(make_run, tmp_path):
    make_run(0.25)
    make_run(0.5, learner="iql")

    def get_ranking(metric):
        return [
            (standing.variant.label, standing.score)
            for standing in tables.rank(load_variants(tmp_path), metric)
        ]

    assert get_ranking("return") == [("learner=iql", 0.5), ("learner=coma", 0.25)]
    assert get_ranking("win") == [("learner=coma", 0.75), ("learner=iql", 0.5)]
    assert get_ranking("entropy") == [("learner=coma", 1.5), ("learner=iql", 1.5)]
    with pytest.raises(MarlkitError, match=r"metric 'wins'. Choose from: .*win"):
        get_ranking("wins")


def test_a_repeated_seed_is_reported(make_run, tmp_path):
    make_run(1)
    make_run(1)
    run_count_caveat, seed_caveat = tables.list_caveats(tables.rank(load_variants(tmp_path)))
    assert "only their range" in run_count_caveat
    assert "share a seed" in seed_caveat


def test_the_report_ranks_variants_and_lists_every_run_without_a_score(make_run, tmp_path, capsys):
    for seed, (coma_score, iql_score) in enumerate([(3, 1), (5, 4)]):
        make_run(coma_score, seed)
        make_run(iql_score, seed, "iql")
    make_run(99, 2, status="failed")
    make_run(99, 0, "qmix", status="running")
    make_run(float("nan"), 3)
    (make_run(99, 4) / "summary.json").write_text("{")
    (tmp_path / "sweep" / "08").mkdir()
    (tmp_path / "sweep" / "multirun.yaml").touch()
    html_path = tmp_path / "out" / "report.html"

    report.main([str(tmp_path / "sweep"), "--out", str(html_path)])

    assert html_path.with_suffix(".csv").read_text().splitlines() == [
        "variant,metric,runs,scored_runs,iqm,low,high,steps,seconds,"
        "beats learner=coma,beats learner=iql",
        "learner=coma,return,5,2,4.0,3.0,5.0,200.0,2.5,,0.75",
        "learner=iql,return,2,2,2.5,1.0,4.0,200.0,2.5,0.25,",
        "learner=qmix,return,1,0,,,,,,,",
        "08,return,1,0,,,,,,,",
    ]
    output_lines = [
        line.partition(" is not valid")[0] for line in capsys.readouterr().out.splitlines()
    ]
    assert [line for line in output_lines if "No score" in line] == [
        "No score for 04 (failed) <b>the disk</b> is full",
        "No score for 06 (finished) no finite value of return",
        "No score for 07 (unreadable) summary.json",
        "No score for 05 (running)",
        "No score for 08 (not started)",
    ]
    html = html_path.read_text()
    assert "failed: &lt;b&gt;the disk&lt;/b&gt; is full" in html
    assert html.count('src="data:image/svg+xml') == html.count("src=") == 3
    assert b"/Count 3" in html_path.with_suffix(".pdf").read_bytes()


def test_names_are_escaped_in_every_output(make_run, tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    setting_name = "=1+1 <i>[bold] $x^$ {{7}}"
    run_directory = make_run(1)
    (run_directory / "config.yaml").write_text(yaml.safe_dump({setting_name: "\x1b[2J"}))
    (make_run(0) / "config.yaml").write_text(yaml.safe_dump({setting_name: 0}))

    report.main([str(run_directory.parent), "--out", str(tmp_path / "r.html")])

    assert f"{setting_name}= [2J" in capsys.readouterr().out
    assert "=1+1 &lt;i&gt;[bold] $x^$ {{7}}=0" in (tmp_path / "r.html").read_text()
    assert (
        list(csv.reader((tmp_path / "r.csv").read_text().splitlines()))[2][0]
        == f"'{setting_name}=0"
    )


def test_only_an_earlier_report_is_replaced(make_run, tmp_path):
    run = make_run(1, status="running")
    metrics_text = (run / "metrics.csv").read_text()
    with pytest.raises(MarlkitError, match=r"Cannot replace .*metrics\.csv"):
        report.main([str(run), "--out", str(run / "metrics.html")])
    assert (run / "metrics.csv").read_text() == metrics_text

    for metric in ("return", "entropy"):
        report.main([str(run), "--out", str(tmp_path / "r.html"), "--metric", metric])
    assert "Final entropy" in (tmp_path / "r.html").read_text()


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def test_an_edited_output_is_not_replaced_and_no_other_file_changes(make_run, tmp_path):
    output_directory = tmp_path / "out"
    argv = [str(make_run(1)), "--out", str(output_directory / "r.html")]
    report.main(argv)
    original_files = read_files(output_directory)
    assert sorted(original_files) == ["r.csv", "r.html", "r.json", "r.pdf"]
    for file_name, content in original_files.items():
        (output_directory / file_name).write_bytes(content + b"edited")
        with pytest.raises(MarlkitError, match=rf"Cannot replace [^,]*{file_name}: "):
            report.main([*argv, "--metric", "win"])
        assert read_files(output_directory) == original_files | {file_name: content + b"edited"}
        (output_directory / file_name).write_bytes(content)


def test_a_failed_report_changes_no_file(make_run, tmp_path, monkeypatch):
    def fail_on_third_file(descriptor):
        synced_descriptors.append(descriptor)
        if len(synced_descriptors) == 3:
            raise OSError("No space left on device")

    argv = [str(make_run(1)), "--out", str(tmp_path / "out" / "r.html")]
    report.main(argv)
    original_files, synced_descriptors = read_files(tmp_path / "out"), []
    monkeypatch.setattr("os.fsync", fail_on_third_file)
    with pytest.raises(OSError, match="No space"):
        report.main([*argv, "--metric", "win"])
    assert read_files(tmp_path / "out") == original_files


def test_many_variants_need_no_test_or_annotation_per_pair(make_run, tmp_path, monkeypatch):
    for index in range(60):
        make_run(index, gamma=index)
    monkeypatch.delattr(statistics.stats, "mannwhitneyu")
    standings = tables.rank(load_variants(tmp_path))
    axes = figures.plot_improvement(standings).axes[0]
    assert not axes.texts
    assert np.array_equal(axes.images[0].get_array().filled(0), np.triu(np.ones((60, 60)), k=1))
    assert format_csv(standings, [], "return").splitlines()[1].endswith(",," + "1.0," * 58 + "1.0")


def test_truncated_evaluations_are_reported(make_run, tmp_path):
    summary = {"status": "finished", "evaluation": {"return": 1, "truncated_episodes": 3}}
    (make_run(1) / "summary.json").write_text(json.dumps(summary))
    assert "truncated episodes" in tables.list_caveats(tables.rank(load_variants(tmp_path)))[-1]


def test_the_documented_python_example_runs(make_run, tmp_path, monkeypatch, capsys):
    page_text = (Path(__file__).parents[2] / "docs" / "comparing.md").read_text("utf-8")
    make_run(0.25)
    monkeypatch.chdir(tmp_path)
    Path("sweeps").mkdir()
    Path("sweep").rename("sweeps/baselines")
    exec(re.search(r"```python\n(.*?)```", page_text, re.DOTALL)[1], {})
    assert capsys.readouterr().out == "learner=coma 0.75 None None\n"
    assert Path("curves.png").read_bytes().startswith(b"\x89PNG")


def test_a_directory_without_runs_is_rejected(tmp_path):
    with pytest.raises(MarlkitError, match="no runs in"):
        load_runs([tmp_path])
    with pytest.raises(MarlkitError, match="not a directory"):
        load_runs([tmp_path / "absent"])
