"""A run keeps its opponent's weights, even if the source run is modified or deleted."""

import shutil

import pytest

from marlkit import load_network
from marlkit.commands import matches
from marlkit.state import states_equal
from marlkit.storage.run_directory import read_summary
from runs import SOCCER, read_trainer_state

TRAIN_OVERRIDES = [
    *SOCCER,
    "env.max_steps=5",
    "evaluate_every=1e6",
    "learner.decay_steps=1000",
    "exploration.horizon=1000",
]


@pytest.fixture
def source_run(marlkit, tmp_path):
    marlkit(*TRAIN_OVERRIDES, "opponent=random", "seed=3", "steps=128", "hydra.run.dir=source")
    return tmp_path / "source"


@pytest.mark.parametrize(
    "opponent_arguments",
    ["opponent=frozen opponent.policy", "opponent=self_play opponent.yardstick"],
)
def test_evaluation_is_unchanged_after_the_source_run_is_extended_or_deleted(
    marlkit, source_run, tmp_path, opponent_arguments
):
    def load_opponent_weights(*overrides):
        config = matches.load_match_config("run", list(overrides))
        with matches.open_env(config, 1) as env:
            (_, policy), _ = matches.open_policies("run", config, env)
        return policy.network.state_dict()

    marlkit(
        *TRAIN_OVERRIDES, *f"{opponent_arguments}=source".split(), "steps=128", "hydra.run.dir=run"
    )
    expected_weights = load_network(source_run).state_dict()
    marlkit("resume", source_run, "steps=256")
    assert not states_equal(
        load_opponent_weights(f"{opponent_arguments.split()[1]}={source_run}"), expected_weights
    )
    assert states_equal(load_opponent_weights(), expected_weights)
    shutil.rmtree(source_run)
    assert states_equal(load_opponent_weights(), expected_weights)


def test_resume_uses_the_same_opponent_unless_overridden(marlkit, source_run, tmp_path):
    overrides = [*TRAIN_OVERRIDES, "opponent=frozen", "opponent.policy=source"]
    marlkit(*overrides, "steps=256", "hydra.run.dir=uninterrupted")
    marlkit(*overrides, "steps=128", "hydra.run.dir=run")
    shutil.rmtree(source_run)
    run_directory = (tmp_path / "run").rename(tmp_path / "moved")
    marlkit("resume", run_directory, "steps=256")
    assert states_equal(
        read_trainer_state(run_directory), read_trainer_state(tmp_path / "uninterrupted")
    )
    assert read_summary(run_directory)["opponent"] == str(source_run)

    marlkit("resume", run_directory, "steps=384", "opponent.policy=uninterrupted")
    shutil.rmtree(tmp_path / "uninterrupted")
    assert "win" in marlkit("evaluate", run_directory, "episodes=1")
    assert read_summary(run_directory)["opponent"] == str(tmp_path / "uninterrupted")


def test_a_directory_of_onnx_files_is_pinned_without_its_other_files(marlkit, source_run, tmp_path):
    marlkit("export", source_run, "--out", "models")
    (tmp_path / "models/notes.txt").touch()
    marlkit(
        *TRAIN_OVERRIDES,
        "opponent=frozen",
        "opponent.policy=models",
        "steps=128",
        "hydra.run.dir=run",
    )
    shutil.rmtree(tmp_path / "models")
    assert "win" in marlkit("evaluate", "run", "episodes=1")
    assert not list((tmp_path / "run").rglob("notes.txt"))
