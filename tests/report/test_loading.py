import base64
import json
import re

import pytest
import yaml

from marlkit.commands import report
from marlkit.report.runs import load_runs
from marlkit.report.variants import group_runs

ALIAS_BOMB = "a0: &a0 [1, 1]\n" + "".join(
    f"a{level + 1}: &a{level + 1} [*a{level}, *a{level}]\n" for level in range(60)
)


@pytest.mark.parametrize("file_name", ["checkpoints/model.pt", "config.yaml", "metrics.csv"])
def test_a_file_in_a_parent_directory_does_not_exclude_its_runs(file_name, make_run, tmp_path):
    make_run(1)
    make_run(2)
    for parent_directory in (tmp_path, tmp_path / "sweep"):
        (parent_directory / file_name).parent.mkdir(exist_ok=True)
        (parent_directory / file_name).write_text("the user's own")
    assert [run.name for run in load_runs([tmp_path])] == ["00", "01"]


def test_a_nested_run_is_found_and_tracker_files_are_not(make_run):
    outer_run, inner_run = make_run(1), make_run(2)
    inner_run.rename(outer_run / "fine_tuned")
    (outer_run / "wandb" / "files").mkdir(parents=True)
    (outer_run / "wandb" / "files" / "config.yaml").write_text("seed: {value: 0}")
    assert [run.get_score("return") for run in load_runs([outer_run])] == [1, 2]


def test_symbolic_links_add_no_duplicate_run(make_run, tmp_path):
    run = make_run(1)
    (tmp_path / "sweep" / "latest").symlink_to(run)
    (tmp_path / "sweep" / "loop").symlink_to(tmp_path)
    assert len(load_runs([tmp_path, tmp_path / "sweep" / "latest"])) == 1


def test_a_last_row_without_a_newline_is_read(make_run):
    path = make_run(1) / "metrics.csv"
    path.write_text(path.read_text().rstrip())
    [run] = load_runs([path.parent])
    assert (run.get_progress("step"), run.get_score("entropy")) == (200, 1.5)


@pytest.mark.parametrize(
    ("file_name", "content", "expected_message"),
    [
        ("config.yaml", ALIAS_BOMB, "limit of 20,000"),
        ("config.yaml", "a: " + "[" * 5000 + "]" * 5000, "levels of nesting"),
        ("config.yaml", "a: &a [*a]", "recursive"),
        ("config.yaml", "a: !!int x", "not a mapping"),
        ("config.yaml", "- 1", "not a mapping"),
        ("summary.json", '{"status": "finished", "evaluation": [1]}', "not a JSON object"),
        ("metrics.csv", "step,return\n1,x\n2,1\n", "line 2"),
    ],
    ids=["aliases", "nesting", "recursion", "tag", "list", "evaluation", "cell"],
)
def test_an_invalid_file_makes_only_its_run_unreadable(
    file_name, content, expected_message, make_run, tmp_path
):
    (make_run(1) / file_name).write_text(content)
    make_run(2)
    invalid_run, valid_run = runs = load_runs([tmp_path])
    assert (invalid_run.status, valid_run.status) == ("unreadable", "finished")
    assert re.match(f"{file_name}.*{expected_message}", invalid_run.describe_problem("return"))
    assert [score for variant in group_runs(runs) for score in variant.scores("return")] == [2]


def test_no_output_contains_a_variables_value_or_a_stored_credential(
    make_run, tmp_path, monkeypatch, capsys
):
    monkeypatch.setenv("SERVICE_TOKEN", "hunter2-variable")
    credential_overrides = {
        "service": {"accessToken": "hunter2-key"},
        "url": "https://user:hunter2-url@example.org/?api_key=hunter2-query",
        "arguments": ["--password", "hunter2-argument", "--token=hunter2-option"],
    }
    make_run(1, licence="${oc.env:SERVICE_TOKEN}")
    failed_run = make_run(2, **credential_overrides)
    summary = {"status": "failed", "error": "hunter2-key was rejected"}
    (failed_run / "summary.json").write_text(json.dumps(summary))
    failed_run.rename(failed_run.with_name("01_service.accessToken=hunter2-key"))
    make_run(3, **credential_overrides)
    (make_run(4) / "config.yaml").write_text('token: "hunter2-corrupt')

    report.main([str(tmp_path / "sweep"), "--out", str(tmp_path / "r.html")])

    outputs = [(tmp_path / f"r.{suffix}").read_text() for suffix in ("html", "csv", "json")]
    svg_texts = [
        base64.b64decode(encoded_svg).decode()
        for encoded_svg in re.findall(r'base64,([^"]+)', outputs[0])
    ]
    assert "hunter2" not in "".join([capsys.readouterr().out, *outputs, *svg_texts])
    assert "${oc.env:SERVICE_TOKEN}" in outputs[0]
    assert "@example.org" in outputs[0]


def test_configs_that_differ_in_a_redacted_value_stay_separate(make_run, tmp_path):
    for token in ("cross", "nought", "cross"):
        make_run(1, token=token)
    variants = group_runs(load_runs([tmp_path]))
    assert [(variant.label, len(variant.runs)) for variant in variants] == [
        ("learner.token=<redacted 1>", 2),
        ("learner.token=<redacted 2>", 1),
    ]


def test_values_with_equal_strings_get_distinct_labels(make_run, tmp_path):
    for width in (1, "1"):
        (make_run(1) / "config.yaml").write_text(yaml.safe_dump({"width": width}))
    labels = [variant.label for variant in group_runs(load_runs([tmp_path]))]
    assert labels == ["width=1", "width=1 #2"]
