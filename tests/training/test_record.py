"""Only training modifies a run's files, and unrelated files are never modified."""

import errno
import shutil

import pytest
import torch

from marlkit import MarlkitError
from marlkit.storage import checkpoints
from marlkit.storage.metrics_csv import read_metrics
from marlkit.storage.run_directory import read_summary
from runs import MATRIX
from training.small_runs import TriggerEnv, raise_error, read_files, train_small_run


@pytest.fixture
def run(marlkit, tmp_path):
    """A finished run of 312 steps, with checkpoints at steps 0 and 312."""
    marlkit(*MATRIX, "steps=300", "hydra.run.dir=run")
    return tmp_path / "run"


@pytest.mark.parametrize(
    ("glob_pattern", "expected_message"),
    [("step_*.pt", "init="), ("*.pt", "no checkpoints/step_*.pt"), ("*312.pt", "final checkpoint")],
)
def test_a_run_whose_checkpoints_were_deleted_is_rejected(
    run_failing_command, run, glob_pattern, expected_message
):
    for path in (run / "checkpoints").glob(glob_pattern):
        path.unlink()
    expected_files = read_files(run)
    assert expected_message in run_failing_command("resume", "run", "steps=600")
    assert read_files(run) == expected_files


def test_a_resume_that_does_not_train_changes_no_file(marlkit, run_failing_command, run):
    expected_files = read_files(run)
    assert "steps=100 is less than the 312 steps" in run_failing_command(
        "resume", "run", "steps=100"
    )
    assert "minutes=1e-09 is less than" in run_failing_command("resume", "run", "minutes=1e-9")
    assert "threads=0" in run_failing_command("resume", "run", "steps=600", "threads=0")
    assert "already finished" in marlkit("resume", "run")
    assert "already finished" in marlkit("resume", "run", "steps=310", "tracker=wandb")
    assert read_files(run) == expected_files


def test_a_resume_that_cannot_save_changes_no_file(run_failing_command, run, monkeypatch):
    def raise_disk_full(content, file):
        raise OSError(errno.ENOSPC, "No space left on device")

    expected_files = read_files(run)
    monkeypatch.setattr(torch, "save", raise_disk_full)
    assert "No space left" in run_failing_command("resume", "run", "steps=600", "log_every=1")
    assert read_files(run) == expected_files


def test_a_failed_extension_keeps_the_final_evaluation(tmp_path):
    evaluation = train_small_run(tmp_path, steps=64)["evaluation"]
    expected_files = read_files(tmp_path)
    with pytest.raises(RuntimeError):
        train_small_run(tmp_path, TriggerEnv(raise_error, 1), steps=320, resume=True)
    assert read_files(tmp_path) == expected_files

    with pytest.raises(RuntimeError):
        train_small_run(tmp_path, TriggerEnv(raise_error, 20), steps=320, resume=True)
    summary = read_summary(tmp_path)
    assert (summary["status"], summary["steps"]) == ("failed", 128)
    previous_evaluation = summary["previous_evaluation"]
    assert (previous_evaluation["steps"], previous_evaluation["return"]) == (
        64,
        evaluation["return"],
    )


def test_a_run_resumes_with_a_truncated_summary_and_resaved_metrics(marlkit, run):
    original_rows = read_metrics(run / "metrics.csv")
    metrics_text = (run / "metrics.csv").read_text()
    (run / "metrics.csv").write_text(metrics_text.replace(",", ";").replace(".", ",").rstrip())
    (run / "summary.json").write_text('{"status": "fini')
    marlkit("resume", "run", "steps=400")
    assert read_metrics(run / "metrics.csv")[:-1] == original_rows
    assert read_summary(run)["status"] == "finished"


@pytest.mark.parametrize(
    "file_name", ["summary.json", "curves.png", "clip.gif", "metrics.csv", "checkpoints/best.pt"]
)
def test_a_directory_with_a_conflicting_user_file_is_rejected(tmp_path, file_name):
    (tmp_path / file_name).parent.mkdir(exist_ok=True)
    (tmp_path / file_name).write_bytes(b"user data")
    with pytest.raises(MarlkitError, match=f"already contains {file_name.partition('/')[0]}"):
        train_small_run(tmp_path, steps=64)
    assert read_files(tmp_path) == {tmp_path / file_name: b"user data"}


def test_a_rejected_run_creates_no_directory(tmp_path):
    with pytest.raises(MarlkitError, match="team=1"):
        train_small_run(tmp_path / "runs/new", steps=64, team=1)
    assert not list(tmp_path.iterdir())


def test_renamed_copies_of_checkpoints_are_neither_loaded_nor_deleted(marlkit, run):
    first_checkpoint = checkpoints.list_checkpoints(run)[-1]
    file_names = ["step_keep.pt", "step_000000000000 copy.pt", "step_5.pt"]
    copy_paths = [
        shutil.copy(first_checkpoint, first_checkpoint.with_name(file_name))
        for file_name in file_names
    ]
    assert "Resuming at step 312" in marlkit("resume", "run", "steps=600")
    assert all(path.exists() for path in copy_paths) and not first_checkpoint.exists()


def test_a_crash_after_a_resumed_runs_first_checkpoint_loses_no_row(tmp_path, monkeypatch):
    train_small_run(tmp_path, steps=64, log_every=1)
    write_step_checkpoint = checkpoints.write_step_checkpoint

    def write_and_crash(*arguments):
        write_step_checkpoint(*arguments)
        raise_error()

    monkeypatch.setattr(checkpoints, "write_step_checkpoint", write_and_crash)
    with pytest.raises(RuntimeError):
        train_small_run(tmp_path, steps=200, log_every=1, resume=True)
    assert [row["step"] for row in read_metrics(tmp_path / "metrics.csv")] == [32, 64, 96]
