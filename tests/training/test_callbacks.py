import pytest

from marlkit import Callback, EarlyStopping, MarlkitError
from marlkit.state import states_equal
from marlkit.storage.metrics_csv import read_metrics
from training.small_runs import TriggerEnv, read_weights, train_small_run


class StepRecorder(Callback):
    saved = ("steps",)

    def __init__(self):
        self.steps = []

    def on_log(self, metrics, step):
        self.steps.append(step)


@pytest.mark.parametrize(
    ("settings", "metric_values", "expected_index"),
    [
        ({"target": 3}, [1, 2, 3, 4], 2),
        ({"target": 0, "mode": "min"}, [2, 1, 0, -1], 2),
        ({"max_evaluations_without_improvement": 2}, [1, 0, 2, 2, 1, 5], 4),
        ({"max_evaluations_without_improvement": 2, "min_delta": 0.5}, [1, 1.2, 1.4, 5], 2),
        ({"max_evaluations_without_improvement": 1, "mode": "min"}, [3, 2, 1, 2], 3),
    ],
)
def test_early_stopping_stops_at_the_expected_evaluation(settings, metric_values, expected_index):
    callback, stop_flags = EarlyStopping("win", **settings), []
    for metric_value in metric_values:
        callback.on_evaluation({"win": metric_value}, step=0)
        stop_flags.append(callback.should_stop)
    assert stop_flags.index(True) == expected_index


def test_a_stopped_run_finishes_with_the_weights_that_reached_the_target(tmp_path):
    evaluation_settings = {"evaluation_env": TriggerEnv(), "evaluate_every": 64}
    summary = train_small_run(
        tmp_path, callbacks=[EarlyStopping(target=0)], steps=320, **evaluation_settings
    )
    assert (summary["status"], summary["steps"], summary["stopped_early"]) == ("finished", 64, True)
    assert states_equal(read_weights(tmp_path), read_weights(tmp_path / "checkpoints/best.pt"))


def test_a_callback_receives_each_row_and_resumes_with_its_state(tmp_path):
    train_small_run(tmp_path, callbacks=[StepRecorder()], log_every=1, steps=64)
    restored_recorder, added_recorder = StepRecorder(), StepRecorder()
    train_small_run(
        tmp_path, callbacks=[restored_recorder, added_recorder], log_every=1, steps=128, resume=True
    )
    assert restored_recorder.steps == [
        row["step"] for row in read_metrics(tmp_path / "metrics.csv")
    ]
    assert (restored_recorder.steps, added_recorder.steps) == ([32, 64, 96, 128], [96, 128])


def test_early_stopping_that_could_never_stop_is_rejected(tmp_path):
    with pytest.raises(MarlkitError, match="needs target="):
        EarlyStopping()
    with pytest.raises(MarlkitError, match="evaluation_env="):
        train_small_run(tmp_path, callbacks=[EarlyStopping(target=1)], steps=64)
    with pytest.raises(MarlkitError, match="'retrun' is not one of return, length"):
        EarlyStopping("retrun", target=1).on_evaluation({"return": 0, "length": 1}, step=0)
