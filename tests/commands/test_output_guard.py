from runs import MATRIX


def test_a_refused_run_removes_only_the_directories_that_it_created(run_failing_command, tmp_path):
    (tmp_path / "existing").mkdir()
    for directory in ("existing", "existing/new/run", "new/run"):
        run_failing_command(*MATRIX, "steps=-1", f"hydra.run.dir={directory}")
    assert list(tmp_path.rglob("*")) == [tmp_path / "existing"]


def test_a_sweep_does_not_overwrite_a_users_multirun_file(run_failing_command, tmp_path):
    (tmp_path / "multirun.yaml").write_text("notes: 1\n")
    assert "not from a sweep" in run_failing_command(
        "-m", *MATRIX, "steps=100", "hydra.sweep.dir=."
    )
    assert (tmp_path / "multirun.yaml").read_text() == "notes: 1\n"
