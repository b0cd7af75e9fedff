"""Run directories that earlier versions wrote still evaluate and resume."""

import json
import shutil
from collections import Counter
from pathlib import Path

import pytest
import torch

from marlkit.storage import checkpoints
from marlkit.storage.metrics_csv import read_metrics
from marlkit.storage.run_directory import read_summary
from marlkit.training.loop import TrainingLoop

STORED_RUN_DIRECTORIES = sorted((Path(__file__).parents[1] / "fixtures").glob("format_*/*"))
# An env may convert its layout, so its observations are compared instead. Format 1 also stored the
# best return and each snapshot's architecture, which are now derived.
UNCOMPARED_KEYS = {"env", "best_return", "team", "settings"}


@pytest.fixture(params=STORED_RUN_DIRECTORIES, ids=lambda path: f"{path.parent.name}/{path.name}")
def run(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "run")


def iterate_values(state):
    """Yield every tensor's bytes and every nonzero scalar, except under `UNCOMPARED_KEYS`."""
    if isinstance(state, dict):
        yield from iterate_values([state[key] for key in state.keys() - UNCOMPARED_KEYS])
    elif isinstance(state, list | tuple):
        for value in state:
            yield from iterate_values(value)
    elif isinstance(state, torch.Tensor):
        if state.numel():
            yield state.flatten().contiguous().view(torch.uint8).numpy().tobytes()
    elif state:
        yield state


def test_evaluation_reproduces_the_stored_result(marlkit, run, monkeypatch):
    expected_evaluation = read_summary(run)["evaluation"]
    # The same episodes as the run's final evaluation, which had 128 envs.
    monkeypatch.setattr("marlkit.commands.matches.choose_num_envs", lambda *arguments: 128)
    actual_evaluation = json.loads(
        marlkit("evaluate", "run", f"episodes={expected_evaluation['episodes']}", "--json")
    )
    for metric_name in ("return", "length"):
        assert actual_evaluation[metric_name] == pytest.approx(
            expected_evaluation[metric_name], rel=1e-4
        )


def test_resuming_restores_every_stored_value_and_trains(marlkit, run, monkeypatch):
    load_state_dict, restored_values = TrainingLoop.load_state_dict, Counter()

    def record_restored_values(loop, state):
        load_state_dict(loop, state)
        restored_values.update(iterate_values(loop.state_dict()))
        collector = loop.trainer.collector
        observations = collector.env.observe()[collector.team].obs
        assert torch.equal(observations, collector.row[0][: len(observations)])

    monkeypatch.setattr(TrainingLoop, "load_state_dict", record_restored_values)
    checkpoint, stored_rows = checkpoints.read_latest(run), read_metrics(run / "metrics.csv")
    (state,), step = checkpoint["processes"], checkpoint["step"]

    assert f"Resuming at step {step:,}" in marlkit("resume", "run", f"steps={step + 1}")
    assert not Counter(iterate_values(state)) - restored_values
    assert read_summary(run)["steps"] > step
    assert checkpoints.read_latest(run)["format"] == checkpoints.FORMAT
    assert read_metrics(run / "metrics.csv")[: len(stored_rows)] == stored_rows
