import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from marlkit.storage.metrics_csv import read_metrics
from marlkit_tensorboard.tracker import TensorBoardTracker
from runs import MATRIX


def read_scalars(run_directory, metric_name):
    event_accumulator = EventAccumulator(str(run_directory / "tensorboard")).Reload()
    return [(event.step, event.value) for event in event_accumulator.Scalars(metric_name)]


def test_events_equal_the_metrics_file_across_a_resume(marlkit, tmp_path):
    marlkit(*MATRIX, "tracker=tensorboard", "steps=200", "log_every=1", "hydra.run.dir=run")
    marlkit("resume", "run", "steps=400")
    metric_rows = read_metrics(tmp_path / "run/metrics.csv")
    for metric_name in ("entropy", "eval/return"):
        expected = [
            (row["step"], pytest.approx(row[metric_name]))
            for row in metric_rows
            if metric_name in row
        ]
        assert len(expected) > 1 and read_scalars(tmp_path / "run", metric_name) == expected


def test_steps_that_a_resumed_run_repeats_are_replaced(tmp_path):
    for metric_value, steps in ((1.0, [10, 20, 30]), (2.0, [20])):
        tracker = TensorBoardTracker(tmp_path)
        for step in steps:
            tracker.log({"return": metric_value}, step)
        tracker.close()
    assert read_scalars(tmp_path, "return") == [(10, 1.0), (20, 2.0)]
